"""Where the work broke with what came before: the user spoke, and the model has used nothing older since."""

from bisect import bisect_right

from trimtab.policies.conversation import Kind
from trimtab.policies.planner.history import History

LOOKBACK_STEPS = 80
EVIDENCE_STEPS, EVIDENCE_TERMS = 3, 2  # the least work after a message from which independence can be told
TOLERATED_TERMS = 1


def latest_break(history: History) -> int:
    """The position of the newest such message, or 0. One that is too old to examine again stays as it was found."""
    items, steps = history.items, history.steps[-LOOKBACK_STEPS:]
    judged = steps[: max(len(steps) - EVIDENCE_STEPS, 0)]
    candidates = [step.end for step in judged if items[step.end].kind is Kind.USER]
    borrowed, used = _borrowings(history, steps[0].first, candidates) if candidates else ([], [])
    for position, terms, own in reversed(list(zip(candidates, borrowed, used, strict=True))):
        independent = len(terms) <= TOLERATED_TERMS and own >= EVIDENCE_TERMS
        worked = sum(step.uses_tools for step in steps if step.first > position) >= EVIDENCE_STEPS
        if independent and worked and not _shares_files(history, steps[0].first, position):
            return position
    return history.decision.work_start if steps and history.decision.work_start < steps[0].first else 0


def _shares_files(history: History, start: int, position: int) -> bool:
    before, after = (
        {name for item in part if item.kind is Kind.CALL for name in item.files}
        for part in (history.items[start:position], history.items[position:])
    )
    return not before.isdisjoint(after)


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
