"""Each new tool result is reduced once, before its first trip upstream."""

from trimtab.policies.cache import HEAD
from trimtab.policies.conversation import Conversation, Kind
from trimtab.policies.decision import Cause, Edit
from trimtab.policies.markers import ref_of
from trimtab.policies.reduction import reduce_output
from trimtab.policies.reduction.purpose import ToolOutput
from trimtab.policies.rewrite.history import History
from trimtab.policies.steps import call_of
from trimtab.policies.worksheet import Inputs, Rewrite, Worksheet


def reduce_new_results(sheet: Worksheet) -> None:
    """The first omission needs the recall tool, which changes the prefix, so it has to be worth that."""
    conversation, decision, inputs, hit = sheet.conversation, sheet.decision, sheet.inputs, sheet.hit
    items = conversation.items
    new = range(max(sheet.previous.length if sheet.previous else 0, sheet.bound_end), conversation.length)
    results = [at for at in new if items[at].kind is Kind.RESULT and not items[at].pinned]
    may_omit = sheet.may_omit and not conversation.compacting and (decision.recall or not sheet.bound_end)
    edits = {at: edit for at in results if (edit := _reduce(conversation, at, inputs, may_omit))}
    omitting = [at for at, edit in edits.items() if edit.omits]
    if omitting and not decision.recall:
        saving = sum(items[at].tokens - edits[at].tokens for at in omitting)
        price = hit.price(History(items, decision).totals, HEAD, 0)
        if saving * hit.rules.write >= price:
            decision.recall = True
            sheet.rewrite = Rewrite("oversized result", HEAD, saving, price=price) if hit.end else None
        else:
            for at in omitting:
                del edits[at]
            edits |= {at: edit for at in omitting if (edit := _reduce(conversation, at, inputs, False))}
    decision.edits |= edits


def _reduce(conversation: Conversation, at: int, inputs: Inputs, may_omit: bool) -> Edit | None:
    items = conversation.items
    call = call_of(items, at)
    if call is None and not items[at].call_id:
        return None  # it looks like a tool's output, but nothing asked for it
    output = ToolOutput(items[at].text, call.name if call else "", call.text if call else "")
    # An omission takes the result's images with it, and these are new.
    ref = ref_of(items, at, at + 1) if may_omit and not items[at].images else None
    reduced = reduce_output(output, inputs.mode.reduction, inputs.count, ref)
    if reduced is None or not reduced.text.strip():
        return None
    tokens = max(items[at].tokens - sum(reduced.saved.values()), 1)
    return Edit(Cause.REDUCTION, reduced.text, tokens, reduced.omits, tuple(reduced.saved.items()))
