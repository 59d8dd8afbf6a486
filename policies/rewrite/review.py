"""When history is rewritten: because it pays, or because it is free."""

import math

from msgspec.structs import replace

from trimtab.policies.cache import HEAD
from trimtab.policies.compaction import room_before_compaction
from trimtab.policies.new_results import mend_pointers
from trimtab.policies.rewrite.bearings import bearings
from trimtab.policies.rewrite.history import History, Removal
from trimtab.policies.rewrite.options import KeepOptions
from trimtab.policies.rewrite.pricing import Costs, best_offer
from trimtab.policies.rewrite.regret import caution, cost_of_regret, find_regrets, wanted_again
from trimtab.policies.rewrite.rewriter import Survey, rewrite, survey
from trimtab.policies.thinking import price_of_losing_thinking, shed_thinking, spent_thinking
from trimtab.policies.worksheet import FREE, Rewrite, Worksheet

# Rent grows slowly, so looking on every request would cost delay and gain nothing.
REVIEW_ITEMS, REVIEW_TOKENS = 7, 4_000
# In the middle of a task the model is using what would go, so a rewrite waits longer for the task's end.
MID_TURN_PATIENCE = 1.5
# A history is far from a rewrite if none would pay with so much less patience, and so much less kept.
MARGIN = 0.25


def rewrite_if_it_pays(sheet: Worksheet) -> None:
    conversation, decision, inputs, hit = sheet.conversation, sheet.decision, sheet.inputs, sheet.hit
    if not _is_reviewed(sheet) or not (hit.miss or _is_due(sheet)):
        return
    history = History(conversation.items[: conversation.length], decision)
    if (thinking := price_of_losing_thinking(conversation, history, inputs)) is None:
        sheet.held_by_thinking = True
        return
    decision.regrets += tuple(find_regrets(history, decision.reviewed)) if decision.omits else ()
    decision.reviewed = decision.length
    if inputs.calm and _is_small_step(sheet):
        return
    found, removals, costs = _appraise(sheet, history, thinking)
    sheet.tasks = found.tasks
    options = _with_patience(sheet, 1 if conversation.new_turn else MID_TURN_PATIENCE)
    offer = best_offer(history, removals, hit, options, costs)
    if offer is None:
        sheet.held_by_thinking = bool(
            thinking and best_offer(history, removals, hit, options, replace(costs, thinking=0))
        )
        return
    # All behind the last readable boundary is paid for again anyway, so everything removable there goes.
    paid_from = max(hit.kept_until(min(offer.start, hit.end) if sheet.had_recall else HEAD), 0)
    if (start := rewrite(history, inputs, found, paid_from)) is None:
        return
    start = settle(sheet, history, start, paid_from)
    decision.revisit = (found.window_start, *sorted(found.working)[:1])
    saving = history.totals[-1] - sum(decision.sizes(history.items))
    free = hit.miss or ("" if sheet.previous else "a history not seen before")
    sheet.rewrite = Rewrite(FREE + free if free else "rent reached price", start, saving, offer.rent, offer.price)


def is_far_from_rewrite(sheet: Worksheet) -> bool:
    """Then a small step further needs no look of its own."""
    if not _is_reviewed(sheet):
        return False
    history = History(sheet.conversation.items[: sheet.conversation.length], sheet.decision)
    _, removals, costs = _appraise(sheet, history, thinking=0, share=1 - MARGIN)
    return (
        best_offer(history, removals, sheet.hit, _with_patience(sheet, (1 - MARGIN) * MID_TURN_PATIENCE), costs) is None
    )


def settle(sheet: Worksheet, history: History, start: int, paid_from: int) -> int:
    """What every omission brings with it. Gives the position at which the prompt first differs."""
    start = start if sheet.had_recall else HEAD
    sheet.decision.recall = True
    mend_pointers(sheet.conversation, sheet.decision, sheet.inputs)
    return shed_thinking(sheet.conversation, history, sheet.inputs, start, paid_from)


def _appraise(
    sheet: Worksheet, history: History, thinking: float, share: float = 1
) -> tuple[Survey, list[Removal], Costs]:
    """What could go if `share` of the usual amount stays, and what its going would cost besides the cache."""
    inputs = sheet.inputs
    found = survey(history, inputs.mode, inputs, bearings(history) | wanted_again(history), share * caution(history))
    removals = [*found.removals, *spent_thinking(history, inputs, found.window_start)]
    regret = cost_of_regret(history, sheet.hit.rules, sheet.conversation.head_tokens + history.totals[-1])
    return found, removals, Costs(regret, thinking, not sheet.had_recall, _steps_left(sheet, history))


def _with_patience(sheet: Worksheet, factor: float) -> KeepOptions:
    options = sheet.inputs.mode.keep
    return options.model_copy(update={"patience": factor * options.patience})


def _steps_left(sheet: Worksheet, history: History) -> float:
    """Before the agent compacts, at the pace so far. The compaction request is one of them."""
    room = room_before_compaction(sheet.conversation, sheet.decision, sheet.inputs.rules)
    return math.inf if room is None else 1 + room * len(history.steps) / max(sum(sheet.conversation.sizes), 1)


def _is_reviewed(sheet: Worksheet) -> bool:
    mode = sheet.inputs.mode
    return (mode.keep.enabled or mode.eviction.enabled) and sheet.is_long


def _is_small_step(sheet: Worksheet) -> bool:
    """The prices are those of the previous request, and what is new lies within the margin."""
    conversation, previous, hit = sheet.conversation, sheet.previous, sheet.hit
    if previous is None or hit.end < previous.length or conversation.new_turn:
        return False
    return sum(conversation.sizes[previous.length :]) <= MARGIN * sheet.inputs.mode.keep.tokens


def _is_due(sheet: Worksheet) -> bool:
    conversation, previous = sheet.conversation, sheet.previous
    if previous is None:
        return True
    if previous.length == conversation.length:
        return False  # a retry
    since = conversation.items[sheet.decision.reviewed : conversation.length]
    return conversation.new_turn or len(since) >= REVIEW_ITEMS or sum(item.tokens for item in since) >= REVIEW_TOKENS
