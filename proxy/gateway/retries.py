"""Sending a request upstream, with what is tried when the upstream refuses. No client has to be waiting."""

import asyncio
import dataclasses

import httpx2

from trimtab.adapters.dialects.writing import UNTOUCHED
from trimtab.adapters.store.database import StoreError
from trimtab.adapters.store.decisions import StoredDecision
from trimtab.policies.decision import Decision
from trimtab.policies.pipeline import paused, whole_history
from trimtab.proxy.gateway.flight import Attempt, Flight, Plan, Reason
from trimtab.proxy.gateway.planning import Planner
from trimtab.proxy.services import Services
from trimtab.proxy.upstream import BODY_HEADERS, UpstreamClient, end_to_end

# Statuses that an edit may cause. The others, such as 401 and 429, the original would get too.
REFUSALS = (400, 404, 413, 422)
# Local servers answer this when their chat template rejects a message.
TEMPLATE_FAILURE = 500
SHRINK_AFTER_OVERFLOW = 0.75


class Sender:
    def __init__(self, services: Services, planner: Planner, upstream: UpstreamClient) -> None:
        self._services, self._planner, self._upstream = services, planner, upstream

    async def send(self, flight: Flight, attempt: Attempt) -> httpx2.Response:
        """The response that the client should get, or go on with. `flight.plan` says what was sent for it."""
        refused: list[tuple[Attempt, httpx2.Response]] = []
        while True:
            response = await self._open(flight, attempt)
            following = await self._next_attempt(flight, attempt, response)
            if following is None:
                break
            refused.append((attempt, response))
            attempt = following
        if response.is_success and flight.parsed:
            self._services.accepted_tokens.add(flight.parsed.caller)
        return await self._conclude(flight, attempt, response, *refused[-1]) if refused else response

    async def _open(self, flight: Flight, attempt: Attempt) -> httpx2.Response:
        if flight.response:
            await flight.response.aclose()
        headers = end_to_end(flight.headers.raw, (*BODY_HEADERS, b"accept-encoding"))
        headers.append((b"accept-encoding", b"identity"))
        flight.plan = attempt.plan
        flight.response = await self._upstream.open("POST", flight.target.url, headers, attempt.body)
        return flight.response

    async def _next_attempt(self, flight: Flight, last: Attempt, response: httpx2.Response) -> Attempt | None:
        """What to send after this response, or None if it stands."""
        plan, dialect, status = last.plan, flight.dialect, response.status_code
        if plan is None or status not in (*REFUSALS, TEMPLATE_FAILURE):
            return None
        error, planned = await response.aread(), last.reason is Reason.PLANNED
        if planned and (feature := dialect.blamed_feature(error, plan.features - plan.inputs.refused)):
            flight.note_failure("upstream", f"it refused a request with the gateway's {feature}")
            flight.refused |= {feature}
            return await self._planner.plan(flight)
        if status == TEMPLATE_FAILURE:
            return None
        if last.reason is Reason.RECALLED:
            flight.note_failure("upstream", f"it answered {status} to a recall")
            flight.recall_refused = True
            return Attempt(flight.body, plan, Reason.ORIGINAL_AFTER_RECALL)
        if planned and dialect.is_overflow(error):
            if smaller := await self._shrunk(flight, plan):
                return smaller
            if len(last.body) <= len(flight.body):
                return None
        elif planned and plan.edited and dialect.blames_thinking(error):
            # A decision was lost with a failing store. The original has the same thinking, so that is no way out.
            flight.note_failure("upstream", "it refused signed thinking")
            flight.thinking_refused = True
            return dataclasses.replace(await self._planner.plan(flight), reason=Reason.WITHOUT_THINKING)
        if plan.edited and last.reason in (Reason.PLANNED, Reason.WITHOUT_THINKING):
            flight.note_failure("upstream", f"it answered {status} to an edited request")
            return _original(flight, plan)
        return None

    async def _shrunk(self, flight: Flight, plan: Plan) -> Attempt | None:
        flight.limit = int(SHRINK_AFTER_OVERFLOW * plan.outcome.sent_tokens)
        attempt = await self._planner.plan(flight)
        smaller = attempt.plan and attempt.plan.outcome.sent_tokens < plan.outcome.sent_tokens
        return dataclasses.replace(attempt, reason=Reason.SHRUNK) if smaller else None

    async def _conclude(
        self, flight: Flight, last: Attempt, response: httpx2.Response, earlier: Attempt, refusal: httpx2.Response
    ) -> httpx2.Response:
        """Keep what the last attempt has shown about the refused one before it, and choose between their answers."""
        if (plan := earlier.plan) is None:
            return response
        match last.reason:
            case Reason.PLANNED if response.is_success:
                # Only now is it sure that the fault was not the client's own.
                for feature in flight.refused:
                    await asyncio.to_thread(self._services.observations.note_refusal, plan.parsed.endpoint, feature)
            case Reason.ORIGINAL if response.is_success:
                await self._store(flight, plan, paused(plan.outcome.decision), plan.stored)
            case Reason.SHRUNK if response.status_code in REFUSALS:
                # The shrunk prompt is no prefix to keep, and the first error starts the client's own compaction.
                flight.plan = plan
                if plan.stored and last.plan and last.plan.stored:
                    await self._store(flight, plan, plan.outcome.decision, last.plan.stored)
                return refusal
            case Reason.ORIGINAL_AFTER_RECALL if not response.is_success:
                return refusal
        return response

    async def _store(self, flight: Flight, plan: Plan, decision: Decision, over: StoredDecision | None) -> None:
        with flight.fail_open("store", StoreError):
            await asyncio.to_thread(self._services.decisions.save, plan.links, decision, over)


def _original(flight: Flight, plan: Plan) -> Attempt:
    outcome = plan.outcome
    whole = whole_history(plan.conversation, outcome.decision.conversation, outcome.cached.direct, UNTOUCHED)
    return Attempt(flight.body, dataclasses.replace(plan, outcome=whole), Reason.ORIGINAL)
