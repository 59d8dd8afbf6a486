"""Which upstream a request goes to, and with which key. Only the settings name upstreams: a request cannot."""

import ipaddress
import re
import socket
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.requests import Request

from trimtab.adapters.dialects import DIALECTS
from trimtab.adapters.dialects.base import Dialect
from trimtab.proxy.credentials import further_credentials
from trimtab.proxy.settings import Settings, SettingsError

_API_PATH = re.compile(r"/(chat|responses|messages|models|embeddings|completions)(/|$)")


@dataclass(frozen=True)
class Address:
    """What a request asks for, whatever the settings."""

    route: str | None
    path: str  # as the client wrote it, without /via/NAME
    query: str
    dialect: Dialect  # it picks the upstream, and the format of the gateway's own errors

    @property
    def generates(self) -> bool:
        return self.dialect.generates(self.path)

    @property
    def counts(self) -> bool:
        return self.dialect.counts(self.path)


@dataclass(frozen=True)
class Target:
    """An upstream and its key, from one reading of the settings, so that a reload cannot part them."""

    address: Address
    base_url: str
    key_variable: str | None = None

    @property
    def url(self) -> str:
        return join(self.base_url, f"{self.address.path}?{self.address.query}", self.address.dialect)

    @property
    def has_credential(self) -> bool:
        """A password in the base URL, or a key in its query. Either goes with every request."""
        parts = urlsplit(self.base_url)
        return "@" in parts.netloc or bool(further_credentials({}, parts.query))


def address_of(request: Request) -> Address:
    route, path = None, request.scope["raw_path"].decode("latin-1")
    if path.startswith("/via/"):
        route, _, rest = path.removeprefix("/via/").partition("/")
        path = f"/{rest}"
    dialects = list(DIALECTS.values())
    generating = [dialect for dialect in dialects if dialect.generates(path) or dialect.counts(path)]
    fitting = generating or [dialect for dialect in dialects if dialect.claims(path, request.headers)] or dialects
    return Address(route, path, request.scope["query_string"].decode("latin-1"), fitting[0])


def resolve_target(address: Address, settings: Settings) -> Target | None:
    """None for an unknown route."""
    if address.route is None:
        return Target(address, *upstream_for(settings, address.dialect))
    route = settings.routes.get(address.route)
    return Target(address, str(route.upstream), route.key_variable) if route else None


def upstream_for(settings: Settings, dialect: Dialect) -> tuple[str, str | None]:
    """The base URL, and the variable that holds its shared key."""
    for name in (dialect.upstream_setting, "upstream"):
        if url := getattr(settings, name):
            return str(url), getattr(settings, f"{name}_key_variable")
    return dialect.default_upstream, None


def join(base: str, path: str, dialect: Dialect) -> str:
    """`path` is as a client asks the gateway, with its query. A base's own query is kept."""
    parts = urlsplit(base)
    root = parts.path.rstrip("/")
    path, _, query = path.partition("?")
    if path == "/v1" or path.startswith("/v1/"):
        path = root + (path.removeprefix("/v1") if dialect.has_version(root) else path)
    else:
        # A client whose base URL has no /v1 still means the API; the upstream's other pages lie beside it.
        path = (root if _API_PATH.match(path) else root.removesuffix("/v1")) + path
    return parts._replace(path=path, query="&".join(filter(None, (parts.query, query)))).geturl()


def refuse_loops(settings: Settings, port: int) -> None:
    for name, (url, _) in settings.upstreams.items():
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
