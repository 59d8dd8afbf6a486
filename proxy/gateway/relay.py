"""One generation request, from the first call upstream to the last byte for the client."""

import asyncio
import time

import httpx2

from trimtab.adapters.dialects import jsontext
from trimtab.adapters.dialects.jsontext import TooDeepError
from trimtab.adapters.dialects.reply import CallFilter, Reply
from trimtab.adapters.dialects.stream import Decoder, Event, OversizedEventError
from trimtab.adapters.dialects.writing import write
from trimtab.adapters.store.database import StoreError
from trimtab.policies.pipeline import unabridged
from trimtab.policies.recall.exchange import fingerprint
from trimtab.policies.recall.tool import PAGE_CHARACTERS, Archive
from trimtab.policies.rewrite.review import size_limit
from trimtab.proxy.gateway.attempts import Attempts
from trimtab.proxy.gateway.client import Downstream
from trimtab.proxy.gateway.recalls import Recalls
from trimtab.proxy.upstream import BODY_HEADERS, describe_failure, end_to_end

KEEPALIVE_SECONDS = 10
SMALLEST_PAGE = 8_000


class TornStreamError(Exception):
    pass


class Relay:
    def __init__(self, attempts: Attempts, client: Downstream) -> None:
        self._attempts, self._client = attempts, client
        self._call, self._services = attempts.call, attempts.services
        self._reply: Reply | None = None
        self._wrote_at = time.monotonic()

    async def run(self) -> None:
        try:
            await self._relay()
        except httpx2.HTTPError as error:
            await self._fail(*describe_failure(error, self._attempts.url))
        except (TornStreamError, OversizedEventError) as error:
            await self._fail(502, f"trimtab: {error}")
        except TooDeepError as error:
            await self._fail(400, str(error))
        except Exception as error:
            self._attempts.planner.fail_open(self._call, "reply", error)
            await self._fail(502, "trimtab: the upstream's reply could not be relayed")
        finally:
            self._note_usage()
            self._services.bookkeeper.request(self._call)
            await self._attempts.close()

    async def _relay(self) -> None:
        call = self._call
        response = await self._attempts.first()
        call.status = response.status_code
        if not response.is_success:
            return await self._pass_on(response)
        options = call.plan.document.options if call.plan.document else {}
        streams = _is_stream(response, options.get("stream") is True)
        recalls = self._recalls()
        watch = CallFilter(recalls.archive.intercepts, recalls.archive.decision.omits) if recalls else None
        reply = self._reply = call.dialect.reply(options.get, watch)
        if streams:
            await self._client.start(response.status_code, end_to_end(response.headers.raw, BODY_HEADERS))
        while True:
            await (self._stream(response, reply) if streams else self._take(response, reply))
            if not recalls or not await self._answer(recalls, reply):
                break
            self._note_usage()
            reply.next_round()
            response = await self._attempts.next(await asyncio.to_thread(self._continuation, recalls))
            if not response.is_success:
                call.status = response.status_code
                return await self._pass_on(response)
        if recalls and recalls.rounds and not self._attempts.recall_refused:
            await asyncio.to_thread(self._save, recalls)
        if streams:
            return await self._client.write(reply.closing_events(), last=True)
        merged = reply.whole_body() if reply.ended else None
        body = response.content if merged is None else jsontext.dumps(merged)
        return await self._client.whole(response.status_code, end_to_end(response.headers.raw, BODY_HEADERS), body)

    async def _stream(self, response: httpx2.Response, reply: Reply) -> None:
        decoder = Decoder()
        try:
            async for chunk in response.aiter_bytes():
                await self._write(b"".join(map(reply.feed, decoder.feed(chunk))), reply)
        except httpx2.TransportError:
            if not reply.ended:
                raise
        await self._client.write(b"".join(map(reply.feed, decoder.flush())) + reply.drain())
        if not reply.ended:
            raise TornStreamError("the upstream's stream ended before the reply did")

    async def _write(self, data: bytes, reply: Reply) -> None:
        """A long call that is being held back must not look like silence."""
        now = time.monotonic()
        if data or now - self._wrote_at > KEEPALIVE_SECONDS:
            self._wrote_at = now
            await self._client.write(data or reply.keepalive())

    async def _take(self, response: httpx2.Response, reply: Reply) -> None:
        try:
            body = jsontext.loads(await response.aread())
        except (ValueError, TooDeepError):
            body = None
        if isinstance(body, dict):
            reply.take(body)
        elif reply.rounds > 1 or "json" in response.headers.get("content-type", ""):
            raise TornStreamError("the upstream's reply is not a whole JSON object")

    def _recalls(self) -> Recalls | None:
        call, plan = self._call, self._call.plan
        if not (plan.outbound.recall and plan.outcome and plan.document):
            return None
        limit = plan.situation and size_limit(plan.situation)
        # About a third of the room that is left, so that further recalls fit too.
        page = min(max(limit - plan.outcome.sent_tokens, SMALLEST_PAGE), PAGE_CHARACTERS) if limit else PAGE_CHARACTERS
        archive = Archive(plan.document.conversation.items, plan.outcome.decision, self._search_memory, page)
        return Recalls(
            call.dialect, archive, self._services.tokenizer.count, self._services.configuration.settings.max_recalls
        )

    def _search_memory(self, query: str) -> str:
        call, planner = self._call, self._attempts.planner
        try:
            return (
                planner.remembering(call, call.plan).search(call.plan.outcome.decision, query)
                if call.plan.outcome
                else ""
            )
        except Exception as error:
            planner.fail_open(call, "memory", error)
            return ""

    async def _answer(self, recalls: Recalls, reply: Reply) -> bool:
        if not reply.altered:
            return False
        goes_on = await asyncio.to_thread(recalls.read, reply.output(), reply.complete)
        self._call.recalls = recalls.calls
        return goes_on

    def _continuation(self, recalls: Recalls) -> bytes:
        """A model that recalls past the limit gets the whole history. If that cannot be sent, it must answer."""
        plan = self._call.plan
        assert plan.document and plan.outcome and plan.situation
        conversation = plan.document.conversation
        if recalls.exhausted and not conversation.thinks:
            whole = unabridged(conversation, plan.outcome.decision, plan.situation)
            if whole is not None:
                return write(plan.document, whole.outbound, plan.asks_usage)
        return plan.continued(recalls.exchange.rounds, forbid_tools=recalls.exhausted)

    def _save(self, recalls: Recalls) -> None:
        plan = self._call.plan
        assert plan.outcome
        try:
            self._services.decisions.save_exchange(
                plan.links[-1], fingerprint(recalls.shown), plan.outcome.decision, recalls.exchange
            )
        except StoreError as error:
            self._attempts.planner.fail_open(self._call, "store", error)

    def _note_usage(self) -> None:
        call, usage = self._call, self._reply.usage if self._reply else None
        if usage:
            outcome = call.plan.outcome
            expected_hit = outcome is not None and outcome.expected_cached > 2 * call.plan.rules.minimum
            self._services.cache_watch.observe(call.plan.subject, expected_hit and not call.usages, usage.cached)
            call.usages.append(usage)

    async def _pass_on(self, response: httpx2.Response) -> None:
        body = await response.aread()
        if not self._client.started:
            return await self._client.whole(response.status_code, end_to_end(response.headers.raw, BODY_HEADERS), body)
        error = Event(b"data: %b" % b" ".join(body.splitlines())).json()
        if not isinstance(error.get("error"), dict):
            error = self._call.dialect.error(response.status_code, f"the upstream answered HTTP {response.status_code}")
        return await self._client.write(self._reply.failure(error) if self._reply else b"", last=True)

    async def _fail(self, status: int, message: str) -> None:
        self._call.status = status
        if not self._client.started:
            await self._client.error(self._call.dialect, status, message)
        elif self._reply:
            # The response is left unfinished too, for clients that know no error event.
            await self._client.write(self._reply.failure(self._call.dialect.error(status, message)))


def _is_stream(response: httpx2.Response, asked: bool) -> bool:
    kind = response.headers.get("content-type", "")
    return "event-stream" in kind or (asked and "json" not in kind)
