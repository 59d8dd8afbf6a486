"""One request's history under the decisions so far."""

from bisect import bisect_right
from dataclasses import dataclass
from itertools import accumulate

from trimtab.policies.authors import turn_starts
from trimtab.policies.conversation import Item, Kind, lazy
from trimtab.policies.decision import Cause, Decision
from trimtab.policies.steps import Step, split_steps


@dataclass(frozen=True, slots=True)
class Removal:
    """An item that could leave the prompt, or the turns of a finished task."""

    first: int
    end: int
    saving: int  # tokens
    idle: int  # requests for which it has been carried without need
    evicts: bool = False


@dataclass(frozen=True, slots=True)
class Action:
    """A call with its result. For an agent without tool calls, the call is the model's message."""

    call: int
    result: int
    step: Step
    age: int  # the steps that followed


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
        return edit is not None and (edit.text is None or edit.cause is Cause.KEEP_LAST)

    @lazy
    def steps(self) -> list[Step]:
        return split_steps(self.items)

    @lazy
    def actions(self) -> list[Action]:
        found, items = [], self.items
        for number, step in enumerate(self.steps, 1):
            said = range(step.first, step.results)
            calls = {items[at].call_id: at for at in said if items[at].kind in (Kind.CALL, Kind.ASSISTANT)}
            for at in range(step.results, step.end):
                if (call := calls.get(items[at].call_id)) is not None:
                    found.append(Action(call, at, step, len(self.steps) - number))
        return found

    def age(self, at: int) -> int:
        """The steps that began after this item."""
        return len(self.steps) - bisect_right(self._step_starts, at)

    @lazy
    def _step_starts(self) -> list[int]:
        return [step.first for step in self.steps]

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
