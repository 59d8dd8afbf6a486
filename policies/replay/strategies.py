"""Ways to treat a history, as replay sees them: the gateway in one mode, or nothing at all."""

from dataclasses import dataclass
from typing import Protocol

from trimtab.policies.conversation import Conversation
from trimtab.policies.decision import Decision
from trimtab.policies.mode import Mode
from trimtab.policies.pipeline import decide
from trimtab.policies.provider import Rules
from trimtab.policies.situation import Situation


@dataclass(frozen=True)
class Sent:
    """One request as it would have gone upstream."""

    decision: Decision
    tokens: int
    cached: int
    own_cost: float = 0.0  # of the strategy's own model calls, in ordinary input tokens


class Strategy(Protocol):
    def send(self, conversation: Conversation, previous: Decision | None, rules: Rules, now: float) -> Sent:
        """`previous` is this strategy's decision for the request that this one extends. It is not changed."""


@dataclass(frozen=True)
class Gateway:
    mode: Mode

    def send(self, conversation: Conversation, previous: Decision | None, rules: Rules, now: float) -> Sent:
        outcome = decide(conversation, previous, Situation(self.mode, rules, now, name="replay"))
        return Sent(outcome.decision, outcome.sent_tokens, outcome.expected_cached)


class Direct:
    """The history goes up as it is. Subclasses edit it, and the cache is read up to their first change."""

    def send(self, conversation: Conversation, previous: Decision | None, rules: Rules, now: float) -> Sent:
        earlier = previous or Decision()
        decision = Decision(
            length=conversation.length,
            time=now,
            model=conversation.model,
            client_head=conversation.head_key,
            edits=dict(earlier.edits),
            additions=dict(earlier.additions),
        )
        expired = rules.lifetime is not None and now - earlier.time > rules.lifetime
        warm = previous is not None and previous.model == conversation.model and not expired

        def measure(change: int) -> Sent:
            sizes, head = decision.sizes(conversation.items), conversation.head_tokens
            if earlier.client_head == decision.client_head:
                cached = head + sum(sizes[: min(change, earlier.length)])
            else:
                # The ledger's assumption too: a changed system prompt is read from the cache, and what follows is not.
                cached = head if earlier.client_head[:32] == decision.client_head[:32] else 0
            return Sent(decision, head + sum(sizes), cached if warm else 0)

        untouched = measure(earlier.length)
        change = self.edit(conversation, decision, earlier.length)
        if change is None:
            return untouched
        edited = measure(change)
        return Sent(decision, edited.tokens, edited.cached, self.cost_of_edit(untouched, rules))

    def edit(self, conversation: Conversation, decision: Decision, seen: int) -> int | None:
        """Gives the position of the first change, if there is one. The last request had `seen` items."""
        return None

    def cost_of_edit(self, untouched: Sent, rules: Rules) -> float:
        return 0.0
