"""The HTTP client for upstreams, and which headers cross the gateway."""

import time
from collections.abc import Iterable
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any

import httpx2

from trimtab.adapters.dialects.base import RawHeaders
from trimtab.proxy.settings import Settings

_HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer transfer-encoding "
    b"upgrade http2-settings host expect".split()
)
STALE_CONNECTION_SECONDS = 2
_OWN = b"x-trimtab-"
BODY_HEADERS = (b"content-length", b"content-encoding")


def end_to_end(headers: Iterable[tuple[bytes, bytes]], without: Iterable[bytes] = ()) -> RawHeaders:
    lowered = [(name.lower(), value) for name, value in headers]
    named = (token.strip().lower() for name, value in lowered if name == b"connection" for token in value.split(b","))
    dropped = _HOP_BY_HOP.union(without, named)
    return [(name, value) for name, value in lowered if name not in dropped and not name.startswith(_OWN)]


class UpstreamClient:
    def __init__(self, settings: Settings) -> None:
        timeout = httpx2.Timeout(settings.idle_timeout, connect=settings.connect_timeout)
        self._extensions = {"timeout": timeout.as_dict()}
        # HTTP/1.1, so that one reset cannot take other streams with it. One caller's cookies are not another's.
        self._client = httpx2.AsyncClient(
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=256, keepalive_expiry=60),
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
        )

    async def open(self, method: str, url: str, headers: RawHeaders, content: Any) -> httpx2.Response:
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


def describe_failure(error: httpx2.HTTPError) -> tuple[int, str]:
    """The status and message for the client. The path and query are left out, since they may hold a key."""
    address = error.request.url.netloc.decode()
    if isinstance(error, httpx2.ReadTimeout):
        return 504, f"trimtab: the upstream at {address} was silent for longer than idle_timeout"
    return 502, f"trimtab: the call to the upstream at {address} failed: {type(error).__name__} {error}".rstrip()
