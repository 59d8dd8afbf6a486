"""Lending a provider key that the gateway holds to tenants that bring none.

All tenants then share one account at the provider. So the key goes only on requests that ask a model for an answer,
and that cannot name anything else in the account.
"""

import asyncio
import json
import re
from typing import Any
from urllib.parse import unquote

from starlette.requests import Request
from starlette.types import Message, Receive, Scope

from trimtab.adapters.compression import TooLargeError, UndecodableError
from trimtab.adapters.dialects import DIALECTS
from trimtab.adapters.dialects.base import Dialect, RawHeaders
from trimtab.proxy.access import API_KEY_HEADERS, RefusedError
from trimtab.proxy.gateway.client import read_body
from trimtab.proxy.routing import Address, Target
from trimtab.proxy.settings import SettingsError, key_in

# Paths are matched as they were sent, so no escape or dot segment can turn one into another.
_ASKING = {path for dialect in DIALECTS.values() for path in (dialect.path, *dialect.side_paths)}
_AZURE = re.compile(r"^/openai(/deployments/\w[\w.-]*)?(?=/)", re.ASCII)
# A model's name may have several parts, as in openai/gpt-5.5, and the SDKs escape the signs between them.
_MODELS = re.compile(r"(/v1)?/models((/|%2[Ff])([\w@~]|%40)([\w.:@+~-]|%3[Aa]|%40|%2[Bb])*)*", re.ASCII)
# Agents ask for these to warm a connection up, or to see whether they are online.
_GREETINGS = frozenset({"/", "/v1", "/v1/", "/api/hello"})
_PARAMETERS = frozenset({"beta", "api-version", "client_version", "limit", "after_id", "before_id"})
# Other headers can override the method, choose an organisation, or have a router send the key elsewhere.
_HEADERS = re.compile(
    rb"accept(-encoding)?|content-type|user-agent|originator|x-app|(thread|session)[-_]id"
    rb"|anthropic-(version|beta)|openai-beta|x-(trimtab|stainless|codex|claude-code|openai)-.*"
)


_REFERENCES = {
    "previous_response_id",
    "previous_message_id",
    "conversation",
    "file_id",
    "file_ids",
    "vector_store_ids",
    "container",
    "container_id",
    "skill_id",
    "data_sources",
    "cached_content",
}
# The caller's own vocabulary: schemas, labels, and tables whose keys it chooses.
_FREE_FORM = {
    *("parameters", "input_schema", "output_schema", "input_examples", "schema", "json_schema", "guided_json"),
    *("metadata", "client_metadata", "chat_template_kwargs", "arguments", "env", "headers", "configs"),
    # These have ids that stand for nothing stored.
    *("pending_safety_checks", "acknowledged_safety_checks", "plugins"),
}
# What a model gave to a tool. The call's other fields, such as the container that it ran in, are the provider's.
_ARGUMENTS = {"input", "action", "actions", "operation"}
_CONTENT = {"type", "role", "function", "custom"}
# Without one of these fields, the provider fills such an item in from what it has stored under the id.
_SUBSTANCE = {"reasoning": ("encrypted_content", "content"), "image_generation_call": ("result",)}


async def with_shared_key(request: Request, target: Target, max_body_bytes: int) -> Request:
    """The request as it may go upstream. It is unchanged unless it would use a credential of the gateway's."""
    scope = request.scope
    if not scope.get("tenant"):
        return request
    if ".." in re.split(r"[/\\;]", unquote(scope["path"])):
        raise RefusedError(400, "a path may not contain `..`")
    variable = None if _brings_own_key(scope) else target.key_variable
    if not (variable or target.has_credential):
        return request
    if _is_greeting(request.method, target):
        variable = None
    else:
        _refuse_other_routes(request.method, target.address)
    body = b""
    if request.method == "POST":
        try:
            body = await read_body(request, max_body_bytes)
        except (TooLargeError, UndecodableError) as error:
            raise RefusedError(413 if isinstance(error, TooLargeError) else 400, str(error)) from error
        await asyncio.to_thread(refuse_references, body)
    headers = [(name, value) for name, value in scope["headers"] if _HEADERS.fullmatch(name)]
    headers += [(b"content-length", b"%d" % len(body))] if body else []
    if variable:
        headers += _credential(variable, target.address.dialect, scope["key_headers"])
    else:
        headers += [(name, value) for name, value in scope["headers"] if name in API_KEY_HEADERS]
    return Request({**scope, "headers": headers}, _replaying(body, request.receive))


def _brings_own_key(scope: Scope) -> bool:
    """An agent may fill a second header with a placeholder, so an access key that stands as the API key decides."""
    return not scope["key_headers"] and any(name in API_KEY_HEADERS and value for name, value in scope["headers"])


def _credential(variable: str, dialect: Dialect, places: list[bytes]) -> RawHeaders:
    """Where the caller put its access key. A header that would claim the request for another dialect is left out."""
    try:
        key = key_in(variable).encode()
    except SettingsError as error:
        raise RefusedError(500, str(error)) from error
    others = {other.key_header for other in DIALECTS.values()} - {dialect.key_header, b"authorization"}
    names = set(places) - others
    if not names or dialect.key_header != b"authorization":
        names.add(dialect.key_header)
    return [(name, b"Bearer " + key if name == b"authorization" else key) for name in sorted(names)]


def _is_greeting(method: str, target: Target) -> bool:
    """It goes up without the key. One in the URL cannot be held back, so then the answer must have no body."""
    methods = ("HEAD",) if target.has_credential else ("HEAD", "GET")
    return method in methods and target.address.path in _GREETINGS and not target.address.query


def _refuse_other_routes(method: str, address: Address) -> None:
    path = _AZURE.sub("", address.path)
    asks = method == "POST" and not _ASKING.isdisjoint((path, f"/v1{path}"))
    lists = method in ("GET", "HEAD") and _MODELS.fullmatch(path)
    parameters = {part.partition("=")[0] for part in re.split(r"[&;]", address.query)}
    if not ((asks or lists) and parameters - {""} <= _PARAMETERS):
        raise RefusedError(403, "the gateway's provider key serves model calls only: use your own key for this request")


def _replaying(body: bytes, receive: Receive) -> Receive:
    unread = [{"type": "http.request", "body": body, "more_body": False}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay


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


def _reference_in(value: Any, listed: bool = False) -> str | None:
    """Only what is `listed` can be a call: the request's own `input` is its history."""
    if isinstance(value, list):
        return next(filter(None, (_reference_in(entry, listed=True) for entry in value)), None)
    if not isinstance(value, dict):
        return None
    kind, has_id = str(value.get("type")), value.get("id")
    if has_id and kind in _SUBSTANCE and not any(map(value.get, _SUBSTANCE[kind])):
        return f"{kind} without {_SUBSTANCE[kind][0]}"
    # An item of the history, a stored prompt or an earlier audio reply, given by its id alone.
    if kind == "item_reference" or (has_id and (value.keys() <= {"id", "type"} or not value.keys() & _CONTENT)):
        return "an id without content"
    is_call = listed and kind.endswith(("tool_use", "_call"))
    for name, inner in value.items():
        if name in _FREE_FORM or (is_call and name in _ARGUMENTS):
            continue
        asks_for_new = name == "container" and isinstance(inner, dict) and inner.get("type") == "auto"
        if inner and name.lower() in _REFERENCES and not asks_for_new:
            return str(name).lower()
        if found := _reference_in(inner):
            return found
    return None
