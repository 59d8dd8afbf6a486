"""One rewrite of history, from what could go to the edits that replace it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from trimtab.policies.conversation import CountTokens, Item, Kind
from trimtab.policies.decision import Cause, Decision, Edit, Fold
from trimtab.policies.markers import marker, ref_of
from trimtab.policies.mode import Mode
from trimtab.policies.recall.exchange import remove_asides
from trimtab.policies.rewrite.folding import NOTE_TOKENS, fold_steps, list_calls, merged_folds
from trimtab.policies.rewrite.history import History, Removal
from trimtab.policies.rewrite.index import build_index
from trimtab.policies.rewrite.records import describe_work, evict
from trimtab.policies.rewrite.selection import select, window_steps
from trimtab.policies.rewrite.tasks import Task, Verdicts, evictions, phases, task_states, tasks_in


@dataclass(frozen=True)
class Survey:
    """What could leave the prompt now."""

    removals: list[Removal]
    window_start: int
    tasks: list[Task] = field(default_factory=list)


def survey(history: History, mode: Mode, verdicts: Verdicts) -> Survey:
    window = window_steps(history, mode.keep)
    window_start = history.steps[-window].first if window < len(history.steps) else 0
    working, removable = select(history, window, mode.keep)
    steps = _net_of_notes(history, removable) if mode.keep.enabled else []
    if not mode.eviction.enabled:
        return Survey(steps, window_start)
    tasks = task_states(history, verdicts, window_start, working, mode.eviction.only_finished)
    removed = {removal.first for removal in steps}
    parts = list(phases(history, tasks[-1], mode.eviction.phase_steps, removed)) if tasks else []
    return Survey([*steps, *evictions(history, tasks, window, steps)], window_start, [*tasks, *parts])


def _net_of_notes(history: History, steps: list[Removal]) -> list[Removal]:
    """Runs of steps that save more than their note costs, with that cost taken off."""
    runs: list[list[Removal]] = []
    for step in sorted(steps, key=lambda step: step.first):
        if runs and runs[-1][-1].end == step.first:
            runs[-1].append(step)
        else:
            runs.append([step])
    worthwhile = []
    for head, *rest in runs:
        note = 0 if head.first and history.folded[head.first - 1] else NOTE_TOKENS
        if head.saving + sum(step.saving for step in rest) > 2 * note:
            worthwhile += [Removal(head.first, head.end, head.saving - note, head.idle), *rest]
    return worthwhile


@dataclass(frozen=True)
class Rewriter:
    mode: Mode
    verdicts: Verdicts
    count: CountTokens
    compressed: Mapping[bytes, str]  # prose that a background model has finished

    def rewrite(self, history: History, decision: Decision, found: Survey, start: int) -> int:
        """Take everything removable from `start` on. Gives the position at which the prompt first differs."""
        items = history.items
        taken = [removal for removal in found.removals if removal.first >= start]
        if decision.index_at is not None:
            start = min(start, decision.index_at)
        settled, rewritten = merged_folds(decision, taken, start)
        start = min([start, *(fold.note for fold in rewritten)])
        for _, step in history.live_steps:
            if start < step.first < found.window_start:
                remove_asides(items, decision, range(step.first, step.end))
        written, note_at = [], None
        for fold in rewritten:
            if fold.evicted:
                tasks = tasks_in(items, range(fold.first, fold.end), self.verdicts)
                evict(history, decision, fold, tasks, self.mode.eviction, self.count)
                note_at = fold.end - 1
            else:
                fold, note_at = fold_steps(history, decision, fold, self._describer(items), self.count)
            written.append(fold)
        decision.folds = tuple(sorted([*settled, *written], key=lambda fold: fold.first))
        self._use_compressed_prose(history, decision, start)
        if note_at is not None:
            self._attach_index(history, decision, written[-1], note_at)
        return start

    def _describer(self, items: Sequence[Item]) -> Callable[[Fold], str]:
        if self.mode.eviction.enabled:
            return lambda fold: describe_work(items, fold.first, fold.end)
        return lambda fold: list_calls(items, fold)

    def _attach_index(self, history: History, decision: Decision, fold: Fold, note_at: int) -> None:
        """There is one index, in the newest note, so that each rewrite can rank all that was omitted afresh."""
        index = build_index(history, decision, self.mode.keep)
        decision.index_at, decision.index_tokens = fold.note if index else None, self.count(index)
        if index and fold.evicted:
            *others, record = decision.additions[note_at]
            text = f"{record.text}\n{index}"
            decision.additions[note_at] = (*others, replace(record, text=text, tokens=self.count(text)))
        elif index:
            text = f"{decision.edits[note_at].text}\n{index}"
            decision.edits[note_at] = replace(decision.edits[note_at], text=text, tokens=self.count(text))

    def _use_compressed_prose(self, history: History, decision: Decision, start: int) -> None:
        """Only for results that the model has already seen whole."""
        if not self.mode.prose.enabled:
            return
        items = history.items
        for at in range(start, history.steps[-1].first):
            item = items[at]
            untouched = item.kind is Kind.RESULT and at not in decision.edits and not item.images and not item.pinned
            if untouched and (short := self.compressed.get(item.key)):
                text = f"{marker('less informative words', ref_of(items, at, at + 1))}\n{short}"
                if (tokens := self.count(text)) < item.tokens:
                    decision.edits[at] = Edit(Cause.PROSE, text, tokens, omits=True)
