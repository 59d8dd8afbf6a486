"""Each new tool result is reduced once, before its first trip upstream."""

import re
from collections.abc import Mapping, Sequence

from trimtab.policies.authors import is_users_answer
from trimtab.policies.cache import HEAD
from trimtab.policies.conversation import Conversation, Item, Kind
from trimtab.policies.decision import Cause, Decision, Edit
from trimtab.policies.markers import ref_of
from trimtab.policies.reduction import reduce_output
from trimtab.policies.reduction.earlier import Earlier, Shown
from trimtab.policies.reduction.purpose import ToolOutput
from trimtab.policies.rereads import first_read
from trimtab.policies.rewrite.bearings import must_arrive_whole
from trimtab.policies.rewrite.history import History
from trimtab.policies.steps import call_of
from trimtab.policies.worksheet import Inputs, Rewrite, Worksheet

_FAILED_EDIT = re.compile(
    r"to replace (?:was )?not found|matches of the string|verification failed|Failed to find (?:expected|context)"
    r"|modified since read|No replacement was performed|Could not find the exact text|patch does not apply"
)
_ITEMS_AFTER_FAILURE = 12  # about three steps
_OPENING_CHARS = 400
_NAME_CHARS = 160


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
    for at in results:
        if (first := first_read(items, at)) is not None and not _is_whole(decision.edits.get(first)):
            decision.edits[at] = Edit(Cause.REDUCTION, items[first].text, items[first].tokens)


def mend_pointers(conversation: Conversation, decision: Decision, inputs: Inputs) -> None:
    """Makes anew each edit that points into something omitted. The cache is already broken in front of it."""
    pointing = sorted(at for at, edit in decision.edits.items() if edit.sources)
    stale: dict[int, bool] = {}
    for at in pointing:
        edit = decision.edits[at]
        # A source that is made anew may no longer show the same lines.
        if any(source in stale or not _is_whole(decision.edits.get(source)) for source in edit.sources):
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
    items, options = conversation.items, inputs.mode.reduction
    reach = options.pointers.reach_tokens
    earlier, edits, place = Earlier(reach), {}, 0
    pointed: set[str] = set()  # the calls whose latest result holds a pointer
    failed_edit = None
    sources_stay = not conversation.unknown and not conversation.provider_trims
    for at in range(_reach_start(items, decision, min(may_omit), reach), max(may_omit) + 1):
        item, edit = items[at], decision.edits.get(at)
        if item.kind is Kind.RESULT:
            call = call_of(items, at)
            name = _name_of(call) if call and item.call_id else ""
            if at in may_omit:
                # A model that asks again after a pointer, or after an edit that did not match, needs the text itself.
                needs_text = name in pointed or (failed_edit is not None and at - failed_edit <= _ITEMS_AFTER_FAILURE)
                may_point = name and not needs_text and not (call and is_users_answer(call, item)) and sources_stay
                earlier.move_to(place)
                if edit := _reduce(conversation, at, inputs, may_omit[at], earlier if may_point else None):
                    edits[at] = edit
            if name:
                text = "" if item.pinned or not _is_whole(edit) else (edit and edit.text) or item.text
                earlier.add(Shown(at, name, text, place))
                (pointed.add if edit and edit.sources else pointed.discard)(name)
            failed_edit = at if _FAILED_EDIT.search(item.text, 0, _OPENING_CHARS) else failed_edit
        place += (edit or item).tokens
    return edits


def _reach_start(items: Sequence[Item], decision: Decision, at: int, reach: int) -> int:
    while at and reach > 0:
        at -= 1
        reach -= (decision.edits.get(at) or items[at]).tokens
    return at


def _is_whole(edit: Edit | None) -> bool:
    return edit is None or (edit.cause is Cause.REDUCTION and edit.text is not None and not edit.omits)


def _name_of(call: Item) -> str:
    """Models are not shown the ids of calls, so a call is named by how it begins."""
    arguments = " ".join(call.text[:_NAME_CHARS].split())
    return f"{call.name} {arguments}{'…' * (len(call.text) > _NAME_CHARS)}"


def _reduce(
    conversation: Conversation, at: int, inputs: Inputs, may_omit: bool, earlier: Earlier | None
) -> Edit | None:
    items = conversation.items
    call = call_of(items, at)
    if call is None and not items[at].call_id:
        return None  # it looks like a tool's output, but nothing asked for it
    output = ToolOutput(items[at].text, call.name if call else "", call.text if call else "")
    # An omission takes the result's images with it, and these are new.
    whole = items[at].images or not may_omit or must_arrive_whole(items, call, items[at])
    ref = None if whole else ref_of(items, at, at + 1)
    reduced = reduce_output(output, inputs.mode.reduction, inputs.count, ref, earlier)
    if reduced is None or not reduced.text.strip():
        return None
    tokens = max(items[at].tokens - sum(reduced.saved.values()), 1)
    passes = tuple(reduced.saved.items())
    return Edit(Cause.REDUCTION, reduced.text, tokens, reduced.omits, passes=passes, sources=reduced.sources)
