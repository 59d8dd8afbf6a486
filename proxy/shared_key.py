"""ASGI middleware that lends a provider key, held by the gateway, to tenants that bring none.

All tenants then share one account at the provider. So the key goes only on requests that ask a model for an answer,
and that cannot name anything else in the account.
"""

import asyncio
import json
import os
import re
from typing import Any
from urllib.parse import unquote

from pydantic import HttpUrl
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from trimtab.adapters.compression import TooLargeError, UndecodableError
from trimtab.proxy.access import API_KEY_HEADERS, RefusedError
from trimtab.proxy.configuration import Configuration
from trimtab.proxy.gateway.client import read_body
from trimtab.proxy.settings import Settings, SettingsError
from trimtab.proxy.upstream import Destination, Headers, destination

# Matched against the path as it was sent, so no escape or dot segment can turn one into another.
_PATHS = {
    "POST": re.compile(
        r"(/v1)?/(chat/completions|completions|embeddings|responses(/compact|/input_tokens)?|messages(/count_tokens)?)"
    ),
    "GET": re.compile(r"(/v1)?/models(/\w[\w.:-]*)?", re.ASCII),
}
_PARAMETERS = frozenset({"beta", "api-version", "client_version", "limit", "after_id", "before_id"})
# Other headers can override the method, choose an organisation, or have a router send the key elsewhere.
_HEADERS = re.compile(
    rb"accept(-encoding)?|content-type|user-agent|originator|x-app|(thread|session)[-_]id"
    rb"|anthropic-(version|beta)|openai-beta|x-(trimtab|stainless|codex|claude-code|openai)-.*"
)


class HeldKeys:
    def __init__(self, app: ASGIApp, configuration: Configuration) -> None:
        self._app, self._configuration = app, configuration

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # The gateway itself answers a WebSocket, with the status that makes agents fall back to HTTP.
        if not scope.get("tenant") or Request(scope).headers.get("upgrade", "").lower() == "websocket":
            return await self._app(scope, receive, send)
        if ".." in re.split(r"[/\\;]", unquote(scope["path"])):
            raise RefusedError(400, "a path may not contain `..`")
        target = destination(Request(scope))
        url, variable = self._upstream(target)
        lends = variable is not None and not _brings_own_key(scope)
        # A password in the upstream's URL is a held credential too, and goes with every request.
        if not (lends or (url and (url.username or url.password))):
            return await self._app(scope, receive, send)
        _refuse_other_routes(Request(scope), target)
        try:
            body = await self._checked_body(Request(scope, receive))
        except ClientDisconnect:
            return None
        headers = [(name, value) for name, value in scope["headers"] if _HEADERS.fullmatch(name)]
        headers += [(b"content-length", b"%d" % len(body))] if body else []
        # The settings may have changed while the body came. From here to the choice of the upstream, nothing waits.
        _, variable = self._upstream(target)
        if lends and variable:
            headers += _credential(variable, target, scope["key_headers"])
        else:
            headers += [(name, value) for name, value in scope["headers"] if name in API_KEY_HEADERS]
        return await self._app({**scope, "headers": headers}, _replaying(body, receive), send)

    def _upstream(self, target: Destination) -> tuple[HttpUrl | None, str | None]:
        """Its address, and the variable that holds its key."""
        self._configuration.follow_file()
        settings = self._configuration.settings
        if target.route is not None:
            route = settings.routes.get(target.route)
            return (route.upstream, route.key_variable) if route else (None, None)
        if target.messages and settings.messages_upstream:
            return settings.messages_upstream, settings.messages_upstream_key_variable
        return settings.upstream, settings.upstream_key_variable

    async def _checked_body(self, request: Request) -> bytes:
        if request.method != "POST":
            return b""
        try:
            body = await read_body(request, self._configuration.settings.max_body_bytes)
        except TooLargeError as error:
            raise RefusedError(413, str(error)) from error
        except UndecodableError as error:
            raise RefusedError(400, str(error)) from error
        await asyncio.to_thread(refuse_references, body)
        return body


