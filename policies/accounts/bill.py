"""One request's bill, beside the estimate of the same work without the gateway."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise

from msgspec.structs import replace

from trimtab.policies.accounts.activity import Activity, omits
from trimtab.policies.accounts.baseline import Baseline, baseline, charge
from trimtab.policies.accounts.causes import OWN_COMPACTION, REFETCH, saved_by_passes, share_out
from trimtab.policies.accounts.charges import Charges, charges_of
from trimtab.policies.accounts.misses import Missed, expected_read, missed
from trimtab.policies.accounts.restating import restate
from trimtab.policies.accounts.rethinking import thought_end
from trimtab.policies.accounts.served import Served
from trimtab.policies.accounts.tab import Tab
from trimtab.policies.accounts.uncut import Uncut, uncut
from trimtab.policies.decision import Cause
from trimtab.policies.provider import Rules


@dataclass(frozen=True)
class Limits:
    """In the provider's tokens."""

    threshold: float = math.inf  # at which the agent compacts
    guessed: bool = False  # the threshold is neither set nor known
    window: int = 0
    told: int = 0  # the size that the client got for this request
    refused: int = 0  # the least size that the provider has refused, this request included


@dataclass(frozen=True)
class Bill:
    paid: Charges
    unaided: Charges  # an estimate
    unaided_prompt: int
    tab: Tab
    savings: dict[str, float] = field(default_factory=dict)  # the difference in cost, by cause
    compactions: int = 0  # that the agent would have made
    miss: Missed = field(default_factory=Missed)
    miss_cost: float = 0.0


def bill(served: Served, activity: Activity, limits: Limits, prices_of: Callable[[str], Rules]) -> Bill:
    head = served.conversation.head_tokens * served.scale
    restated = restate(served.before, limits.threshold, head) if served.before and limits.guessed else None
    if restated is None:
        return _bill(served, activity, limits, prices_of)
    billed = _bill(dataclasses.replace(served, earlier=restated.tab), activity, limits, prices_of)
    less = billed.savings.get(OWN_COMPACTION, 0) + restated.correction.cost(served.prices)
    return dataclasses.replace(
        billed,
        unaided=billed.unaided.plus(restated.correction),
        savings=billed.savings | {OWN_COMPACTION: less},
        compactions=billed.compactions + restated.compactions,
    )


def _bill(served: Served, activity: Activity, limits: Limits, prices_of: Callable[[str], Rules]) -> Bill:
    usage, prices, earlier = served.usage, served.prices, served.earlier or Tab()
    expected = expected_read(served) * usage.readings
    first, recalls = _paid(served, expected)
    asides = _asides(served, prices_of)
    cached = min(expected, usage.prompt) if usage.cached is None else usage.cached
    copy = uncut(served, cached / usage.readings)
    if served.edited or earlier.edited or earlier.absent or earlier.owed or served.outcome.cached.renewed:
        direct = baseline(served, copy, activity, limits.threshold, limits.window or math.inf)
        savings = _savings(served, first, copy, direct)
    else:
        direct, savings = Baseline(first, usage.prompt), {}
    if lost := recalls.cost(prices):
        savings[Cause.RECALL.value] = savings.get(Cause.RECALL, 0) - lost
    miss = missed(served)
    tab = replace(
        open_tab(served),
        own=served.own_total,
        sent=served.sent_total,
        removed=served.removed_before(served.conversation.length),
        passes=saved_by_passes(served),
        prompt=round(served.prompt),
        output=served.rounds[-1].output,
        dropped=usage.dropped,
        summed=bool(usage.asides) or usage.readings > 1,
        gap=0 if usage.compacted else copy.prompt - served.prompt,
        held=0 if miss.kind == "provider" and usage.written is None else copy.held,
        absent=direct.absent,
        summarised=earlier.summarised or direct.compacts,
        owed=direct.owed,
        assumed=round(limits.threshold) if limits.guessed else 0,
        carried=0 if direct.compacts else earlier.carried + max(direct.charges.read - copy.head, 0),
        told=limits.told,
        window=limits.refused,
    )
    write = prices.long_write if first.long_write > first.write else prices.write
    return Bill(
        first.plus(recalls, asides),
        direct.charges.plus(asides),
        round(direct.prompt),
        tab,
        savings,
        int(direct.compacts),
        miss,
        miss.tokens * (write - prices.read),
    )


def open_tab(served: Served) -> Tab:
    """As far as it needs no usage."""
    conversation, earlier = served.conversation, served.earlier or Tab()
    tools, head, sent_head = served.heads
    return Tab(
        time=served.time,
        model=conversation.model,
        length=conversation.length,
        transients=conversation.transients,
        tools=tools,
        head=head,
        sent_head=sent_head,
        edited=served.edited or bool(conversation.continues and earlier.edited),
        longer=bool(served.outcome.outbound.lifetime),
        omitted_end=max((at + 1 for at, edit in served.decision.edits.items() if omits(edit)), default=0),
        thought_end=thought_end(served.decision),
        absent=earlier.absent,
        summarised=earlier.summarised,
        owed=earlier.owed,
        most_told=max(earlier.most_told, earlier.told),
        window=served.refused_size,
    )


def _paid(served: Served, expected: float) -> tuple[Charges, Charges]:
    """The request with its answer, and what recalls added to that."""
    prices, rounds = served.prices, served.rounds
    asked = max(served.outcome.outbound.lifetime, served.conversation.cache_lifetime or 0)
    long = asked > (prices.lifetime or math.inf)
    opening = charges_of(rounds[0], prices, long, expected)
    later = [charges_of(usage, prices, long, before.prompt) for before, usage in pairwise(rounds)]
    first = opening._replace(output=[opening, *later][-1].output)
    return first, opening.plus(*later, first.times(-1))


def _asides(served: Served, prices_of: Callable[[str], Rules]) -> Charges:
    """Another model's tokens count for as many of this one's as cost the same."""
    total, own = Charges(), served.prices
    for aside in (aside for usage in served.rounds for aside in usage.asides):
        prices = prices_of(aside.model) if aside.model else own
        taken = charges_of(aside, prices)
        if prices.dollars and own.dollars and (cost := taken.cost(own)):
            taken = taken.times(taken.cost(prices) * prices.dollars / (cost * own.dollars))
        total = total.plus(taken)
    return total


def _savings(served: Served, paid: Charges, copy: Uncut, direct: Baseline) -> dict[str, float]:
    prices, tab = served.prices, served.earlier or Tab()
    saved = direct.charges.cost(prices) - paid.cost(prices)
    if not direct.prompt:
        return {REFETCH: saved}
    whole = charge(served, copy.prompt, copy.cached, copy.held, served.rounds[-1].output).cost(prices)
    savings = share_out(whole - paid.cost(prices), served, copy)
    rethinking = direct.rethought * prices.output
    rest = OWN_COMPACTION if tab.summarised or direct.compacts else REFETCH if direct.absent or tab.owed else ""
    others = direct.charges.cost(prices) - whole + rethinking
    for cause, cost in ((Cause.THINKING.value, -rethinking), (rest or Cause.THINKING.value, others)):
        if abs(cost) > 1e-6:
            savings[cause] = savings.get(cause, 0) + cost
    return savings
