"""Long-term memory on the request path: what leaves the prompt goes in, and what is relevant comes back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

from trimtab.policies.conversation import Item, digest
from trimtab.policies.decision import Decision
from trimtab.policies.inputs import Inputs, Outcome
from trimtab.policies.rewrite.handover import handovers
from trimtab.proxy.identity import Caller
from trimtab.proxy.memory.service import Memory

MOST_SPACES = 400
RECALL_TOKENS = 1_500


@dataclass(frozen=True)
class Remembering:
    memory: Memory
    caller: Caller
    items: Sequence[Item]
    always: bool  # the mode uses memory throughout, and not only after an overflow

    def hand_over(self, link: bytes, before: Decision, outcome: Outcome, situation: Inputs, distils: bool) -> None:
        """Durable on return. It comes before the decision is stored, so nothing leaves without being kept."""
        decision = outcome.decision
        evicted = outcome.rewrite is not None and any(fold.evicted for fold in decision.folds)
        if not (self.always or evicted) or decision.edits == before.edits:
            return
        # With no name for the conversation, each rewrite has a space of its own, which only its descendants know.
        space = self.caller.space or self.caller.thread_space or digest("lineage", link.hex()).hex()[:32]
        for departure in handovers(self.items, before, decision, situation.estimator, distils):
            self.memory.remember(
                space, departure.turns, tenant=self.caller.tenant, label=self.caller.label, task=departure.task
            )
            if space not in decision.spaces:
                decision.spaces = (*decision.spaces[-MOST_SPACES:], space)

    def recollect(self, decision: Decision, message: str) -> str:
        return self._context(decision, message, self.memory.options.inject_tokens, strict=True)

    def search(self, decision: Decision, query: str) -> str:
        return self._context(decision, query, RECALL_TOKENS, strict=False)

    def _context(self, decision: Decision, query: str, budget: int, strict: bool) -> str:
        named = (self.caller.space, self.caller.thread_space) if self.always else ()
        spaces = list(dict.fromkeys(filter(None, (*named, *decision.spaces))))
        if not spaces or not budget:
            return ""
        visible: Callable[[], str] = cache(lambda: " ".join(decision.visible_text(self.items).split()))
        return self.memory.context(
            spaces, query, budget, present=lambda text: " ".join(text.split()) in visible(), strict=strict
        )
