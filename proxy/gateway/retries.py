"""Sending a request upstream, with what is tried when the upstream refuses. No client has to be waiting."""

import asyncio
import dataclasses

import httpx2

from trimtab.adapters.store.database import StoreError
from trimtab.adapters.store.decisions import StoredDecision
from trimtab.policies.decision import Decision
from trimtab.policies.pipeline import original, paused
from trimtab.policies.provider import Feature
from trimtab.policies.worksheet import Inputs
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
SHRINK_AFTER_OVERFLOW = 0.75


@dataclasses.dataclass(frozen=True)
class Answer:
    attempt: Attempt
    response: httpx2.Response
    status: int  # 400 for an overflow inside a 200
    error: bytes = b""


class Sender:
    def __init__(self, services: Services, planner: Planner, upstream: UpstreamClient) -> None:
        self._services, self._planner, self._upstream = services, planner, upstream

    async def send(self, flight: Flight, attempt: Attempt) -> httpx2.Response:
        """The response that the client should get, or go on with. `flight.plan` says what was sent for it."""
        refused: list[Answer] = []
        while True:
            answer = await self._call(flight, attempt)
            following = await self._next_attempt(flight, answer, refused)
            if following is None:
                break
            refused.append(answer)
            attempt = following
        if answer.response.is_success and flight.parsed:
            self._services.accepted_tokens.add(flight.parsed.caller)
        return await self._conclude(flight, answer, refused) if refused else answer.response

    async def _call(self, flight: Flight, attempt: Attempt) -> Answer:
        if flight.response:
            await flight.response.aclose()
        plan, dialect = attempt.plan, flight.dialect
        headers = end_to_end(flight.headers.raw, (*BODY_HEADERS, b"accept-encoding"))
        headers.append((b"accept-encoding", b"identity"))
        headers = dialect.added_headers(headers, plan.outcome.outbound) if plan else headers
        flight.plan = plan
        response = flight.response = await self._upstream.open("POST", flight.target.url, headers, attempt.body)
        if response.status_code in (*REFUSALS, TEMPLATE_FAILURE):
            return Answer(attempt, response, response.status_code, await response.aread())
        if response.is_success and plan and plan.inputs.mode.eviction.on_overflow:
            response, error = await look_ahead(response, dialect, is_stream(flight, response))
            flight.response = response
            if dialect.is_overflow(error):
                await response.aread()
                return Answer(attempt, response, 400, error)
        return Answer(attempt, response, response.status_code)

    async def _next_attempt(self, flight: Flight, answer: Answer, refused: list[Answer]) -> Attempt | None:
        """What to send after this answer, or None if it stands."""
        last, status, error = answer.attempt, answer.status, answer.error
        plan, dialect, planned = last.plan, flight.dialect, last.reason is Reason.PLANNED
        if plan is None or status not in (*REFUSALS, TEMPLATE_FAILURE):
            return None
        # The error about invalid thinking recommends the very field that may have been added.
        features = set() if dialect.blames_thinking(error) else plan.features - plan.inputs.refused
        if planned and (feature := dialect.blamed_feature(error, features)):
            flight.note_failure("upstream", f"it refused a request with the gateway's {feature}")
            flight.refused |= {feature}
            return await self._planner.plan(flight)
        if status == TEMPLATE_FAILURE:
            return None
        if last.reason is Reason.RECALLED:
            flight.note_failure("upstream", f"it answered {status} to a recall")
            flight.recall_refused = True
            return await _original(plan, plan.inputs, Reason.ORIGINAL_AFTER_RECALL)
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
            return await _original(plan, plan.inputs, Reason.ORIGINAL)
        if plan.outcome.outbound.drop_thinking and last.reason in (Reason.PLANNED, Reason.ORIGINAL):
            # Not every upstream names the field that it does not know.
            flight.refused |= {Feature.DROP_THINKING}
            inputs = dataclasses.replace(plan.inputs, refused=plan.inputs.refused | flight.refused)
            return await _original(_edited_plan(refused) or plan, inputs, Reason.BARE_ORIGINAL)
        return None

    async def _shrunk(self, flight: Flight, plan: Plan) -> Attempt | None:
        flight.limit = int(SHRINK_AFTER_OVERFLOW * plan.outcome.sent_tokens)
        attempt = await self._planner.plan(flight)
        smaller = attempt.plan and attempt.plan.outcome.sent_tokens < plan.outcome.sent_tokens
        return dataclasses.replace(attempt, reason=Reason.SHRUNK) if smaller else None

    async def _conclude(self, flight: Flight, answer: Answer, refused: list[Answer]) -> httpx2.Response:
        """Keep what the last attempt has shown about the refused ones, and choose between their answers."""
        last, taken = answer.attempt, answer.status < 300
        if (plan := _edited_plan(refused) or refused[-1].attempt.plan) is None:
            return answer.response
        if taken and last.reason in (Reason.PLANNED, Reason.BARE_ORIGINAL):
            # Only now is it sure that the fault was not the client's own.
            for feature in flight.refused:
                await asyncio.to_thread(self._services.observations.note_refusal, plan.parsed.endpoint, feature)
        match last.reason:
            case Reason.ORIGINAL | Reason.BARE_ORIGINAL if taken and last.plan and not plan.outcome.whole:
                await self._store(flight, plan, paused(plan.outcome.decision, last.plan.outcome.outbound), plan.stored)
            case Reason.SHRUNK if answer.status in REFUSALS:
                # The shrunk prompt is no prefix to keep, and the first error starts the client's own compaction.
                flight.plan = plan
                if plan.stored and last.plan and last.plan.stored:
                    await self._store(flight, plan, plan.outcome.decision, last.plan.stored)
                return refused[-1].response
            case Reason.ORIGINAL_AFTER_RECALL if not taken:
                return refused[-1].response
        return answer.response

    async def _store(self, flight: Flight, plan: Plan, decision: Decision, over: StoredDecision | None) -> None:
        with flight.fail_open("store", StoreError):
            await asyncio.to_thread(self._services.decisions.save, plan.links, decision, over)


def _edited_plan(refused: list[Answer]) -> Plan | None:
    """The latest that the policies made, before any fall back to the original."""
    plans = (answer.attempt.plan for answer in reversed(refused))
    return next((plan for plan in plans if plan and not plan.outcome.whole), None)


async def _original(plan: Plan, inputs: Inputs, reason: Reason) -> Attempt:
    decision = None if plan.outcome.whole else plan.outcome.decision
    outcome = original(plan.conversation, decision, inputs, plan.outcome.cached.direct)
    return await asyncio.to_thread(dataclasses.replace(plan, inputs=inputs, outcome=outcome).attempt, reason)
