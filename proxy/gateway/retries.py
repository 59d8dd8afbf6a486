"""Sending a request upstream, with what is tried when the upstream refuses. No client has to be waiting."""

import asyncio
import dataclasses
from functools import cache, partial

import httpx2
from cachetools import LRUCache

from trimtab.adapters.dialects.base import Dialect, RawHeaders
from trimtab.adapters.store.database import StoreError
from trimtab.adapters.store.decisions import StoredDecision
from trimtab.policies.decision import Decision
from trimtab.policies.pipeline import original, paused
from trimtab.policies.provider import Feature
from trimtab.proxy.gateway.caches import note_refused
from trimtab.proxy.gateway.early_errors import look_ahead
from trimtab.proxy.gateway.flight import Attempt, Flight, Plan, Reason
from trimtab.proxy.gateway.planning import Planner
from trimtab.proxy.gateway.relay import is_stream
from trimtab.proxy.services import Services
from trimtab.proxy.upstream import BODY_HEADERS, UpstreamClient, end_to_end

# Statuses that an edit may cause. The others, such as 401 and 429, the original would get too.
REFUSALS = (400, 404, 413, 422)
# Local servers answer this when their chat template rejects a message.
TEMPLATE_FAILURE = 500
NOT_SENT = 499  # no status of an upstream's, so nothing is tried after it
# Not every upstream names what it does not know, and these are worth a try before all edits are given up.
SUSPECTS = (Feature.LIFETIME, Feature.DROP_THINKING)
# An error that names nothing may have had another cause, so it takes this many in a row to give a feature up.
UNNAMED_REFUSALS = 3
# These follow a plan that has been sent.
AFTER_PLANNED = (Reason.ORIGINAL, Reason.RECALLED, Reason.ORIGINAL_AFTER_RECALL)


@dataclasses.dataclass(frozen=True)
class Answer:
    attempt: Attempt
    response: httpx2.Response
    status: int  # 400 for an overflow inside a 200
    error: bytes = b""


