"""One request's history under the decisions so far."""

from dataclasses import dataclass
from itertools import accumulate

from trimtab.policies.conversation import Item, lazy
from trimtab.policies.decision import Decision
from trimtab.policies.steps import Step, split_steps


@dataclass(frozen=True)
class Removal:
    """Items that could leave the prompt together."""

    first: int
    end: int
    saving: int  # tokens
    idle: int  # requests for which they have been carried without need
    evicts: bool = False


@dataclass(frozen=True)
class History:
    items: list[Item]
    decision: Decision

    @lazy
    def totals(self) -> list[int]:
        return list(accumulate(self.decision.sizes(self.items), initial=0))

    def size(self, first: int, end: int) -> int:
        return self.totals[end] - self.totals[first]

    @lazy
    def steps(self) -> list[Step]:
        return split_steps(self.items)

    @lazy
    def folded(self) -> bytearray:
        folded = bytearray(len(self.items))
        for fold in self.decision.folds:
            folded[fold.first : fold.end] = b"\x01" * (fold.end - fold.first)
        return folded

    @lazy
    def live_steps(self) -> list[tuple[int, Step]]:
        """Steps that are still in the prompt, newest first, each with the number of steps that followed it."""
        return [(age, step) for age, step in enumerate(reversed(self.steps)) if not self.folded[step.first]]
