"""Base URLs, as clients use them and as people type them."""

import re
from urllib.parse import urlsplit

from pydantic import HttpUrl, ValidationError

from trimtab.adapters.agents.base import Api
from trimtab.adapters.dialects import DIALECTS
from trimtab.proxy.routing import join, upstream_for
from trimtab.proxy.settings import Settings
from trimtab.proxy.setup import SetupError

LOOPBACK_NAMES = ("localhost", "127.0.0.1", "[::1]")
_PASSWORD = re.compile(
    r"""https?://[^/\s"]*@"""  # over HTTP, a name alone is often a token
    r"""|(^|://)[^/\s":@]*:[^/\s"]*@"""  # a proxy's address may lack its scheme
    r"|[?&][\w-]*(key|token|secret|password|sig)[\w-]*=",
    re.IGNORECASE,
)


def parsed(address: str, source: str) -> HttpUrl:
    try:
        return HttpUrl(address)
    except ValidationError as error:
        raise SetupError(f"the base URL of {source} must start with http:// or https:// and name a server") from error


def completed(typed: str, api: Api) -> str:
    """As a client would need it: people leave out /v1, which only clients of the Messages API add."""
    return typed if api == "messages" else join(typed, "/v1", DIALECTS[api])


def base_url_at(url: str, api: Api, upstream: str) -> str:
    """The base URL at the gateway `url` with which a client reaches the very paths that `upstream` gave it."""
    versioned = urlsplit(completed(upstream, api)).path == urlsplit(upstream).path.rstrip("/")
    return f"{url}/v1" if api != "messages" and versioned else url


def is_gateway(settings: Settings, url: HttpUrl) -> bool:
    return url.port == settings.port and url.host in (*LOOPBACK_NAMES, settings.host)


def is_local(url: str) -> bool:
    host = HttpUrl(url).host or ""
    return host in LOOPBACK_NAMES or re.fullmatch(r"127(\.\d+){3}", host) is not None


def has_password(text: str) -> bool:
    """Whether it holds an address with a password, or with a key in its query."""
    return _PASSWORD.search(text) is not None


def shown(url: object) -> str:
    """Without a password or query."""
    parts = urlsplit(str(url))
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}".rstrip("/")


def shown_upstreams(settings: Settings) -> dict[str, str]:
    return {name: shown(upstream_for(settings, dialect)[0]) for name, dialect in DIALECTS.items()}
