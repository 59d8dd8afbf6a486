"""The HTTP client for upstreams, and which headers cross the gateway."""

import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache, partial
from http.cookiejar import CookieJar, DefaultCookiePolicy

import httpx2

from trimtab.adapters.dialects.base import RawHeaders
from trimtab.proxy.settings import Settings

_HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer transfer-encoding "
    b"upgrade http2-settings host expect".split()
)
STALE_CONNECTION_SECONDS = 2
SLICE_BYTES = 2**20  # each layer below makes a copy of what it is given
KEPT_CLIENTS, KEPT_SECONDS = 256, 60
_OWN = b"x-trimtab-"
BODY_HEADERS = (b"content-length", b"content-encoding")

_parsed = lru_cache(maxsize=64)(httpx2.URL)


def end_to_end(headers: Iterable[tuple[bytes, bytes]], without: Iterable[bytes] = ()) -> RawHeaders:
    lowered = [(name.lower(), value) for name, value in headers]
    named = (token.strip().lower() for name, value in lowered if name == b"connection" for token in value.split(b","))
    dropped = _HOP_BY_HOP.union(without, named)
    return [(name, value) for name, value in lowered if name not in dropped and not name.startswith(_OWN)]


class UpstreamClient:
    """Lends each request an HTTP client of its own.

    One client for all would go through all of its connections twice for every request.
    """

    def __init__(self, settings: Settings) -> None:
        timeout = httpx2.Timeout(settings.idle_timeout, connect=settings.connect_timeout)
        self._extensions = {"timeout": timeout.as_dict()}
        self._tls = httpx2.create_ssl_context()
        self._free = deque([(time.monotonic(), self._new_client())])  # and since when, the latest last

    async def open(
        self,
        method: str,
        url: str,
        headers: RawHeaders,
        content: bytes | AsyncIterator[bytes],
        sent: Callable[[], object] | None = None,
    ) -> httpx2.Response:
        """The response, with its body still to be read and closed. `sent` is called once the request has left."""
        body = _Body(content, sent) if isinstance(content, bytes) and content else None
        headers = [*headers, (b"content-length", b"%d" % len(body.data))] if body else headers
        request = httpx2.Request(
            method, _parsed(url), headers=headers, content=body or content, extensions=self._extensions
        )
        client = self._free.pop()[1] if self._free else self._new_client()
        try:
            response = await _send(client, request, may_repeat=isinstance(content, bytes))
        except BaseException:
            await self._take_back(client)
            raise
        finally:
            if body:
                body.let_go()
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = _Borrowed(response.stream, partial(self._take_back, client))
        return response

    async def close(self) -> None:
        while self._free:
            await self._free.pop()[1].aclose()

    def _new_client(self) -> httpx2.AsyncClient:
        # HTTP/1.1, so that one reset cannot take other streams with it. One caller's cookies are not another's.
        return httpx2.AsyncClient(
            verify=self._tls,
            limits=httpx2.Limits(keepalive_expiry=KEPT_SECONDS),
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
        )

    async def _take_back(self, client: httpx2.AsyncClient) -> None:
        self._free.append((now := time.monotonic(), client))
        while len(self._free) > KEPT_CLIENTS or (self._free and now - self._free[0][0] > KEPT_SECONDS):
            await self._free.popleft()[1].aclose()


async def _send(client: httpx2.AsyncClient, request: httpx2.Request, may_repeat: bool) -> httpx2.Response:
    started = time.monotonic()
    try:
        return await client.send(request, stream=True)
    except (httpx2.RemoteProtocolError, httpx2.ReadError, httpx2.WriteError):
        # Usually a kept connection that the upstream had closed. Later, it may have billed the request.
        if not may_repeat or time.monotonic() - started > STALE_CONNECTION_SECONDS:
            raise
        return await client.send(request, stream=True)


@dataclass
class _Body:
    data: bytes
    sent: Callable[[], object] | None

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for start in range(0, len(self.data), SLICE_BYTES):
            yield self.data[start : start + SLICE_BYTES]
        if self.sent:
            self.sent()

    def let_go(self) -> None:
        """A response refers to itself and to its request, and so lives until the garbage collector comes by."""
        self.data, self.sent = b"", None


@dataclass
class _Borrowed(httpx2.AsyncByteStream):
    stream: httpx2.AsyncByteStream
    give_back: Callable[[], Awaitable[None]]

    def __aiter__(self) -> AsyncIterator[bytes]:
        return aiter(self.stream)

    async def aclose(self) -> None:
        await self.stream.aclose()
        await self.give_back()


def describe_failure(error: httpx2.HTTPError) -> tuple[int, str]:
    """The status and message for the client. The path and query are left out, since they may hold a key."""
    address = error.request.url.netloc.decode()
    if isinstance(error, httpx2.ReadTimeout):
        return 504, f"trimtab: the upstream at {address} was silent for longer than idle_timeout"
    return 502, f"trimtab: the call to the upstream at {address} failed: {type(error).__name__} {error}".rstrip()
