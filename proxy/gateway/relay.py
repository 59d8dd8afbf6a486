"""Bringing an upstream's answer to the client. A round is one such answer; recalls make a reply of several."""

from collections.abc import AsyncIterator, Awaitable, Callable
from functools import cache, partial

import httpx2
from starlette.requests import Request

from trimtab.adapters.dialects import jsontext
from trimtab.adapters.dialects.jsontext import TooDeepError
from trimtab.adapters.dialects.overheard import Overheard
from trimtab.adapters.dialects.reply import CallFilter, Reply
from trimtab.adapters.dialects.stream import Decoder, object_in
from trimtab.policies.compaction import size_to_tell
from trimtab.policies.provider import Feature
from trimtab.proxy.gateway.client import Client, until_hang_up
from trimtab.proxy.gateway.flight import Flight
from trimtab.proxy.holdout import needs_reply
from trimtab.proxy.routing import Target
from trimtab.proxy.upstream import BODY_HEADERS, UpstreamClient, end_to_end

Ended = Callable[[], Awaitable[None]]


class TornStreamError(Exception):
    pass


async def relay_round(
    flight: Flight, response: httpx2.Response, client: Client, calls: CallFilter | None, ended: Ended
) -> Reply:
    """All but the hidden calls, and the end of the reply where one of those may continue it.

    `ended` is awaited whenever the model is said to have finished, before the client hears of that.
    """
    if flight.reply is None:
        flight.status, flight.reply = response.status_code, flight.dialect.reply(flight.options.get, calls)
        if plan := flight.plan:
            request = (plan.conversation, plan.outcome.decision, plan.inputs.rules, plan.outcome.sent_tokens)
            flight.reply.size_to_tell = cache(partial(size_to_tell, *request))
            flight.reply.hides_usage = Feature.USAGE in plan.features
        if is_stream(flight, response):
            await client.start(response.status_code, end_to_end(response.headers.raw, BODY_HEADERS))
    parsed = flight.parsed
    if parsed and (not parsed.document.conversation.reply_end or needs_reply(parsed)):
        flight.overheard = Overheard(flight.dialect)
    if client.started:
        await _stream(response, flight.reply, client, flight.overheard, ended)
    else:
        await _take(response, flight.reply, flight.overheard)
        await ended()
    return flight.reply


async def finish_reply(reply: Reply, response: httpx2.Response, client: Client) -> None:
    if client.started:
        return await client.write(reply.closing_events(), last=True)
    merged = reply.whole_body() if reply.ended else None
    body = response.content if merged is None else jsontext.dumps(merged)
    return await client.whole(response.status_code, end_to_end(response.headers.raw, BODY_HEADERS), body)


async def relay_error(flight: Flight, response: httpx2.Response, client: Client) -> None:
    """As the upstream gave it or, in a stream that has begun, as an event."""
    flight.status, body = response.status_code, await response.aread()
    if not (client.started and flight.reply):
        return await client.whole(response.status_code, end_to_end(response.headers.raw, BODY_HEADERS), body)
    error = object_in(body)
    if not isinstance(error.get("error"), dict):
        error = flight.dialect.error(response.status_code, f"the upstream answered HTTP {response.status_code}")
    return await client.write(flight.reply.failure(error), last=True)


async def pass_through(request: Request, target: Target, upstream: UpstreamClient, client: Client) -> None:
    """For a request that the gateway does not read: raw bytes in both directions, with their own headers."""
    has_body = "content-length" in request.headers or "transfer-encoding" in request.headers
    content: AsyncIterator[bytes] | bytes = request.stream() if has_body else b""
    response = await upstream.open(request.method, target.url, end_to_end(request.headers.raw), content)
    try:
        async with until_hang_up(request.receive):
            await client.start(response.status_code, end_to_end(response.headers.raw))
            async for chunk in response.aiter_raw():
                await client.write(chunk)
            await client.write(b"", last=True)
    finally:
        await response.aclose()


async def _stream(
    response: httpx2.Response, reply: Reply, client: Client, overheard: Overheard | None, ended: Ended
) -> None:
    decoder, told = Decoder(), None
    try:
        async for chunk in response.aiter_bytes():
            events = decoder.feed(chunk)
            data = b"".join(map(reply.feed, events))
            if overheard:
                overheard.events += events
                if reply.ended and told != reply.finishes:
                    told = reply.finishes
                    await ended()
            # A long call that is being held back must not look like silence.
            await client.write(reply.keepalive() if not data and client.has_waited_long else data)
    except httpx2.TransportError:
        if not reply.ended:
            raise
    await client.write(b"".join(map(reply.feed, decoder.flush())) + reply.drain())
    if not reply.ended:
        raise TornStreamError("the upstream's stream ended before the reply did")


async def _take(response: httpx2.Response, reply: Reply, overheard: Overheard | None) -> None:
    try:
        body = jsontext.loads(await response.aread())
    except (ValueError, TooDeepError):
        body = None
    if isinstance(body, dict):
        reply.take(body)
        if overheard:
            overheard.body = body
    elif reply.rounds > 1 or "json" in response.headers.get("content-type", ""):
        raise TornStreamError("the upstream's reply is not a whole JSON object")


def is_stream(flight: Flight, response: httpx2.Response) -> bool:
    kind = response.headers.get("content-type", "")
    return "event-stream" in kind or (flight.options.get("stream") is True and "json" not in kind)