def check_held_keys(settings: Settings) -> None:
    routes = (route.key_variable for route in settings.routes.values())
    for variable in filter(None, (settings.upstream_key_variable, settings.messages_upstream_key_variable, *routes)):
        _key_in(variable)


def _brings_own_key(scope: Scope) -> bool:
    """An agent may fill a second header with a placeholder, so an access key that stands as the API key decides."""
    return not scope["key_headers"] and any(name in API_KEY_HEADERS and value for name, value in scope["headers"])


def _credential(variable: str, target: Destination, places: list[bytes]) -> Headers:
    """X-Api-Key also chooses the upstream on routes that both have, so it is there exactly for Messages."""
    try:
        key = _key_in(variable).encode()
    except SettingsError as error:
        raise RefusedError(500, str(error)) from error
    names = set(places) | {b"x-api-key"} if target.messages else set(places) - {b"x-api-key"} or {b"authorization"}
    return [(name, b"Bearer " + key if name == b"authorization" else key) for name in sorted(names)]


def _key_in(variable: str) -> str:
    key = os.environ.get(variable, "").strip()
    # The HTTP client would quote a value that it cannot send, in an error that the caller sees.
    if not re.fullmatch(r"[!-~]+", key):
        problem = "has spaces or characters that no key has" if key else "is not set"
        raise SettingsError(f"the variable {variable}, which should hold an upstream's key, {problem}")
    return key


def _refuse_other_routes(request: Request, target: Destination) -> None:
    paths = _PATHS.get(request.method)
    parameters = {
        part.partition(b"=")[0].decode("latin-1") for part in re.split(rb"[&;]", request.scope["query_string"])
    }
    if not (paths and paths.fullmatch(target.path) and parameters - {""} <= _PARAMETERS):
        raise RefusedError(403, "the gateway's provider key serves model calls only: use your own key for this request")


def _replaying(body: bytes, receive: Receive) -> Receive:
    unread = [{"type": "http.request", "body": body, "more_body": False}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay


_REFERENCES = {
    "previous_response_id",
    "conversation",
    "file_id",
    "file_ids",
    "vector_store_ids",
    "container",
    "container_id",
    "skill_id",
}
# The caller's own vocabulary: schemas, and the arguments that a model gave to a tool.
_FREE_FORM = {"parameters", "input_schema", "output_schema", "input_examples", "schema", "metadata", "client_metadata"}
_REASONING = ("encrypted_content", "content")


def refuse_references(body: bytes) -> None:
    """Blocks. What cannot be read in exactly one way is refused too, since the provider might read it otherwise."""
    try:
        name = _reference_in(json.loads(body.decode("utf-8-sig"), object_pairs_hook=_unambiguous))
    except (ValueError, RecursionError) as error:
        raise RefusedError(
            400, "with the gateway's provider key, the body must be JSON that repeats no field"
        ) from error
    if name:
        raise RefusedError(
            403,
            f"{name} names something stored in the provider account that all tenants share: "
            "send the content itself, or use your own provider key",
        )


def _unambiguous(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise ValueError("a repeated field")
    return fields


def _reference_in(value: Any) -> str | None:
    if isinstance(value, list):
        return next(filter(None, map(_reference_in, value)), None)
    if not isinstance(value, dict):
        return None
    if value.get("type") == "reasoning" and value.get("id") and not any(map(value.get, _REASONING)):
        return "reasoning without encrypted_content"
    # An item of the history, a stored prompt or an earlier audio reply, given by its id alone.
    if value.get("type") == "item_reference" or (value.get("id") and not value.keys() & {"type", "role", "function"}):
        return "an id without content"
    for name, inner in value.items():
        if name in _FREE_FORM or (name == "input" and str(value.get("type")).endswith("tool_use")):
            continue
        asks_for_new = name == "container" and isinstance(inner, dict) and inner.get("type") == "auto"
        if inner and name.lower() in _REFERENCES and not asks_for_new:
            return str(name).lower()
        if found := _reference_in(inner):
            return found
    return None
