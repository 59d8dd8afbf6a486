"""Whole steps and turns leaving the prompt, and the records that stand for them."""

from bisect import bisect_left
from collections.abc import Sequence

from trimtab.policies.authors import is_agent_context
from trimtab.policies.conversation import FRAMING_TOKENS, Kind
from trimtab.policies.decision import Addition, Cause, Decision, Edit, Fold
from trimtab.policies.markers import marker, ref_of, short_marker
from trimtab.policies.recall.exchange import remove_asides
from trimtab.policies.rewrite.history import History
from trimtab.policies.rewrite.notes import account, result_note
from trimtab.policies.rewrite.selection import SMALLEST_TOKENS
from trimtab.policies.rewrite.tasks import answer_of, judge
from trimtab.policies.steps import Step, call_of, split_turns
from trimtab.policies.terms import excerpt
from trimtab.policies.worksheet import Inputs

ANSWER_CHARACTERS = 400


def evict(history: History, span: range, kept: set[int], inputs: Inputs, most_tokens: int | None = None) -> None:
    """Of each turn the user's words stay, and one message of the model's lists its calls and begins its answer."""
    items, decision, staying = history.items, history.decision, _staying(history, span, kept)
    turns = split_turns(items, span)
    remove_asides(items, decision, span)
    for turn, verdict in zip(turns, judge(items, turns, inputs.verdicts), strict=True):
        leaving = [at for at in range(turn.reply, turn.end) if at not in staying]
        if not leaving:
            continue
        decision.edits |= dict.fromkeys(leaving, Edit(Cause.EVICTION, omits=True))
        outcome = verdict.summary or excerpt(answer_of(items, turn).text, ANSWER_CHARACTERS)
        lines = [
            short_marker("this turn's steps", ref_of(items, turn.reply, turn.end)),
            *account(items, history.actions_from(turn.reply, turn.end), most_tokens),
            *[f"Answer: {outcome}"] * bool(outcome),
            *[f"Open: {verdict.open_question}"] * (verdict.open_question not in outcome),
        ]
        _add(decision, turn.end - 1, Kind.ASSISTANT, "\n".join(lines), turn.reply, inputs)
    _note_fold(decision, Fold(span.start, span.stop, span.start, evicted=True))


def fold_steps(history: History, steps: Sequence[Step], inputs: Inputs) -> None:
    """The first of a run of steps stays, and its result tells of those that followed it.

    A real step carries the account so that the history is valid for every provider, and so that text from tools
    never gains a user's authority.
    """
    items, decision, (first, *rest) = history.items, history.decision, steps
    span = range(rest[0].first, rest[-1].end)
    remove_asides(items, decision, span)
    decision.edits |= dict.fromkeys(span, Edit(Cause.KEEP_LAST, omits=True))
    at = first.end - 1
    short = items[at].tokens <= SMALLEST_TOKENS
    lines = [
        items[at].text if short else result_note(items, call_of(items, at), at),
        "",
        short_marker(f"your next {len(rest)} steps", ref_of(items, span.start, span.stop)),
        "This is not output of the call above. The calls that you made in those steps, in order:",
        *account(items, history.actions_from(span.start, span.stop), inputs.mode.eviction.record_tokens),
    ]
    text = "\n".join(lines)
    decision.edits[at] = Edit(Cause.KEEP_LAST, text, inputs.count(text) + FRAMING_TOKENS, omits=True)
    _note_fold(decision, Fold(span.start, span.stop, at))


def drop_oldest(history: History, end: int, inputs: Inputs) -> None:
    """The turns before `end` leave whole, the user's messages too. This is only for the edge of the window."""
    items, decision, span = history.items, history.decision, range(end)
    staying = _staying(history, span, set()) | _agents_context(history, span)
    leaving = [at for at in span if at not in staying]
    if not leaving:
        return
    remove_asides(items, decision, span)
    decision.edits |= dict.fromkeys(leaving, Edit(Cause.EVICTION, omits=True))
    said = sum(items[at].kind is Kind.USER for at in leaving)
    what = f"the oldest turns, with {said} of my messages, to fit the context window,"
    _add(decision, leaving[0], Kind.USER, marker(what, ref_of(items, 0, end)), 0, inputs)
    # A system message has to stand between a user's message and an assistant's.
    systems = [at for at in sorted(staying) if items[at].kind is Kind.SYSTEM and at > leaving[0]]
    for at in systems[:-1]:
        if items[at + 1].kind is not Kind.SYSTEM and at + 1 not in staying:
            _add(decision, at, Kind.ASSISTANT, "[omitted]", 0, inputs)
            _add(decision, at, Kind.USER, "[omitted]", 0, inputs)
    lines = account(items, history.actions_from(0, end), inputs.mode.eviction.record_tokens)
    _add(decision, end - 1, Kind.ASSISTANT, "\n".join(["[Record of those turns]", *lines]), 0, inputs)
    _note_fold(decision, Fold(0, end, 0, evicted=True))


def _staying(history: History, span: range, kept: set[int]) -> set[int]:
    """Instructions, what the gateway does not understand, and the whole of each step that something depends on."""
    items = history.items
    staying = {at for at in span if items[at].kind in (Kind.SYSTEM, Kind.OTHER)}
    # A result that comes outside any step belongs to a call that stays.
    late = {at for at in span if items[at].kind is Kind.RESULT and items[at].call_id}
    start, stop = (bisect_left(history.steps, at, key=lambda step: step.first) for at in (span.start, span.stop))
    for step in history.steps[start:stop]:
        own = range(step.first, step.end)
        late.difference_update(own)
        before_system = step.uses_tools and step.end in staying
        if not step.whole or before_system or not kept.isdisjoint(own):
            staying.update(own)
    return staying | late


def _agents_context(history: History, span: range) -> set[int]:
    items, opening = history.items, history.steps[0].first if history.steps else 0
    newest = {items[at].text: at for at in span if items[at].kind is Kind.USER and is_agent_context(items[at].text)}
    return {*newest.values(), *(at for at in span[:opening] if items[at].text.startswith("<system-"))}


def _add(decision: Decision, after: int, kind: Kind, text: str, owner: int, inputs: Inputs) -> None:
    decision.add(after, Addition(Cause.EVICTION, kind, text, inputs.count(text) + FRAMING_TOKENS, owner=owner))


def _note_fold(decision: Decision, new: Fold) -> None:
    folds = decision.folds
    start, stop = (bisect_left(folds, at, key=lambda fold: fold.first) for at in (new.first, new.end))
    reaching_further = (fold for fold in folds[start:stop] if fold.end > new.end)
    decision.folds = folds[:start] + tuple(sorted([*reaching_further, new], key=lambda fold: fold.first)) + folds[stop:]
