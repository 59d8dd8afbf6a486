"""The client's side of a request."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.requests import Request
from starlette.types import Receive, Send

from trimtab.adapters.compression import ENCODINGS, TooLargeError, decompress
from trimtab.adapters.dialects.base import Dialect, RawHeaders
from trimtab.adapters.dialects.jsontext import dumps
from trimtab.adapters.dialects.reply import Reply

# An upstream's pages share their origin with the inspector, and must not be able to read its token.
_SANDBOX = (b"content-security-policy", b"sandbox")


KEEPALIVE_SECONDS = 10


class RequestError(Exception):
    """The gateway cannot serve a request that it has admitted."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Client:
    def __init__(self, send: Send, dialect: Dialect) -> None:
        self._send, self._dialect = send, dialect
        self._wrote_at = time.monotonic()
        self.started = False

    @property
    def has_waited_long(self) -> bool:
        return time.monotonic() - self._wrote_at > KEEPALIVE_SECONDS

    async def start(self, status: int, headers: RawHeaders) -> None:
        self.started = True
        await self._send({"type": "http.response.start", "status": status, "headers": [*headers, _SANDBOX]})

    async def write(self, data: bytes, last: bool = False) -> None:
        if data or last:
            self._wrote_at = time.monotonic()
            await self._send({"type": "http.response.body", "body": data, "more_body": not last})

    async def whole(self, status: int, headers: RawHeaders, body: bytes) -> None:
        await self.start(status, [*headers, (b"content-length", b"%d" % len(body))])
        await self.write(body, last=True)

    async def fail(self, status: int, message: str, reply: Reply | None) -> None:
        error = self._dialect.error(status, message)
        if not self.started:
            await self.whole(status, [(b"content-type", b"application/json")], dumps(error))
        elif reply:
            # The response is left unfinished too, for clients that know no error event.
            await self.write(reply.failure(error))


async def read_body(request: Request, limit: int) -> bytes:
    if int(request.headers.get("content-length", 0)) > limit:
        raise TooLargeError(limit)
    chunks, size = [], 0
    async for chunk in request.stream():
        chunks.append(chunk)
        size += len(chunk)
        if size > limit:
            raise TooLargeError(limit)
    body = b"".join(chunks)
    encoding = request.headers.get("content-encoding", "").lower()
    return await asyncio.to_thread(decompress, body, encoding, limit) if encoding in ENCODINGS else body


@asynccontextmanager
async def until_hang_up(receive: Receive) -> AsyncIterator[None]:
    """Cancels the block if the client leaves. The request's body must have been read."""

    async def watch() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        scope.reschedule(0)

    try:
        async with asyncio.timeout(None) as scope:
            watcher = asyncio.create_task(watch())
            try:
                yield
            finally:
                watcher.cancel()
    except TimeoutError:
        if not scope.expired():
            raise
