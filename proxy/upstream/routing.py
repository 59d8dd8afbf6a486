"""Which upstream a request goes to. Only the settings name upstreams: a request cannot."""

import ipaddress
import re
import socket
from urllib.parse import urlsplit

from trimtab.proxy.settings import Settings, SettingsError

OPENAI = "https://api.openai.com/v1"
ANTHROPIC = "https://api.anthropic.com"

# An OpenAI base URL that already reaches as deep as "/v1" does.
_COMPLETE = re.compile(r"/(v\d+\w*|backend-api|deployments)(/|$)")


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
        path = root.removesuffix("/v1") + path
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
