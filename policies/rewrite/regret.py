"""Noticing that the model has fetched again what was omitted, and what that says about omitting more."""

from trimtab.policies.conversation import Kind
from trimtab.policies.decision import Addition, Cause
from trimtab.policies.provider import Rules
from trimtab.policies.rereads import first_reads, mostly_in, possible_rereads
from trimtab.policies.rewrite.history import History

REMEMBERED_STEPS = 50  # for so long the new copy stays, and the conversation is cut less
GROWTH, MOST_GROWTH = 0.25, 2.0  # of what stays, for each regret
# Until a conversation shows otherwise, one extra step is expected for this many omitted tokens.
TOKENS_PER_REGRET = 100_000
FETCHED_TOKENS, CALL_TOKENS = 2_000, 100


def find_regrets(history: History, since: int) -> list[int]:
    """The results from `since` on that mostly repeat omitted text, and the places of recalls."""
    items, additions = history.items, history.decision.additions
    # A recall stands behind the last item of the request that it answered.
    unseen = (at for at in additions if at >= since - 1 and at not in history.decision.regrets)
    found = [at for at in unseen if any(map(_is_recall, additions[at]))]
    edits = history.decision.edits
    edited = (action for action in history.actions if action.result in edits or action.call in edits)
    for action, text, alike in possible_rereads(items, history.actions_from(since), edited):
        omitted = [items[at].readable for one in alike for at in (one.call, one.result) if history.has_left(at)]
        if omitted and mostly_in(text, omitted):
            found.append(action.result)
    return sorted(found)


def recent_regrets(history: History) -> list[int]:
    return [at for at in history.decision.regrets if history.age(at) < REMEMBERED_STEPS]


def wanted_again(history: History) -> set[int]:
    """The results that stay for a while: those fetched again, and those that the agent pointed to when asked again."""
    recent = history.latest_actions(REMEMBERED_STEPS)
    pointed_to = first_reads(history.items, range(recent[0].result, len(history.items))) if recent else {}
    return {*recent_regrets(history), *pointed_to.values()}


def caution(history: History) -> float:
    """The factor by which more of the history stays."""
    return min(1 + GROWTH * len(recent_regrets(history)), MOST_GROWTH)


def cost_of_regret(history: History, rules: Rules, prompt: int) -> float:
    """For each token that is omitted: its share of an extra step, at the rate that this conversation has shown."""
    omitted = sum([history.items[at].tokens for at, edit in history.decision.edits.items() if edit.omits])
    rate = (1 + len(history.decision.regrets)) / (TOKENS_PER_REGRET + omitted)
    return rate * (rules.read * prompt + rules.write * FETCHED_TOKENS + rules.output * CALL_TOKENS)


def _is_recall(addition: Addition) -> bool:
    return addition.cause is Cause.RECALL and addition.kind is Kind.RESULT
