"""Taking up a rewrite that was worked out too late for its own request."""

from trimtab.policies.decision import Cause, Decision
from trimtab.policies.new_results import mend_pointers, put_back_first_reads
from trimtab.policies.rewrite.history import History
from trimtab.policies.rewrite.review import settle
from trimtab.policies.thinking import price_of_losing_thinking
from trimtab.policies.worksheet import OVERFLOW, LateRewrite, Rewrite, Worksheet


def take_up_late_rewrite(sheet: Worksheet) -> None:
    conversation, decision, late = sheet.conversation, sheet.decision, sheet.inputs.late
    if late is None or not _still_applies(late, decision):
        return
    items, made = conversation.items[: conversation.length], late.decision
    before = History(items, decision)
    size = before.totals[-1]
    # The results that were new then have since gone up as they were.
    start = min(late.rewrite.start, late.base.length)
    if (price := _price_if_it_pays(sheet, before, late.rewrite, start)) is None:
        return
    since = {at: edit for at, edit in decision.edits.items() if at >= made.length or edit.cause is Cause.THINKING}
    decision.edits = since | made.edits
    # What the reply to that request recalled stands behind the request's last item.
    last = made.length - 1
    decision.additions = {
        **{at: added for at, added in made.additions.items() if at < last},
        **{at: added for at, added in decision.additions.items() if at >= last},
    }
    decision.folds, decision.revisit, decision.regrets = made.folds, made.revisit, made.regrets
    decision.reviewed, decision.spaces, decision.remembered = made.reviewed, made.spaces, made.remembered
    # The results that have come since were reduced behind a history that still had everything.
    later = range(made.length, conversation.length)
    mend_pointers(conversation, decision, sheet.inputs, later)
    put_back_first_reads(items, decision, sheet.inputs, later)
    start = settle(sheet, History(items, decision), start, max(start, 0))
    sheet.rewrite = Rewrite(late.rewrite.reason, start, size - sum(decision.sizes(items)), late.rewrite.rent, price)
    sheet.took_up_late = True


def _still_applies(late: LateRewrite, decision: Decision) -> bool:
    """No rewrite has come between, and taking this one up will count as one."""
    old, end = late.base.length, late.decision.length

    def rewritten(one: Decision) -> object:
        return one.folds, {at: edit for at, edit in one.edits.items() if at < (end if edit.omits else old)}

    return rewritten(decision) == rewritten(late.base) != rewritten(late.decision)


def _price_if_it_pays(sheet: Worksheet, history: History, rewrite: Rewrite, start: int) -> float | None:
    """One that was free is no longer so, since the provider has now cached the longer prompt."""
    if rewrite.reason == OVERFLOW:
        return 0.0
    thinking = price_of_losing_thinking(sheet.conversation, history, sheet.inputs)
    if thinking is None or not sheet.may_choose_to_omit:
        return None
    if not rewrite.is_free:
        return rewrite.price
    price = sheet.hit.price(history.totals, start, rewrite.saving) + thinking
    return price if rewrite.rent >= sheet.inputs.mode.keep.patience * price else None
