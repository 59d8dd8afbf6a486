"""Carrying out a rewrite: runs of steps become one step that holds a note, and evicted turns become records."""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from msgspec.structs import replace

from trimtab.policies.conversation import CountTokens, Item, Kind
from trimtab.policies.decision import Cause, Decision, Edit, Fold
from trimtab.policies.markers import marker, ref_of
from trimtab.policies.recall.exchange import remove_asides, restore
from trimtab.policies.rewrite.history import History, Removal
from trimtab.policies.steps import Step
from trimtab.policies.terms import excerpt

NOTE_TOKENS = 80  # about what a note and the call that carries it cost
LONG_ARGUMENTS_TOKENS = 200
LONG_VALUE_CHARACTERS = 300
LISTED_CALLS = 3


def merged_folds(decision: Decision, removals: Iterable[Removal], start: int) -> tuple[list[Fold], list[Fold]]:
    """The folds that stay as they are, and those to write: the new ones, joined with their neighbours."""
    new = [Fold(removal.first, removal.end, removal.first, removal.evicts) for removal in removals]
    evicted = [fold for fold in new if fold.evicted]
    settled: list[Fold] = []
    for fold in decision.folds:
        swallowed = any(other.first <= fold.first and fold.end <= other.end for other in evicted)
        if not swallowed:
            (settled if fold.note < start else new).append(fold)
    rewritten: list[Fold] = []
    for fold in sorted(new, key=lambda fold: (fold.first, not fold.evicted)):
        last = rewritten[-1] if rewritten else None
        if last and (fold.first < last.end or (fold.first == last.end and fold.evicted == last.evicted)):
            rewritten[-1] = replace(last, end=max(last.end, fold.end))
        else:
            rewritten.append(fold)
    return settled, rewritten


def fold_steps(
    history: History, decision: Decision, fold: Fold, describe: Callable[[Fold], str], count: CountTokens
) -> tuple[Fold, int]:
    """Drop a run of steps, all but the smallest, whose result becomes the note. Gives that result's position.

    A real step carries the note so that the history stays valid for every provider, and so that text from tools
    never gains a user's authority.
    """
    items = history.items
    steps = [step for step in history.steps if fold.first <= step.first < fold.end]
    remove_asides(items, decision, range(fold.first, fold.end))
    span = range(fold.first, fold.end)
    spent = {at for at in span if items[at].kind is Kind.REASONING and decision.edits.get(at) == Edit(Cause.RECALL)}
    decision.edits |= dict.fromkeys((at for at in span if at not in spent), Edit(Cause.KEEP_LAST, omits=True))
    # An item before `fold.note` that is already out of the prompt cannot come back without changing the prefix.
    carrier = min((step for step in steps if step.first >= fold.note), key=lambda step: _carrying_cost(items, step))
    said = range(carrier.first, carrier.results)
    for at in said:
        if at not in spent:
            _keep_in_carrier(items, decision, at, not spent.isdisjoint(said), count)
    single = len(steps) == 1 and carrier.end - carrier.results == 1
    if single:
        note = marker("this result", ref_of(items, carrier.results, carrier.end))
    else:
        others = f" and {len(steps) - 1} neighbouring steps" if len(steps) > 1 else ""
        note = marker(f"this step's results{others}", ref_of(items, fold.first, fold.end))
        note += describe(fold) if others else ""
    for at in range(carrier.results, carrier.end):
        text = note if at == carrier.results else "[omitted too]"
        decision.edits[at] = Edit(Cause.KEEP_LAST, text, count(text), omits=True)
    return replace(fold, note=carrier.first), carrier.results


def list_calls(items: Sequence[Item], fold: Fold) -> str:
    calls = [item for item in items[fold.first : fold.end] if item.kind is Kind.CALL]
    listed = dict.fromkeys(f"{call.name} {excerpt(call.readable, 60)}" for call in calls[-LISTED_CALLS:])
    return f"\nLast calls: {'; '.join(listed)}" if listed else ""


def _carrying_cost(items: Sequence[Item], step: Step) -> int:
    return sum(item.tokens for item in items[step.first : step.results]) + 8 * (step.end - step.results)


def _keep_in_carrier(items: Sequence[Item], decision: Decision, at: int, orphaned: bool, count: CountTokens) -> None:
    item = items[at]
    if item.kind is Kind.CALL and item.tokens > LONG_ARGUMENTS_TOKENS:
        text = _short_arguments(item.text, marker("the rest", ref_of(items, at, at + 1)))
        decision.edits[at] = Edit(Cause.KEEP_LAST, text, count(text), omits=True)
    elif not item.signed:
        restore(items, decision, at, orphaned)


def _short_arguments(arguments: str, notice: str) -> str:
    """JSON stays JSON, with the same keys."""

    def shorten(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: shorten(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return [shorten(inner) for inner in value]
        long = isinstance(value, str) and len(value) > LONG_VALUE_CHARACTERS
        return f"{value[: LONG_VALUE_CHARACTERS // 3]}… {notice}" if long else value

    try:
        return json.dumps(shorten(json.loads(arguments)), ensure_ascii=False, separators=(",", ":"))
    except (ValueError, RecursionError):
        return str(shorten(arguments))
