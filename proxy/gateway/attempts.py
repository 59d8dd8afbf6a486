"""The calls that one request makes upstream, with what is tried when the upstream refuses."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import replace as evolve

import httpx2

from trimtab.adapters.dialects.writing import UNTOUCHED
from trimtab.adapters.store.database import StoreError
from trimtab.policies.pipeline import whole_history
from trimtab.proxy.gateway.call import OFF, Call, Plan
from trimtab.proxy.gateway.learning import blamed_feature, blames_thinking, is_overflow, refusal_fact
from trimtab.proxy.gateway.planning import Planner
from trimtab.proxy.services import Services
from trimtab.proxy.upstream import Headers, Upstream

# Statuses that an edit may cause. The others, such as 401 and 429, the original would get too.
REFUSALS = (400, 404, 413, 422)
# Local servers answer this when their chat template rejects a message.
TEMPLATE_FAILURE = 500
SHRINK_AFTER_OVERFLOW = 0.75


class Attempts:
    def __init__(
        self,
        services: Services,
        planner: Planner,
        pool: Executor,
        upstream: Upstream,
        call: Call,
        url: str,
        headers: Headers,
    ) -> None:
        self.services, self.planner, self.call, self.url = services, planner, call, url
        self._pool, self._upstream, self._headers = pool, upstream, headers
        self.recall_refused = False
        self._responses: list[httpx2.Response] = []

    async def first(self) -> httpx2.Response:
        """The response that the client should get, or begin with. `call.plan` says what was sent for it."""
        call, started = self.call, time.perf_counter()
        call.plan = await self._plan()
        self.services.metrics.delay.observe(time.perf_counter() - started)
        response = await self._open(call.plan.body)
        while feature := await self._blamed(response):
            self.planner.fail_open(call, "upstream", f"it refused a request with the gateway's {feature}")
            call.refused |= {feature}
            call.plan = await self._plan()
            response = await self._open(call.plan.body)
        # Only now is it sure that the fault was not the client's own.
        for feature in call.refused if response.is_success else ():
            await asyncio.to_thread(self.services.configuration.learn, refusal_fact(call.plan.subject, feature))
        if response.status_code in REFUSALS:
            response = await self._remedy(response)
        if response.is_success and call.plan.caller:
            self.services.vouched.add(call.plan.caller)
        return response

    async def next(self, body: bytes) -> httpx2.Response:
        """A further round, after a recall."""
        response = await self._open(body)
        if response.status_code not in REFUSALS:
            return response
        await response.aread()
        self.planner.fail_open(self.call, "upstream", f"it answered {response.status_code} to a recall")
        self.recall_refused = True
        original = await self._open(self.call.body)
        return original if original.is_success else response

    async def close(self) -> None:
        while self._responses:
            await self._responses.pop().aclose()

    async def _plan(self) -> Plan:
        loop, deadline = asyncio.get_running_loop(), self.services.configuration.settings.deadline
        # The replay has other threads than the policies, which may all be stuck.
        for pool, replay_only in ((self._pool, False), (None, True)):
            try:
                async with asyncio.timeout(max(deadline, 5) if replay_only else deadline):
                    return await loop.run_in_executor(pool, self.planner.plan, self.call, replay_only)
            except TimeoutError:
                self.planner.fail_open(self.call, "deadline", f"no decision within {deadline:g} s")
        return Plan(self.call.body)

    async def _open(self, body: bytes) -> httpx2.Response:
        await self.close()
        self._responses.append(await self._upstream.open("POST", self.url, self._headers, body))
        return self._responses[-1]

    async def _blamed(self, response: httpx2.Response) -> str | None:
        plan = self.call.plan
        if response.status_code not in (*REFUSALS, TEMPLATE_FAILURE) or not plan.situation:
            return None
        return blamed_feature(await response.aread(), plan.features - plan.situation.refused)

    async def _remedy(self, refusal: httpx2.Response) -> httpx2.Response:
        error, call = await refusal.aread(), self.call
        if is_overflow(error):
            return await self._shrink(refusal)
        if call.plan.edited and blames_thinking(error):
            # A decision was lost with a failing store. The original has the same thinking, so that is no way out.
            self.planner.fail_open(call, "upstream", "it refused signed thinking")
            call.thinking_refused = True
            call.plan = await self._plan()
            refusal = await self._open(call.plan.body)
            if refusal.status_code not in REFUSALS:
                return refusal
            await refusal.aread()
        return await self._send_original(refusal)

    async def _shrink(self, refusal: httpx2.Response) -> httpx2.Response:
        """Once. If that fails, the client gets the first error as it was, which starts its own compaction."""
        call, sent = self.call, self.call.plan
        if call.mode == OFF or not sent.outcome:
            return refusal
        call.limit = int(SHRINK_AFTER_OVERFLOW * sent.outcome.sent_tokens)
        smaller = await self._plan()
        if not smaller.outcome or smaller.outcome.sent_tokens >= sent.outcome.sent_tokens:
            return await self._send_original(refusal) if len(sent.body) > len(call.body) else refusal
        call.plan = smaller
        response = await self._open(smaller.body)
        if response.status_code not in REFUSALS:
            return response
        call.plan = sent
        await self._record(self.planner.revert, sent, smaller)
        return refusal

    async def _send_original(self, refusal: httpx2.Response) -> httpx2.Response:
        call, sent = self.call, self.call.plan
        if not (sent.edited and sent.outcome and sent.document):
            return refusal
        self.planner.fail_open(call, "upstream", f"it answered {refusal.status_code} to an edited request")
        name, direct_cached = sent.outcome.decision.conversation, sent.outcome.direct_cached
        outcome = whole_history(sent.document.conversation, name, direct_cached, UNTOUCHED)
        call.plan = evolve(sent, body=call.body, outbound=UNTOUCHED, outcome=outcome)
        response = await self._open(call.body)
        if response.is_success:
            await self._record(self.planner.pause, sent)
        return response

    async def _record(self, decide: Callable[..., None], *plans: Plan) -> None:
        try:
            await asyncio.to_thread(decide, *plans)
        except StoreError as error:
            self.planner.fail_open(self.call, "store", error)
