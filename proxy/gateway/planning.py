"""From a client's body to the body that goes upstream, within the deadline, falling back step by step.

The policies fail or are late: the stored decisions are replayed, and new items go up untouched. That fails too: the
original goes up, in a form that the provider takes.
"""

import asyncio
import math
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from trimtab.proxy.gateway.deciding import Decider
from trimtab.proxy.gateway.flight import Attempt, Flight, Plan, Reason
from trimtab.proxy.gateway.parsing import Parser
from trimtab.proxy.gateway.preparing import Preparer
from trimtab.proxy.services import Services

POLICY_THREADS = 8
LEAST_REPLAY_SECONDS = 5
# The event loop stands still for a plan that takes no longer. If it went on, the two threads would keep passing the
# interpreter back and forth, and need half as much time again.
QUICK_SECONDS = 0.01
CROWDED_SECONDS = 0.05


class Planner:
    """It runs on the event loop, but for `plan_now` and `_without_past`, which block."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._pool = ThreadPoolExecutor(POLICY_THREADS, "policies")
        self._parser, self._preparer = Parser(services), Preparer(services.metrics)
        self.decider = Decider(services, self._preparer)
        self._last_began, self._slow_plans = -math.inf, 0  # only the event loop uses these

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    async def plan(self, flight: Flight) -> Attempt:
        now, deadline = time.monotonic(), self._services.configuration.settings.deadline
        flight.crowded, self._last_began = now - self._last_began < CROWDED_SECONDS, now
        with flight.fail_open("policy"):
            return await self._result(self._pool.submit(self.plan_now, flight, now + deadline), deadline)
        with flight.fail_open("request"):
            # In other threads than the policies', which may all be stuck.
            async with asyncio.timeout(max(deadline, LEAST_REPLAY_SECONDS)):
                return await asyncio.to_thread(self.plan_now, flight, None)
        with flight.fail_open("request"):
            async with asyncio.timeout(LEAST_REPLAY_SECONDS):
                return await asyncio.to_thread(self._without_past, flight)
        return _attempt(flight, None)

    def plan_now(self, flight: Flight, due: float | None) -> Attempt:
        """Without a time by which it is `due`, it decides nothing new."""
        parsed = flight.parsed = flight.parsed or self._parser.parse(flight)
        if parsed and parsed.document.conversation.items:
            return _attempt(flight, self.decider.plan(flight, parsed, due))
        return _attempt(flight, None)

    def prepare_next(self, flight: Flight, plan: Plan) -> None:
        """Once a plan has gone upstream."""
        if not flight.crowded:
            self._preparer.start(plan)

    async def _result(self, work: Future[Attempt], deadline: float) -> Attempt:
        # A plan that waits for a database server leaves the interpreter to the event loop.
        waits = self._slow_plans < POLICY_THREADS // 2 and not self._services.configuration.settings.database
        with suppress(TimeoutError):
            work.exception(min(QUICK_SECONDS, deadline) if waits else 0)
        if work.done():
            return work.result()
        self._slow_plans += 1
        try:
            return await asyncio.wait_for(asyncio.wrap_future(work), deadline)
        finally:
            self._slow_plans -= 1

    def _without_past(self, flight: Flight) -> Attempt:
        if (parsed := flight.parsed) and parsed.document.conversation.signed_end:
            return _attempt(flight, self.decider.without_past(flight, parsed))
        return _attempt(flight, None)


def _attempt(flight: Flight, plan: Plan | None) -> Attempt:
    return plan.attempt(Reason.PLANNED) if plan else Attempt(flight.body, None)