class Sender:
    def __init__(self, services: Services, planner: Planner, upstream: UpstreamClient) -> None:
        self._services, self._planner, self._upstream = services, planner, upstream
        self._suspicions: LRUCache[tuple[str, Feature], int] = LRUCache(1024)  # only the event loop uses it

    async def send(self, flight: Flight, attempt: Attempt) -> httpx2.Response:
        """The response that the client should get, or go on with. `flight.plan` says what was sent for it."""
        refused: Answer | None = None
        while True:
            answer = await self._call_and_note(flight, attempt)
            following = await self._next_attempt(flight, answer)
            if following is None:
                break
            refused, attempt = answer, following
        if answer.response.is_success and attempt.plan:
            for feature in attempt.plan.features:
                self._suspicions.pop((attempt.plan.parsed.endpoint, feature), None)
        if answer.response.is_success and flight.parsed:
            await self._services.accepted_tokens.add(flight.parsed.caller, flight.target.base_url)
        return await self._conclude(flight, answer, refused) if refused else answer.response

    async def _call_and_note(self, flight: Flight, attempt: Attempt) -> Answer:
        """A first round that is refused, or never arrives, has cached nothing."""
        if flight.reply:
            return await self._call(flight, attempt)
        try:
            answer = await self._call(flight, attempt)
        except (httpx2.ConnectError, httpx2.ConnectTimeout):
            await note_refused(flight, self._services)
            raise
        if answer.status >= 300:
            await note_refused(flight, self._services)
        return answer

    async def _call(self, flight: Flight, attempt: Attempt) -> Answer:
        if flight.response:
            await flight.response.aclose()
        plan, dialect = attempt.plan, flight.dialect
        headers = end_to_end(flight.headers.raw, (*BODY_HEADERS, b"accept-encoding"))
        headers.append((b"accept-encoding", b"identity"))
        headers = dialect.added_headers(headers, plan.outcome.outbound) if plan else headers
        flight.plan = plan
        if plan and plan.exceeds_max_context and not flight.stays_out:
            too_long = dialect.overflow_error(plan.outcome.sent_tokens, plan.inputs.mode.max_context or 0)
            return Answer(attempt, httpx2.Response(400, json=too_long), NOT_SENT)
        if plan and plan.inputs.warms and not flight.reply:
            flight.sent = headers, attempt.body
        response = await self._open(flight, attempt, headers)
        attempt = dataclasses.replace(attempt, plan=flight.plan)
        if response.status_code in (*REFUSALS, TEMPLATE_FAILURE):
            return Answer(attempt, response, response.status_code, await response.aread())
        if response.is_success and plan and plan.inputs.mode.eviction.on_overflow:
            response, error = await look_ahead(response, dialect, is_stream(flight, response))
            flight.response = response
            if dialect.is_overflow(error):
                await response.aread()
                return Answer(attempt, response, 400, error)
        return Answer(attempt, response, response.status_code)

    async def _open(self, flight: Flight, attempt: Attempt, headers: RawHeaders) -> httpx2.Response:
        """What a plan has left to do is done while the upstream answers. `flight.plan` says how that went."""
        plan = attempt.plan if attempt.plan and attempt.reason not in AFTER_PLANNED else None
        loop, save = asyncio.get_running_loop(), None
        if plan and plan.unsaved_since:
            save = cache(partial(loop.run_in_executor, None, self._planner.decider.save_sent, plan))

        def sent() -> None:
            if save:
                save()
            if plan:
                self._planner.prepare_next(flight, plan)

        try:
            flight.response = await self._upstream.open("POST", flight.target.url, headers, attempt.body, sent)
        finally:
            if plan and save:
                # No later decision may be stored as its difference from one that is not there.
                flight.plan = dataclasses.replace(plan, stored=None, unsaved_since=None)
                with flight.fail_open("store"):
                    async with asyncio.timeout(self._services.configuration.settings.deadline):
                        flight.plan = dataclasses.replace(flight.plan, stored=await save())
        return flight.response

    async def _next_attempt(self, flight: Flight, answer: Answer) -> Attempt | None:
        """What to send after this answer, or None if it stands."""
        last, status, error = answer.attempt, answer.status, answer.error
        plan, dialect, planned = last.plan, flight.dialect, last.reason is Reason.PLANNED
        if plan is None or status not in (*REFUSALS, TEMPLATE_FAILURE):
            return None
        if planned and (feature := _suspected_feature(dialect, plan, answer)):
            flight.note_failure("upstream", f"it refused a request with the gateway's {feature}")
            flight.refused |= {feature}
            return await self._planner.plan(flight)
        if status == TEMPLATE_FAILURE:
            return None
        if last.reason is Reason.RECALLED:
            flight.note_failure("upstream", f"it answered {status} to a recall")
            flight.recall_refused = True
            return await _original(plan, Reason.ORIGINAL_AFTER_RECALL)
        if dialect.is_overflow(error):
            if planned and (smaller := await self._shrunk(flight, plan)):
                return smaller
            if len(last.body) <= len(flight.body) or not plan.outcome.outbound.changes_prompt:
                return None
        elif planned and plan.conversation.signed_end and dialect.blames_thinking(error):
            # The thinking may have been made behind a decision that was lost, and the original has it too.
            flight.note_failure("upstream", "it refused signed thinking")
            flight.thinking_refused = True
            return dataclasses.replace(await self._planner.plan(flight), reason=Reason.WITHOUT_THINKING)
        if plan.edited and not plan.outcome.whole and last.reason in (Reason.PLANNED, Reason.WITHOUT_THINKING):
            flight.note_failure("upstream", f"it answered {status} to an edited request")
            return await _original(plan, Reason.ORIGINAL)
        return None

    async def _shrunk(self, flight: Flight, plan: Plan) -> Attempt | None:
        flight.overflowed = plan.outcome.sent_tokens
        attempt = await self._planner.plan(flight)
        smaller = attempt.plan and attempt.plan.outcome.sent_tokens < plan.outcome.sent_tokens
        return dataclasses.replace(attempt, reason=Reason.SHRUNK) if smaller else None

    async def _conclude(self, flight: Flight, answer: Answer, refused: Answer) -> httpx2.Response:
        """Keep what the last attempt has shown about the refused one before it, and choose between their answers."""
        last, taken = answer.attempt, answer.status < 300
        if (plan := refused.attempt.plan) is None:
            return answer.response
        match last.reason:
            case Reason.PLANNED if taken:
                # Only now is it sure that the fault was not the client's own.
                for feature in self._proven(flight, plan, refused):
                    await asyncio.to_thread(self._services.observations.note_refusal, plan.parsed.endpoint, feature)
            case Reason.ORIGINAL if taken and last.plan:
                await self._store(flight, plan, paused(plan.outcome.decision, last.plan.outcome.outbound), plan.stored)
            case Reason.SHRUNK if answer.status in REFUSALS:
                # The shrunk prompt is no prefix to keep, and the first error starts the client's own compaction.
                flight.plan = plan
                if not plan.outcome.whole and last.plan and last.plan.stored:
                    await self._store(flight, plan, plan.outcome.decision, last.plan.stored)
                return refused.response
            case Reason.ORIGINAL_AFTER_RECALL if not taken:
                return refused.response
        return answer.response

    def _proven(self, flight: Flight, plan: Plan, refused: Answer) -> set[Feature]:
        """Of the features that were left out on the way to an accepted request, those to give up."""
        proven = set(flight.refused)
        named = flight.dialect.blamed_feature(refused.error, plan.features)
        for feature in [one for one in SUSPECTS if one in proven and one is not named]:
            key = plan.parsed.endpoint, feature
            self._suspicions[key] = self._suspicions.get(key, 0) + 1
            if self._suspicions[key] < UNNAMED_REFUSALS:
                proven.remove(feature)
        return proven

    async def _store(self, flight: Flight, plan: Plan, decision: Decision, over: StoredDecision | None) -> None:
        with flight.fail_open("store", StoreError):
            await asyncio.to_thread(self._services.decisions.save, plan.links, decision, over)


def _suspected_feature(dialect: Dialect, plan: Plan, answer: Answer) -> Feature | None:
    # The error about invalid thinking recommends the very field that may have been added.
    if dialect.blames_thinking(answer.error) or dialect.is_overflow(answer.error):
        return None
    added = plan.features - plan.inputs.refused
    suspects = SUSPECTS if answer.status in REFUSALS else ()
    unnamed = next((feature for feature in suspects if feature in added), None)
    return dialect.blamed_feature(answer.error, added) or unnamed


async def _original(plan: Plan, reason: Reason) -> Attempt:
    outcome = original(plan.conversation, plan.outcome.decision, plan.inputs)
    return await asyncio.to_thread(dataclasses.replace(plan, outcome=outcome).attempt, reason)
