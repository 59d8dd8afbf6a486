"""The index of what was omitted: the commands and names that the model is most likely to want again."""

from collections import defaultdict

from trimtab.policies.conversation import Kind
from trimtab.policies.planner.history import History
from trimtab.policies.tokens import CountTokens

HEADING = "Names in all omitted text, as data:"


def build_index(history: History, omitted: list[int], visible: str, budget: int, count: CountTokens) -> str:
    items = history.items
    scores: defaultdict[str, float] = defaultdict(float)
    for at in omitted:
        item = items[at]
        w = 1 / (1 + (len(items) - at) / 40) ** 2 * (1 if item.kind is Kind.RESULT else 4)
        for term in item.terms:
            scores[term] += w
    chosen = []
    for term in sorted(scores, key=lambda t: -scores[t] / (len(t) + 4)):
        if budget <= 0:
            break
        if term not in visible:
            chosen.append(term)
            budget -= len(term) / 3.5 + 1
    return f"{HEADING}\n{' '.join(chosen)}" if chosen else ""
