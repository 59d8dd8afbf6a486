"""What the agent would have been charged without the gateway.

That is not its present prompt at full length. It would have compacted sooner, since the gateway tells it the size of
the shortened prompt. And it would not have fetched again what was omitted, nor thought again what was dropped.
"""

import math
from dataclasses import dataclass

from trimtab.policies.accounts.activity import Activity
from trimtab.policies.accounts.charges import Charges, charges, long_share
from trimtab.policies.accounts.rethinking import lost_thinking, rethinking
from trimtab.policies.accounts.served import Served
from trimtab.policies.accounts.tab import Tab
from trimtab.policies.accounts.uncut import Uncut

# What an agent keeps when it compacts. Files that it then reads again are left out, which understates a saving.
SUMMARY_TOKENS = 3_000


@dataclass(frozen=True)
class Baseline:
    charges: Charges
    prompt: float
    absent: float = 0.0  # these two as in `Tab`
    owed: float = 0.0
    compacts: bool = False
    rethought: float = 0.0  # output tokens


def baseline(served: Served, copy: Uncut, activity: Activity, threshold: float, window: float) -> Baseline:
    """`copy` is the client's prompt. At `threshold` the agent compacts, and no prompt is longer than `window`."""
    tab, output = served.earlier or Tab(), float(served.rounds[-1].output)
    skipped = activity.only_refetches and served.before is not None
    lost = lost_thinking(served.conversation, served.decision, tab.thought_end)
    rethought = min(rethinking(lost, served.scale), output)
    owed = tab.owed + rethought + tab.output * skipped
    output, owed = max(output - owed, 0), max(owed - output, 0)
    last_size = tab.prompt + tab.gap - tab.absent
    carried = tab.absent
    if not served.extends:
        # What the client takes out of its history is old, as is what the baseline lacks already.
        last_size = min(last_size, copy.prompt)
        carried = min(carried, copy.prompt - last_size)
    absent = copy.prompt - last_size if skipped else carried + activity.refetched_tokens * served.scale
    absent = max(min(absent, copy.prompt - copy.head), 0)
    prompt = copy.prompt - absent
    if skipped:
        made = Charges(output=charge(served, prompt, 0, 0, output).output)
        return Baseline(made, 0, absent, owed, rethought=rethought)

    # What is absent lies somewhere in the history, so a read that ends early has its share of it.
    depth = min(max(copy.cached - copy.head, 0) / max(tab.held - copy.head, 1), 1)
    cached = max(copy.cached - min(carried, absent) * depth, min(copy.cached, copy.head))
    held = max(copy.held - absent, cached)
    due = last_size + tab.output >= threshold and last_size + tab.output > max(tab.most_told, tab.told)
    shortened = copy.prompt > served.prompt and prompt > copy.head + 2 * SUMMARY_TOKENS
    if not (shortened and (due or prompt > window)) or served.conversation.compacting:
        return Baseline(charge(served, prompt, cached, held, output), prompt, absent, owed, rethought=rethought)
    asked = min(prompt, window)
    summary = charge(served, asked, min(cached, asked), min(held, asked), SUMMARY_TOKENS)
    prompt, warm = copy.head + SUMMARY_TOKENS, copy.head if held else 0
    made = summary.plus(charge(served, prompt, warm, prompt if held else 0, output))
    return Baseline(made, prompt, copy.prompt - prompt, owed, compacts=True, rethought=rethought)


def charge(served: Served, prompt: float, cached: float, held: float, output: float) -> Charges:
    """For a request of the client's own, with the lifetime that it asks for."""
    usage, prices = served.usage, served.prices
    asked_long = (served.conversation.cache_lifetime or 0) > (prices.lifetime or math.inf)
    share = float(asked_long) if served.outcome.outbound.lifetime else long_share(usage, asked_long)
    priced_apart = usage.written is not None or (prices.breakpoint_field and prompt >= prices.minimum)
    # Without a figure for writes, what was paid counts the instructions behind the history among them.
    trailing = served.conversation.trailing_tokens * served.scale if usage.written is None and held else 0
    written = max(held + trailing - cached, 0) if priced_apart else 0
    return charges(prices, prompt, cached, written, output / usage.readings, share).times(usage.readings)
