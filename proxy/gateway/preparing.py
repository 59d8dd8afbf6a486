"""Work for a conversation's next request, done while the provider answers this one. Nothing depends on it."""

import threading
from collections.abc import Sequence
from functools import partial

from cachetools import FIFOCache

from trimtab.adapters.store.decisions import StoredDecision, Version
from trimtab.policies.mode import Mode
from trimtab.policies.pipeline import prepare
from trimtab.proxy.background import Jobs
from trimtab.proxy.gateway.flight import Plan
from trimtab.proxy.metrics import Metrics

MOST_HISTORIES = 1_000


class Preparer:
    """Any thread may call it. What it has found is under a lock."""

    def __init__(self, metrics: Metrics) -> None:
        self.jobs = Jobs("preparing", metrics)
        self._calm: FIFOCache[tuple[bytes, Version], Mode] = FIFOCache(MOST_HISTORIES)
        self._lock = threading.Lock()

    def start(self, plan: Plan) -> None:
        if plan.stored:
            self.jobs.submit(partial(self._prepare, plan, plan.stored))

    def is_calm(self, links: Sequence[bytes], stored: StoredDecision, mode: Mode) -> bool:
        with self._lock:
            return self._calm.get((links[stored.version.length], stored.version)) is mode

    def _prepare(self, plan: Plan, stored: StoredDecision) -> None:
        if prepare(plan.conversation, stored.decision, plan.inputs):
            with self._lock:
                self._calm[plan.links[-1], stored.version] = plan.inputs.mode
