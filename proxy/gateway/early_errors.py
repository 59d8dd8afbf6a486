"""Finding an error that an upstream reports inside an answer with status 200, before the client sees any of it."""

import asyncio
import time
from collections.abc import AsyncIterator

import httpx2

from trimtab.adapters.dialects import jsontext
from trimtab.adapters.dialects.base import Dialect
from trimtab.adapters.dialects.jsontext import Json
from trimtab.adapters.dialects.stream import Decoder, object_in
from trimtab.proxy.upstream import BODY_HEADERS, end_to_end

# A request is checked at once. A longer silence is the model thinking, and the client should know that it has begun.
WAIT_SECONDS = 5
MOST_BYTES = 2**20


async def look_ahead(response: httpx2.Response, dialect: Dialect, streams: bool) -> tuple[httpx2.Response, bytes]:
    """The same answer, still to be read from its start, and the error with which it opens, if it does."""
    if not streams:
        body = await response.aread()
        value = object_in(body) if b'"error"' in body else {}
        return response, jsontext.dumps(_error_in(value)) if dialect.reports_error(value) else b""
    stream = _ReadAhead(response)
    error = await stream.opening_error(dialect)
    headers = end_to_end(response.headers.raw, BODY_HEADERS)
    return httpx2.Response(response.status_code, headers=headers, stream=stream, request=response.request), error


class _ReadAhead(httpx2.AsyncByteStream):
    def __init__(self, response: httpx2.Response) -> None:
        self._response, self._chunks = response, response.aiter_bytes()
        self._read: list[bytes] = []
        self._next: asyncio.Future[bytes | None] | None = None

    async def opening_error(self, dialect: Dialect) -> bytes:
        decoder, deadline = Decoder(), time.monotonic() + WAIT_SECONDS
        try:
            while sum(map(len, self._read)) < MOST_BYTES:
                # A task, because a read that is cancelled cannot be taken up again.
                self._next = asyncio.ensure_future(anext(self._chunks, None))
                await asyncio.wait([self._next], timeout=deadline - time.monotonic())
                if not self._next.done() or self._next.exception() or (chunk := self._next.result()) is None:
                    break
                self._next = None
                self._read.append(chunk)
                for event in decoder.feed(chunk):
                    if not dialect.only_opens(value := event.json()):
                        return jsontext.dumps(_error_in(value)) if dialect.reports_error(value) else b""
        except BaseException:
            await self.aclose()
            raise
        return b""

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for chunk in self._read:
            yield chunk
        if self._next and (first := await self._next):
            yield first
        async for chunk in self._chunks:
            yield chunk

    async def aclose(self) -> None:
        if self._next:
            self._next.cancel()
            await asyncio.gather(self._next, return_exceptions=True)
        await self._response.aclose()


def _error_in(value: Json) -> object:
    """A failed response repeats the request's instructions and tools, whose words must not count."""
    response = value.get("response")
    return (response if isinstance(response, dict) else value).get("error") or value
