"""The client's side of a request."""

import asyncio
from collections.abc import Coroutine
from typing import Any

from starlette.requests import Request
from starlette.types import Receive, Send

from trimtab.adapters.compression import ENCODINGS, TooLargeError, decompress
from trimtab.adapters.dialects.base import Dialect
from trimtab.adapters.dialects.jsontext import dumps
from trimtab.proxy.upstream import Headers

# An upstream's pages share their origin with the inspector, and must not be able to read its token.
_SANDBOX = (b"content-security-policy", b"sandbox")


class Downstream:
    def __init__(self, send: Send) -> None:
        self._send = send
        self.started = False

    async def start(self, status: int, headers: Headers) -> None:
        self.started = True
        await self._send({"type": "http.response.start", "status": status, "headers": [*headers, _SANDBOX]})

    async def write(self, data: bytes, last: bool = False) -> None:
        if data or last:
            await self._send({"type": "http.response.body", "body": data, "more_body": not last})

    async def whole(self, status: int, headers: Headers, body: bytes) -> None:
        await self.start(status, [*headers, (b"content-length", b"%d" % len(body))])
        await self.write(body, last=True)

    async def error(self, dialect: Dialect, status: int, message: str) -> None:
        await self.whole(status, [(b"content-type", b"application/json")], dumps(dialect.error(status, message)))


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


async def until_hang_up(receive: Receive, work: Coroutine[Any, Any, None]) -> None:
    """Run `work`, and cancel it if the client leaves. The request's body must have been read."""

    async def watch() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        scope.reschedule(0)

    try:
        async with asyncio.timeout(None) as scope:
            watcher = asyncio.create_task(watch())
            try:
                await work
            finally:
                watcher.cancel()
    except TimeoutError:
        if not scope.expired():
            raise
