"""What was injected, and which promises were broken."""

import threading
from collections import Counter
from enum import StrEnum


class Broken(StrEnum):
    INVALID = "invalid requests upstream"
    FAILED = "requests failed that the upstream would have served"
    WRONG = "answers or errors changed on the way"
    TORN = "torn answers that did not reach the client as a failure"
    LOST = "acknowledged memories lost"
    LEAKED = "leaks of connections, tasks or threads"
    CRASHED = "crashes of the gateway or a worker"
    UNTRIED = "kinds of fault that were never injected"


class Tally:
    def __init__(self) -> None:
        self.phase = "start"
        self.seen: Counter[str] = Counter()
        self.broken: dict[Broken, list[str]] = {promise: [] for promise in Broken}
        self._lock = threading.Lock()

    def count(self, what: str) -> None:
        with self._lock:
            self.seen[what] += 1

    def fail(self, promise: Broken, detail: str) -> None:
        self.broken[promise].append(f"[{self.phase}] {detail}")
