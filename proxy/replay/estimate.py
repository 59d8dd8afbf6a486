"""The sum over all logs, in dollars."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from trimtab.adapters.agents.log_sources import NoConversationError
from trimtab.policies.provider import Rules
from trimtab.policies.replay.simulation import Charge, Replayed
from trimtab.proxy.replay.running import Result

# For a model without a known price. One bill over several models needs a weight for each.
STAND_IN_DOLLARS = 2.0


def dollars_of(rules: Rules) -> float:
    """For a million ordinary input tokens."""
    return STAND_IN_DOLLARS if rules.dollars is None else rules.dollars


@dataclass
class Estimate:
    logs: Counter[str] = field(default_factory=Counter)  # by format
    charges: dict[str, Charge] = field(default_factory=lambda: defaultdict(Charge))  # costs are in dollars
    prices: Counter[tuple[str, Rules]] = field(default_factory=Counter)  # requests
    output_dollars: float = 0.0
    conversations: int = 0
    requests: int = 0
    reusing: int = 0
    untimed: int = 0
    head_unmeasured: int = 0
    copies: int = 0
    skipped_lines: int = 0
    other_files: int = 0
    unreadable: dict[Path, str] = field(default_factory=dict)
    _seen: set[bytes] = field(default_factory=set)

    def add(self, path: Path, result: Result) -> None:
        self.skipped_lines += result.skipped
        if isinstance(result.problem, NoConversationError):
            self.other_files += 1
        elif result.problem:
            self.unreadable[path] = str(result.problem)
        else:
            self.logs[result.title] += 1
        for request in result.requests:
            if result.copies_history and request.key in self._seen:
                self.copies += 1
            else:
                self._count(request)
        self._seen.update(request.key for request in result.requests if result.copies_history)

    def _count(self, request: Replayed) -> None:
        price = dollars_of(request.rules) / 1e6
        for name, charge in request.charges.items():
            self.charges[name].add(charge, price)
        self.prices[request.model, request.rules] += 1
        self.output_dollars += request.output_cost * price
        self.conversations += request.opens
        self.requests += 1
        self.reusing += request.reuses
        self.untimed += not request.timed
        self.head_unmeasured += not request.head_measured
