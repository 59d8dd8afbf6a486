"""Which upstream a request goes to. Only the settings name upstreams: a request cannot."""

import ipaddress
import re
import socket
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.requests import Request

from trimtab.adapters.dialects.base import Dialect
from trimtab.adapters.dialects.registry import CHAT, DIALECTS, MESSAGES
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
