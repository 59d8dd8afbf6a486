"""What a decision takes out of the prompt, in the form in which long-term memory receives it."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

from trimtab.policies.authors import request_of
from trimtab.policies.conversation import Item, Kind
from trimtab.policies.decision import Decision
from trimtab.policies.memory.model import FinishedTask, MemoryTurn
from trimtab.policies.memory.repeats import marked
from trimtab.policies.redaction import redact, secrets_in
from trimtab.policies.rewrite.tasks import Task, Verdicts, tasks_in
from trimtab.policies.steps import calls_of
from trimtab.policies.terms import argument_text

_SPOKEN = (Kind.USER, Kind.ASSISTANT)


@dataclass(frozen=True)
class Handover:
    turns: list[MemoryTurn]  # in the order of the history
    tasks: list[FinishedTask]
    remembered: int  # the decision's, once memory has these


def takes_out(before: Decision, after: Decision) -> bool:
    return after.edits != before.edits and not _omitted(after) <= _omitted(before)


def handover(
    items: Sequence[Item], before: Decision, after: Decision, verdicts: Verdicts, whole_tasks: bool
) -> Handover:
    """`whole_tasks` adds all the steps of each task that has just been finished, for a model that distils it.

    What was said about work stays in the prompt for longer than its results, and may never leave. Later conversations
    may want it too, and in order. So it goes along, up to the task in progress or to the last turn that has left.
    """
    gone, left = _omitted(after), _omitted(before)
    leaving = gone - left
    tasks = tasks_in(items, range(after.length), verdicts)
    evicted = (fold.end for fold in after.folds if fold.evicted)
    remembered = max(before.remembered, tasks[-1].first if tasks else 0, *evicted)
    # Where a decision does not say how far memory has got, it has had the evicted turns.
    had = left.union(*(range(fold.first, fold.end) for fold in before.folds if fold.evicted))
    said = {at for at in range(before.remembered, remembered) if items[at].kind in _SPOKEN} - had
    finished = [
        task
        for task in tasks[:-1]
        if whole_tasks and task.evidence and task.end > before.remembered
        if any(at in gone or items[at].kind is Kind.RESULT for at in range(task.first, task.end))
    ]
    turns = _turns(items[: after.length], leaving.union(said, *(range(task.first, task.end) for task in finished)))
    places = list(turns)
    own = [range(bisect_left(places, task.first), bisect_left(places, task.end)) for task in finished]
    distilled = [FinishedTask(_objective(items, task), span) for task, span in zip(finished, own, strict=True)]
    return Handover(list(turns.values()), distilled, remembered)


def _objective(items: Sequence[Item], task: Task) -> str:
    """An excerpt has lost the line breaks that mark a secret, so memory gets such a request whole, to redact it."""
    request = request_of(items, task.turns[0]).text
    return request if secrets_in(request) else task.objective


def _omitted(decision: Decision) -> set[int]:
    return {at for at, edit in decision.edits.items() if edit.omits}


def _turns(items: Sequence[Item], positions: set[int]) -> dict[int, MemoryTurn]:
    spoken = {
        at: MemoryTurn("user" if item.kind is Kind.USER else "assistant", item.text)
        for at, item in enumerate(items)
        if item.kind in _SPOKEN and item.text.strip()
    }
    if not positions.isdisjoint(spoken):
        spoken = dict(zip(spoken, marked(list(spoken.values())), strict=True))
    calls = calls_of(items, range(len(items)))
    return {
        at: spoken.get(at) or _output(items[at], calls.get(at) if items[at].call_id else None)
        for at in sorted(positions)
        if at in spoken or items[at].kind is Kind.RESULT
    }


def _output(item: Item, call: Item | None) -> MemoryTurn:
    if not call:
        return MemoryTurn("tool", item.text)
    # A call's values are kept without their names, which are what marks some as secrets.
    return MemoryTurn("tool", f"{argument_text(redact(call.text))}\n{item.text}", call.name)
