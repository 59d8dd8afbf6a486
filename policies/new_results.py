"""Each new tool result is reduced once, before its first trip upstream."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from trimtab.policies.authors import reminders_behind
from trimtab.policies.cache import HEAD
from trimtab.policies.conversation import Conversation, Item, Kind
from trimtab.policies.decision import Cause, Decision, Edit
from trimtab.policies.markers import marker, ref_of
from trimtab.policies.pointable import Pointable, is_whole
from trimtab.policies.reduction import reduce_output
from trimtab.policies.reduction.earlier import Earlier
from trimtab.policies.reduction.purpose import ToolOutput, purpose_of_call
from trimtab.policies.rereads import first_reads
from trimtab.policies.rewrite.bearings import Named, must_arrive_whole, named_by_user
from trimtab.policies.rewrite.history import History
from trimtab.policies.worksheet import Inputs, Rewrite, Worksheet


def reduce_new_results(sheet: Worksheet) -> None:
    """The first omission needs the recall tool, which changes the prefix, so it has to be worth that."""
    conversation, decision, inputs, hit = sheet.conversation, sheet.decision, sheet.inputs, sheet.hit
    items = conversation.items
    new = range(max(sheet.previous.length if sheet.previous else 0, sheet.bound_end), conversation.length)
    results = [at for at in new if items[at].kind is Kind.RESULT and not items[at].pinned]
    may_omit = sheet.may_choose_to_omit and sheet.is_long and (decision.recall or not sheet.bound_end)
    edits = _reduce_all(conversation, decision, inputs, dict.fromkeys(results, may_omit))
    omitting = [at for at, edit in edits.items() if edit.omits]
    if omitting and not decision.recall:
        saving = sum(items[at].tokens - edits[at].tokens for at in omitting)
        price = hit.price(History(items, decision).totals, HEAD, 0)
        if saving * hit.rules.write >= price:
            decision.recall = True
            sheet.rewrite = Rewrite("oversized result", HEAD, saving, price=price) if hit.end else None
        else:
            edits = _reduce_all(conversation, decision, inputs, dict.fromkeys(results, False))
    decision.edits |= edits
    put_back_first_reads(items, decision, inputs, new)


def put_back_first_reads(items: Sequence[Item], decision: Decision, inputs: Inputs, span: range) -> None:
    for at, first in first_reads(items, span).items():
        if items[first].text and not items[at].pinned and not is_whole(decision.edits.get(first)):
            decision.edits[at] = _put_back(items, first, at, inputs)


def _put_back(items: Sequence[Item], first: int, at: int, inputs: Inputs) -> Edit:
    """The text of a first read, in place of the answer that points to it. An edit cannot bring images along."""
    read, rest = items[first], reminders_behind(items[at])
    if read.images:
        rest = f"\n{marker(f'{read.images} image(s)', ref_of(items, first, first + 1))}{rest}"
    return Edit(Cause.REDUCTION, read.text + rest, read.tokens - read.image_tokens + inputs.count(rest))


def index_results(sheet: Worksheet) -> None:
    """So that the next result can be compared with these at once."""
    items, options = sheet.conversation.items, sheet.inputs.mode.reduction.pointers
    if options.enabled:
        Pointable(items, sheet.decision, {}, range(len(items), len(items)), options.reach_tokens).index()


def mend_pointers(conversation: Conversation, decision: Decision, inputs: Inputs, doubted: range = range(0)) -> None:
    """Makes anew each edit that points into something omitted, or is `doubted`. The cache is broken in front of it."""
    pointing = sorted(at for at, edit in decision.edits.items() if edit.sources)
    stale: dict[int, bool] = {}
    for at in pointing:
        edit = decision.edits[at]
        # A source that is made anew may no longer show the same lines.
        if at in doubted or any(one in stale or not is_whole(decision.edits.get(one)) for one in edit.sources):
            stale[at] = edit.omits
    edits = _reduce_all(conversation, decision, inputs, stale)
    for at in stale:
        del decision.edits[at]
    decision.edits |= edits


def _reduce_all(
    conversation: Conversation, decision: Decision, inputs: Inputs, may_omit: Mapping[int, bool]
) -> dict[int, Edit]:
    """The edits for the results in `may_omit`. They are made in order, since each may point into those before it."""
    if not may_omit:
        return {}
    made: dict[int, Edit | None] = {}
    reach = inputs.mode.reduction.pointers.reach_tokens
    items, named = conversation.items, named_by_user(conversation.items)
    pointable = Pointable(items, decision, made, range(min(may_omit), max(may_omit) + 1), reach)
    may_point = conversation.is_in_hand(decision.resends) and not conversation.provider_trims
    for at in sorted(may_omit):
        earlier = partial(pointable.before, at) if may_point else None
        made[at] = _reduce(items, at, pointable.calls.get(at), inputs, may_omit[at], earlier, named)
    return {at: edit for at, edit in made.items() if edit}


def _reduce(
    items: Sequence[Item],
    at: int,
    call: Item | None,
    inputs: Inputs,
    may_omit: bool,
    earlier: Callable[[], Earlier | None] | None,
    named: Named,
) -> Edit | None:
    if call is None and not items[at].call_id:
        return None  # it looks like a tool's output, but nothing asked for it
    if items[at].interleaved:
        return None
    text = items[at].text
    output = ToolOutput(text, call.name, call.text, purpose_of_call(call)) if call else ToolOutput(text)
    repacked = {} if inputs.repacked is None else inputs.repacked.setdefault(at, {})
    reduce = partial(reduce_output, output, inputs.mode.reduction, inputs.count, earlier=earlier, repacked=repacked)
    # An omission takes the result's images with it, and these are new.
    reduced = reduce(ref_of(items, at, at + 1) if may_omit and not items[at].images else None)
    if reduced and reduced.omits and must_arrive_whole(call, items[at], named):
        reduced = reduce(None)
    if reduced is None or not reduced.text.strip():
        return None
    tokens = max(items[at].tokens - sum(reduced.saved.values()), 1)
    passes = tuple(reduced.saved.items())
    return Edit(Cause.REDUCTION, reduced.text, tokens, reduced.omits, passes=passes, sources=reduced.sources)
