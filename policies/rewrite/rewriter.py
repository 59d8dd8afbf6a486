"""One rewrite of history, from what could go to the edits that replace it."""

from dataclasses import dataclass

from trimtab.policies.conversation import FRAMING_TOKENS, Item, Kind
from trimtab.policies.decision import Cause, Edit
from trimtab.policies.markers import marker, ref_of, refs_in
from trimtab.policies.mode import Mode
from trimtab.policies.recall.exchange import remove_asides
from trimtab.policies.rewrite.history import History, Removal
from trimtab.policies.rewrite.notes import result_note, short_arguments
from trimtab.policies.rewrite.records import evict
from trimtab.policies.rewrite.selection import select
from trimtab.policies.rewrite.tasks import Task, evictions, task_states
from trimtab.policies.worksheet import Inputs


@dataclass(frozen=True)
class Survey:
    """What could leave the prompt now."""

    removals: list[Removal]
    kept: set[int]
    working: set[int]
    window_start: int
    tasks: list[Task]


def survey(history: History, mode: Mode, inputs: Inputs, kept: set[int], factor: float = 1.0) -> Survey:
    selected = select(history, mode.keep, kept, factor)
    removals, tasks = selected.removals if mode.keep.enabled else [], []
    if mode.eviction.enabled:
        start, finished = selected.window_start, mode.eviction.only_finished
        tasks = task_states(history, inputs.verdicts, start, selected.working, finished)
        removals = [*removals, *evictions(history, tasks, kept, removals)]
    return Survey(removals, kept, selected.working, selected.window_start, tasks)


def rewrite(history: History, inputs: Inputs, found: Survey, start: int) -> int | None:
    """Take everything removable from `start` on. Gives the position at which the prompt first differs."""
    items, decision = history.items, history.decision
    taken = [removal for removal in found.removals if removal.first >= start]
    if not taken:
        return None
    start = min(removal.first for removal in taken)
    regretted = found.kept.intersection(decision.regrets)
    for step in history.steps:
        old = start < step.first and step.end <= found.window_start and not history.folded[step.first]
        # What the model has had to recall stays for a while. It stands in front of its step, or within it.
        if old and regretted.isdisjoint(range(step.first - 1, step.end)):
            remove_asides(items, decision, range(step.first, step.end))
    calls = {action.result: items[action.call] for action in history.actions}
    for removal in taken:
        if not removal.evicts:
            omit(history, removal.first, calls.get(removal.first), inputs)
    for removal in taken:
        if removal.evicts:
            evict(history, range(removal.first, removal.end), found.kept, inputs)
    if inputs.mode.prose.enabled:
        _use_compressed_prose(history, inputs, start, found.kept)
    return start


def omit(history: History, at: int, call: Item | None, inputs: Inputs) -> None:
    """A result gives way to its note, and a call to its short form."""
    items = history.items
    text = short_arguments(items, at) if items[at].kind is Kind.CALL else result_note(items, call, at)
    tokens = inputs.count(text) + FRAMING_TOKENS
    # A call that is long without any long value stays as it is, and is not offered again.
    shorter = refs_in(text) and tokens < history.own_size(at)
    same = Edit(Cause.KEEP_LAST, items[at].text, items[at].tokens)
    if shorter or items[at].kind is Kind.CALL:
        history.decision.edits[at] = Edit(Cause.KEEP_LAST, text, tokens, omits=True) if shorter else same


def _use_compressed_prose(history: History, inputs: Inputs, start: int, kept: set[int]) -> None:
    """Only for results that the model has already seen whole."""
    items, edits = history.items, history.decision.edits
    for at in range(start, history.steps[-1].first):
        item = items[at]
        untouched = item.kind is Kind.RESULT and at not in edits and not item.images and not item.pinned
        if untouched and at not in kept and (short := inputs.compressed.get(item.key)):
            text = f"{marker('less informative words', ref_of(items, at, at + 1))}\n{short}"
            if (tokens := inputs.count(text)) < item.tokens:
                edits[at] = Edit(Cause.PROSE, text, tokens, omits=True)
