"""Which lifetime a request buys for its cache."""

from itertools import accumulate, pairwise

from trimtab.policies.cache import Cache, CacheHit
from trimtab.policies.conversation import BY_MODEL, Conversation
from trimtab.policies.decision import Decision
from trimtab.policies.mode import Mode
from trimtab.policies.pauses import is_pause
from trimtab.policies.provider import Feature, Rules
from trimtab.policies.worksheet import Inputs

# The longer lifetime is a bet, and is lost if no pause follows. So its premium may be only this share of what the
# conversation has cost, unless the caller is nearly sure to pause again.
MOST_AT_STAKE = 0.06
NEARLY_SURE = 0.8
REWRITTEN = 0.75  # about what is left of a prompt that is rewritten at a cold cache


def choose_lifetime(
    conversation: Conversation, decision: Decision, held: Cache, hit: CacheHit, inputs: Inputs, waited: float
) -> Rules:
    """Notes the choice in the decision, and gives the prices that follow from it.

    An entry lives no longer than the one that it extends, so the choice is made only where nothing is read.
    """
    rules, warm = inputs.rules, bool(hit.end or hit.head_tokens)
    if not _is_offered(conversation, decision, inputs):
        decision.longer = False
    elif warm or inputs.replay_only:
        decision.longer = held.longer
    else:
        decision.longer = _pays(conversation, decision, inputs, waited)
    if not warm and is_pause(waited, rules):
        decision.lapsed += conversation.head_tokens + sum(decision.sizes(conversation.items)[: held.length])
    bought = rules.for_lifetime(rules.long_lifetime) if decision.longer else rules
    asked = bought.lifetime or 0
    decision.lifetime = min(asked, held.lifetime or asked) if warm else asked
    return bought


def rewritten_share(mode: Mode) -> float:
    return REWRITTEN if mode.keep.enabled else 1.0


def _is_offered(conversation: Conversation, decision: Decision, inputs: Inputs) -> bool:
    rules = inputs.rules
    longer = rules.breakpoint_field and rules.lifetime and rules.long_lifetime > rules.lifetime
    cached = conversation.tokens >= rules.minimum and rules.read < rules.write
    return bool(longer) and cached and Feature.LIFETIME not in inputs.refused and not decision.is_paused


def _pays(conversation: Conversation, decision: Decision, inputs: Inputs, waited: float) -> bool:
    short, rewritten = inputs.rules, rewritten_share(inputs.mode)
    long, pauses = short.for_lifetime(short.long_lifetime), inputs.pauses.with_wait(waited, short)

    def cost(rules: Rules) -> float:
        # What is added to the prompt later raises the premium and the cost of a pause alike.
        return rules.write + pauses.cost(rules, pauses.renewals(rules, rewritten) if inputs.warms else 0, rewritten)

    if conversation.compacting or not pauses.waits or cost(long) >= cost(short):
        return False
    sizes = decision.sizes(conversation.items)
    stake = (long.write - short.write) * (conversation.head_tokens + sum(sizes))
    sure = pauses.chance_of_return(short.long_lifetime) >= NEARLY_SURE
    spent = _spent(conversation, sizes, short) + decision.lapsed * (short.write - short.read)
    return sure or stake <= MOST_AT_STAKE * spent


def _spent(conversation: Conversation, sizes: list[int], rules: Rules) -> float:
    """About what the conversation has cost, had its cache always been warm."""
    by_model = [item.kind in BY_MODEL for item in conversation.items]
    totals = list(accumulate(sizes, initial=conversation.head_tokens))
    read = sum(totals[at] for at, (before, now) in enumerate(pairwise(by_model), 1) if now and not before)
    output = sum(item.tokens for item in conversation.items if item.kind in BY_MODEL)
    return rules.read * read + rules.write * totals[-1] + rules.output * output
