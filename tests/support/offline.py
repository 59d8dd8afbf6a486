"""The gateway's planning, store and dialects without sockets, and with a clock that a test can move."""

import json

import httpx2

from tests.support.gateway import OFFLINE
from tests.support.upstream import Received
from trimtab.adapters.dialects import DIALECTS
from trimtab.adapters.nested import merged
from trimtab.proxy.gateway.call import Call
from trimtab.proxy.gateway.planning import Planner
from trimtab.proxy.services import Services
from trimtab.proxy.settings import load_settings


class Offline:
    """Stands in for a Gateway where no reply has to be intercepted."""

    def __init__(self, upstream, **flags):
        self.upstream = upstream
        self.services = Services(load_settings(**merged(OFFLINE, flags)))
        self.planner = Planner(self.services)
        self.http = self
        self.now = 1_800_000_000.0
        self.calls = []

    @property
    def outcome(self):
        return self.calls[-1].plan.outcome

    @property
    def rewrites(self):
        return [call.plan.outcome.rewrite for call in self.calls if call.plan.outcome and call.plan.outcome.rewrite]

    def post(self, path, content, headers):
        self.now += 1
        mode = headers.get("x-trimtab-mode", self.services.configuration.mode)
        call = Call(DIALECTS[path], headers, content.encode(), self.upstream.url, mode, time=self.now)
        call.plan = self.planner.plan(call)
        assert not call.fail_opens
        self.calls.append(call)
        answer = self.upstream.answer(Received("POST", path, headers, call.plan.body))
        return httpx2.Response(answer.status, content=b"".join(answer.chunks))

    def send(self, path, body, headers=None):
        assert self.post(path, json.dumps(body), headers or {}).status_code == 200
        return self.upstream.last

    def close(self):
        self.services.close()
