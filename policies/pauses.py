"""What a caller's pauses cost, and how many renewals of a cache are worth making during one.

Costs are for one token of the prompt, in ordinary input tokens.
"""

import math
from dataclasses import dataclass
from typing import Self

from trimtab.policies.provider import Rules

LEAD_SECONDS = 30  # before the cache expires, so that a long prompt has arrived by then
LONGEST_WARMING_SECONDS = 86_400  # a key and a body are never held for longer

# What is assumed beside a caller's own record. Half of agents' pauses end within ten minutes, and a
# conversation has about one. By itself this buys a few renewals.
USUAL_WAITS = tuple(60.0 * minutes for minutes in (6, 8, 10, 17, 40, 240))
USUAL_ENDS = 7


@dataclass(frozen=True)
class Pauses:
    """A caller's recent silences: those after which it came back, and those that end a conversation."""

    waits: tuple[float, ...] = ()  # seconds from one request to the next
    ends: int = 0

    def with_wait(self, seconds: float, rules: Rules) -> Self:
        return type(self)((*self.waits, seconds), self.ends) if is_pause(seconds, rules) else self

    def chance_of_return(self, within: float) -> float:
        waits = (*USUAL_WAITS, *self.waits)
        return sum(wait <= within for wait in waits) / (len(waits) + self.ends + USUAL_ENDS)

    def cost(self, rules: Rules, renewals: int, rewritten: float = 1.0) -> float:
        """Of the silences still to come in a conversation. A cold prompt is sent at `rewritten` of its size."""
        ends = self.ends + USUAL_ENDS
        waited = sum(wait_cost(wait, rules, renewals, rewritten) for wait in (*USUAL_WAITS, *self.waits))
        return waited / ends + renewals * rules.read

    def renewals(self, rules: Rules, rewritten: float = 1.0) -> int:
        """The number after which to give up: the one that would have cost least over these silences."""
        interval = renewal_interval(rules.lifetime)
        needed = {int(wait // interval) for wait in (*USUAL_WAITS, *self.waits) if wait <= LONGEST_WARMING_SECONDS}
        return min(sorted({0, *needed}), key=lambda count: self.cost(rules, count, rewritten))


def renewal_interval(lifetime: float | None) -> float:
    return max(lifetime - LEAD_SECONDS, lifetime / 2) if lifetime else math.inf


def is_pause(seconds: float, rules: Rules) -> bool:
    return seconds > renewal_interval(rules.lifetime)


def wait_cost(seconds: float, rules: Rules, renewals: int, rewritten: float = 1.0) -> float:
    """The renewals made meanwhile and, if the cache expires all the same, writing the prompt again."""
    if not rules.lifetime:
        return 0.0
    interval = renewal_interval(rules.lifetime)
    made = min(renewals, int(seconds // interval))
    expired = seconds > made * interval + rules.lifetime
    return made * rules.read + expired * max(rewritten * rules.write - rules.read, 0)


def warming_gain(seconds: float, rules: Rules, renewals: int, prompt: float, cached: float) -> float:
    """What renewals would have saved in a wait, after which `cached` tokens of the prompt were read without them."""
    interval, lifetime = renewal_interval(rules.lifetime), rules.lifetime or 0
    made = min(renewals, int(seconds // interval))
    rescued = made > 0 and lifetime < seconds <= made * interval + lifetime
    return rescued * max(prompt - cached, 0) * (rules.write - rules.read) - made * rules.read * prompt
