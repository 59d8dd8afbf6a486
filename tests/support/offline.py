"""The gateway's planning, store and dialects without sockets, and with a clock that a test can move."""

import json
import math
import time

import httpx2
import pytest
from starlette.datastructures import Headers

from tests.support.gateway import EAGER, OFFLINE
from tests.support.upstream import Received
from trimtab.adapters.dialects import DIALECTS
from trimtab.adapters.nested import merged
from trimtab.proxy.gateway.flight import Flight
from trimtab.proxy.gateway.planning import Planner
from trimtab.proxy.routing import Address, Target
from trimtab.proxy.services import Services
from trimtab.proxy.settings import load_settings


class Offline:
    """Stands in for a Gateway where no reply has to be intercepted."""

    def __init__(self, upstream, **flags):
        self.upstream = upstream
        self.services = Services(load_settings(**merged(OFFLINE | EAGER, flags)))
        self.planner = Planner(self.services)
        self.http = self
        self.now = 1_800_000_000.0
        self.flights = []
        self.misses_deadline = False  # for the next request

    @property
    def outcome(self):
        return self.flights[-1].plan.outcome

    @property
    def rewrites(self):
        return [flight.plan.outcome.rewrite for flight in self.flights if flight.plan and flight.plan.outcome.rewrite]

    def plan(self, path, body, headers):
        """The body that would go upstream."""
        dialect = next(dialect for dialect in DIALECTS.values() if dialect.generates(path))
        target = Target(Address(None, path, "", dialect), self.upstream.url)
        mode = headers.get("x-trimtab-mode", self.services.configuration.mode)
        flight = Flight(target, Headers(headers), body, mode, self.services.metrics, time=self.now)
        late, self.misses_deadline = self.misses_deadline, False
        if late:
            with pytest.raises(TimeoutError):
                self.planner.plan_now(flight, time.monotonic())
        attempt = self.planner.plan_now(flight, None if late else math.inf)
        if attempt.plan and attempt.plan.unsaved_since:
            self.planner.decider.save_sent(attempt.plan)
        assert not flight.failures
        flight.plan = attempt.plan
        self.flights.append(flight)
        return attempt.body

    def post(self, path, content, headers):
        self.now += 1
        body, flight = self.plan(path, content.encode(), headers), self.flights[-1]
        if flight.plan:
            added = flight.dialect.added_headers(flight.headers.raw, flight.plan.outcome.outbound)
            headers = dict(Headers(raw=added))
        answer = self.upstream.answer(Received("POST", path, headers, body))
        return httpx2.Response(answer.status, content=b"".join(answer.chunks))

    def send(self, path, body, headers=None):
        assert self.post(path, json.dumps(body), headers or {}).status_code == 200
        return self.upstream.last

    def close(self):
        self.services.close()
