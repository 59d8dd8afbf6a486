"""Planning that overruns the deadline is left to finish, and a later request of its history takes up the result."""

import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from trimtab.policies.conversation import Conversation
from trimtab.policies.decision import Decision
from trimtab.policies.worksheet import Inputs, LateRewrite
from trimtab.proxy.gateway.flight import Plan

KEPT_REWRITES = 8


class Overdue:
    """Any thread may call it. Both lists are under a lock. `links` is the chain of hashes of a history."""

    def __init__(self) -> None:
        self._working: list[tuple[int, bytes, float]] = []  # a history's length and link, and when its plan is due
        self._rewrites: deque[tuple[bytes, object, LateRewrite]] = deque(maxlen=KEPT_REWRITES)  # the newest first
        self._lock = threading.Lock()

    @contextmanager
    def working_on(self, links: Sequence[bytes], due: float) -> Iterator[None]:
        """TimeoutError where overdue work on a prefix is still going on. Starting over would only slow that down."""
        now, work = time.monotonic(), (len(links) - 1, links[-1], due)
        with self._lock:
            if any(until < now and _extends(links, length, link) for length, link, until in self._working):
                raise TimeoutError("the work for an earlier request of this conversation is still going on")
            self._working.append(work)
        try:
            yield
        finally:
            with self._lock:
                self._working.remove(work)

    def keep(self, plan: Plan, base: Decision) -> None:
        if rewrite := plan.outcome.rewrite:
            late = LateRewrite(base, plan.outcome.decision, rewrite)
            with self._lock:
                self._rewrites.appendleft((plan.links[-1], _terms(plan.conversation, plan.inputs), late))

    def rewrite_for(self, links: Sequence[bytes], conversation: Conversation, inputs: Inputs) -> LateRewrite | None:
        with self._lock:
            found = (
                late
                for link, terms, late in self._rewrites
                if _extends(links, late.decision.length, link) and terms == _terms(conversation, inputs)
            )
            return next(found, None)


def _terms(conversation: Conversation, inputs: Inputs) -> object:
    """A rewrite is fitted to one model, and holds the memories that one thread or login may see."""
    return inputs.mode, conversation.model, inputs.memory


def _extends(links: Sequence[bytes], length: int, link: bytes) -> bool:
    return length < len(links) and links[length] == link
