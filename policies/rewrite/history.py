"""One request's history under the decisions so far."""

import sys
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from itertools import accumulate
from operator import attrgetter

from msgspec import Struct

from trimtab.policies.authors import turn_starts
from trimtab.policies.conversation import Item, lazy
from trimtab.policies.decision import Cause, Decision
from trimtab.policies.rewrite.step_index import Action, StepIndex, step_index_of
from trimtab.policies.steps import Step

_KEEP_LAST = Cause.KEEP_LAST


class Removal(Struct, frozen=True):
    """An item that could leave the prompt, or the turns of a finished task."""

    first: int
    end: int
    saving: int  # tokens
    idle: int  # requests for which it has been carried without need
    evicts: bool = False


@dataclass(frozen=True)
class History:
    """Its sizes are those of the decision at their first use, so a rewrite is followed by a new one."""

    items: list[Item]
    decision: Decision

    @lazy
    def totals(self) -> list[int]:
        return list(accumulate(self.decision.sizes(self.items), initial=0))

    def size(self, first: int, end: int) -> int:
        return self.totals[end] - self.totals[first]

    def own_size(self, at: int) -> int:
        """Without what the gateway has added beside the item."""
        edit = self.decision.edits.get(at)
        return edit.tokens if edit else self.items[at].tokens

    def has_left(self, at: int) -> bool:
        edit = self.decision.edits.get(at)
        return edit is not None and (edit.text is None or edit.cause is _KEEP_LAST)

    @lazy
    def _index(self) -> StepIndex:
        return step_index_of(self.items)

    @lazy
    def steps(self) -> list[Step]:
        return self._index.steps

    @lazy
    def actions(self) -> list[Action]:
        return self._index.actions

    def actions_from(self, first: int, end: int = sys.maxsize) -> list[Action]:
        """Those whose result stands at `first` or later, and before `end`."""
        start, stop = (bisect_left(self.actions, at, key=attrgetter("result")) for at in (first, end))
        return self.actions[start:stop]

    def latest_actions(self, steps: int) -> list[Action]:
        return self.actions[bisect_right(self.actions, len(self.steps) - steps, key=attrgetter("number")) :]

    def age(self, at: int) -> int:
        """The steps that began after this item."""
        return len(self.steps) - bisect_right(self._index.step_starts, at)

    @lazy
    def turn_starts(self) -> list[int]:
        return turn_starts(self.items)

    def turns_since(self, at: int) -> int:
        return len(self.turn_starts) - bisect_right(self.turn_starts, at)

    @property
    def open_turn(self) -> int:
        return self.turn_starts[-1] if self.turn_starts else 0

    def is_rewritable(self, span: range) -> bool:
        """Not if one record stands for some of it and for more besides, since that record would be lost."""
        return all(
            fold.end <= span.start or span.stop <= fold.first or (span.start <= fold.first and fold.end <= span.stop)
            for fold in self.decision.folds
        )

    @lazy
    def folded(self) -> bytearray:
        folded = bytearray(len(self.items))
        for fold in self.decision.folds:
            folded[fold.first : fold.end] = b"\x01" * (fold.end - fold.first)
        return folded
