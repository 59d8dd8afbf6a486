"""Which upstream a request goes to. Only the settings name upstreams: a request cannot."""

import ipaddress
import re
import socket
import time
from collections.abc import Iterable
from dataclasses import dataclass
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any
from urllib.parse import urlsplit

import httpx2
from starlette.requests import Request

from trimtab.adapters.dialects import CHAT, DIALECTS, MESSAGES
from trimtab.adapters.dialects.base import Dialect
from trimtab.proxy.settings import Settings, SettingsError

OPENAI = "https://api.openai.com/v1"
ANTHROPIC = "https://api.anthropic.com"

_API_PATH = re.compile(r"/(chat|responses|messages|models|embeddings|completions)(/|$)")
# An OpenAI base URL that already reaches as deep as "/v1" does.
_COMPLETE = re.compile(r"/(v\d+\w*|backend-api|deployments)(/|$)")


@dataclass(frozen=True)
class Destination:
    route: str | None
    path: str  # as the client wrote it, without /via/NAME
    dialect: Dialect | None  # where the path is one that generates
    messages: bool  # it goes to the upstream for Messages

    @property
    def speaks(self) -> Dialect:
        """The format of the gateway's own errors."""
        return self.dialect or (MESSAGES if self.messages else CHAT)


def destination(request: Request) -> Destination:
    route, path = None, request.scope["raw_path"].decode("latin-1")
    if path.startswith("/via/"):
        route, _, rest = path.removeprefix("/via/").partition("/")
        path = f"/{rest}"
    dialect = DIALECTS.get(path) or DIALECTS.get(f"/v1{path}")
    # By the headers too, so that Anthropic's key is not sent to OpenAI on a route that both have.
    anthropic = "anthropic-version" in request.headers or "x-api-key" in request.headers
    messages = dialect is MESSAGES or (dialect is None and (anthropic or path.startswith(MESSAGES.path)))
    return Destination(route, path, dialect, messages)


def base_url_for(settings: Settings, messages: bool, route: str | None = None) -> str:
    """KeyError for an unknown route."""
    if route is not None:
        return str(settings.routes[route].upstream)
    chosen = (settings.messages_upstream if messages else None) or settings.upstream
    return str(chosen or (ANTHROPIC if messages else OPENAI))


def join(base: str, path: str, messages: bool = False) -> str:
    """`path` is as a client asks the gateway, with its query. A base's own query is kept."""
    parts = urlsplit(base)
    root = parts.path.rstrip("/")
    path, _, query = path.partition("?")
    if path == "/v1" or path.startswith("/v1/"):
        complete = root.endswith("/v1") if messages else _COMPLETE.search(root)
        path = root + (path.removeprefix("/v1") if complete else path)
    else:
        # A client whose base URL has no /v1 still means the API; the upstream's other pages lie beside it.
        path = (root if _API_PATH.match(path) else root.removesuffix("/v1")) + path
    return parts._replace(path=path, query="&".join(filter(None, (parts.query, query)))).geturl()


def refuse_loops(settings: Settings, port: int) -> None:
    named = {"upstream": settings.upstream, "messages_upstream": settings.messages_upstream}
    named |= {f"routes.{name}.upstream": route.upstream for name, route in settings.routes.items()}
    for name, url in named.items():
        if url and url.port == port and _is_this_machine(url.host or "", settings.host):
            raise SettingsError(f"setting '{name}' is the gateway's own address: give the provider's base URL")


def _is_this_machine(host: str, listening_on: str) -> bool:
    try:
        found = {str(entry[4][0]) for entry in socket.getaddrinfo(host.strip("[]"), None)}
    except OSError:
        return False
    addresses = map(ipaddress.ip_address, found)
    own = host in (listening_on, socket.gethostname()) or listening_on in found
    return own or any(address.is_loopback or address.is_unspecified for address in addresses)


Headers = list[tuple[bytes, bytes]]

_HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer transfer-encoding "
    b"upgrade http2-settings host expect".split()
)
STALE_CONNECTION_SECONDS = 2
_OWN = b"x-trimtab-"
BODY_HEADERS = (b"content-length", b"content-encoding")


def end_to_end(headers: Iterable[tuple[bytes, bytes]], without: Iterable[bytes] = ()) -> Headers:
    lowered = [(name.lower(), value) for name, value in headers]
    named = (token.strip().lower() for name, value in lowered if name == b"connection" for token in value.split(b","))
    dropped = _HOP_BY_HOP.union(without, named)
    return [(name, value) for name, value in lowered if name not in dropped and not name.startswith(_OWN)]


class Upstream:
    def __init__(self, settings: Settings) -> None:
        timeout = httpx2.Timeout(settings.idle_timeout, connect=settings.connect_timeout)
        self._extensions = {"timeout": timeout.as_dict()}
        # HTTP/1.1, so that one reset cannot take other streams with it. One caller's cookies are not another's.
        self._client = httpx2.AsyncClient(
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=256, keepalive_expiry=60),
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
        )

    async def open(self, method: str, url: str, headers: Headers, content: Any) -> httpx2.Response:
        """The response, with its body still to be read and closed."""
        request = httpx2.Request(method, url, headers=headers, content=content, extensions=self._extensions)
        started = time.monotonic()
        try:
            return await self._client.send(request, stream=True)
        except (httpx2.RemoteProtocolError, httpx2.ReadError, httpx2.WriteError):
            # Usually a kept connection that the upstream had closed. Later, it may have billed the request.
            if not isinstance(content, bytes) or time.monotonic() - started > STALE_CONNECTION_SECONDS:
                raise
            return await self._client.send(request, stream=True)

    async def close(self) -> None:
        await self._client.aclose()


def describe_failure(error: httpx2.HTTPError, url: str) -> tuple[int, str]:
    """The status and message for the client. The path and query are left out, since they may hold a key."""
    address = httpx2.URL(url).netloc.decode()
    if isinstance(error, httpx2.ReadTimeout):
        return 504, f"trimtab: the upstream at {address} was silent for longer than idle_timeout"
    return 502, f"trimtab: the call to the upstream at {address} failed: {type(error).__name__} {error}".rstrip()
