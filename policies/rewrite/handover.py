"""What a decision takes out of the prompt, in the form in which long-term memory receives it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from trimtab.policies.conversation import Item, Kind
from trimtab.policies.decision import Decision
from trimtab.policies.memory.model import MemoryTurn
from trimtab.policies.rewrite.tasks import Verdicts, tasks_in
from trimtab.policies.steps import call_of


@dataclass(frozen=True)
class Handover:
    turns: list[MemoryTurn]
    task: str | None = None  # the objective, where the turns are a whole finished task


def handovers(
    items: Sequence[Item], before: Decision, after: Decision, verdicts: Verdicts, whole_tasks: bool
) -> list[Handover]:
    """`whole_tasks` repeats the steps of a task that left earlier, for a model that distils it."""
    leaving = {at for at, edit in after.edits.items() if edit.omits}
    leaving -= {at for at, edit in before.edits.items() if edit.omits}
    found = []
    for fold in after.folds if leaving else ():
        if fold.evicted and fold not in before.folds:
            # The user's words stay in the prompt, and later conversations may want them too.
            leaving.update(at for at in range(fold.first, fold.end) if items[at].kind is Kind.USER)
            for task in tasks_in(items, range(fold.first, fold.end), verdicts):
                span = range(task.first, task.end)
                if own := sorted(leaving.intersection(span)):
                    leaving.difference_update(own)
                    turns = list(_turns(items, span if whole_tasks else own))
                    found.append(Handover(turns, task.objective if task.evidence else None))
    found.append(Handover(list(_turns(items, sorted(leaving)))))
    return [departure for departure in found if departure.turns]


def _turns(items: Sequence[Item], positions: Iterable[int]) -> Iterator[MemoryTurn]:
    for at in positions:
        item = items[at]
        if item.kind is Kind.RESULT:
            call = call_of(items, at) if item.call_id else None
            yield MemoryTurn("tool", f"{call.readable}\n{item.text}" if call else item.text, call.name if call else "")
        elif item.kind in (Kind.USER, Kind.ASSISTANT) and item.text.strip():
            yield MemoryTurn("user" if item.kind is Kind.USER else "assistant", item.text)
