"""Where the work broke with what came before: the user spoke, and the model has used nothing older since."""

from bisect import bisect_right
from itertools import pairwise

from trimtab.policies.conversation import Kind
from trimtab.policies.planner.history import History

LOOKBACK_STEPS = 80
EVIDENCE_STEPS, EVIDENCE_TERMS = 3, 2  # the least work after a message from which independence can be told
TOLERATED_TERMS = 1


def latest_break(history: History) -> int:
    """The position of the newest such message, or of the last break known, or 0."""
    items, steps = history.items, history.steps[-LOOKBACK_STEPS:]
    candidates = [
        earlier.end
        for earlier, _ in pairwise(steps[: len(steps) - EVIDENCE_STEPS + 1])
        if items[earlier.end].kind is Kind.USER
    ]
    if not candidates:
        return history.decision.work_start if steps and history.decision.work_start < steps[0].first else 0
    borrowed, used = _borrowings(history, steps[0].first, candidates)
    for position, terms, own in reversed(list(zip(candidates, borrowed, used, strict=True))):
        worked = sum(step.uses_tools for step in steps if step.first > position)
        if len(terms) <= TOLERATED_TERMS and own >= EVIDENCE_TERMS and worked >= EVIDENCE_STEPS:
            return position
    return history.decision.work_start if history.decision.work_start < steps[0].first else 0


def _borrowings(history: History, start: int, candidates: list[int]) -> tuple[list[set[str]], list[int]]:
    """For each candidate, the names that the model took from before it, and how many it has used after it."""
    borrowed: list[set[str]] = [set() for _ in candidates]
    used = [0] * len(candidates)
    shown: dict[str, int] = {}
    habits: set[str] = set()  # names that the model wrote before anything showed them to it
    for at in range(start, len(history.items)):
        item = history.items[at]
        if item.kind in (Kind.CALL, Kind.ASSISTANT):
            passed = bisect_right(candidates, at)
            habits.update(term for term in item.terms if term not in shown)
            for term in item.terms:
                if term not in habits:
                    for crossed in range(bisect_right(candidates, shown[term]), passed):
                        borrowed[crossed].add(term)
            for index in range(passed):
                used[index] += len(item.terms)
        shown |= dict.fromkeys(item.terms, at)
    return borrowed, used
