"""When history is rewritten: because it pays, because it is free, or because the prompt would not fit."""

from trimtab.policies.conversation import Conversation, Kind
from trimtab.policies.decision import Decision
from trimtab.policies.lifecycle.registry import Task
from trimtab.policies.planner.breaks import latest_break
from trimtab.policies.planner.history import History
from trimtab.policies.planner.index import index_growth
from trimtab.policies.planner.overflow import cut_results, harsher_modes
from trimtab.policies.planner.pricing import HEAD, Cache, best_offer
from trimtab.policies.planner.rewrite import Writer, drop_thinking, survey
from trimtab.policies.recall.tool import TOOL_TOKENS
from trimtab.policies.situation import Rewrite, Situation

# Rent grows slowly, so looking on every request would cost delay and gain nothing.
REVIEW_ITEMS, REVIEW_TOKENS = 7, 4_000
WINDOW_SHARE = 0.9  # counts are the gateway's own, and a provider's may be higher
SHRINK_TO = 0.7  # of the limit, so that the next steps fit without another rewrite


def review(
    conversation: Conversation,
    decision: Decision,
    previous: Decision | None,
    cache: Cache,
    situation: Situation,
    miss: str,
) -> tuple[Rewrite | None, list[Task]]:
    mode, items = situation.mode, conversation.items[: conversation.length]
    enabled = mode.keep.enabled or mode.eviction.enabled
    if not enabled or conversation.compacting or not (miss or _is_due(conversation, decision, previous)):
        return None, []
    if thinking_in_progress(conversation, decision):
        return None, []
    decision.reviewed = decision.length
    history = History(items, decision)
    if (
        len(history.steps) <= mode.keep.steps
        or history.size(0, history.steps[-mode.keep.steps].first) < mode.keep.least_saving
    ):
        return None, []
    decision.work_start = latest_break(history)
    found = survey(history, mode, situation.estimator)
    declared = previous is not None and previous.recall
    latest_change = HEAD if not declared else len(items) if decision.index_at is None else decision.index_at
    index = index_growth(history, found.removals, mode.keep)
    offer = best_offer(history, found.removals, cache, mode.keep, latest_change, index + TOOL_TOKENS * (not declared))
    if offer is None:
        return None, found.tasks
    # All behind the last readable boundary is paid for again anyway, so everything removable there goes.
    start = cache.kept_until(min(offer.start, latest_change, cache.end))
    writer = Writer(mode, situation.estimator, situation.count, situation.compressed)
    start = _settle(conversation, decision, writer.rewrite(history, decision, found, max(start, 0)), declared)
    saving = history.totals[-1] - sum(decision.sizes(items))
    reason = "rent reached price" if previous and not miss else f"free: {miss or 'a history not seen before'}"
    return Rewrite(reason, start, saving, offer.rent, offer.price), found.tasks


def fit_window(conversation: Conversation, decision: Decision, situation: Situation) -> Rewrite | None:
    limit = size_limit(situation)
    if limit is None or not situation.mode.eviction.on_overflow or not _may_exceed(conversation, decision, limit):
        return None
    items = conversation.items[: conversation.length]
    fixed = conversation.tokens - sum(conversation.sizes[: len(items)]) + TOOL_TOKENS
    before = size = sum(decision.sizes(items))
    if fixed + size <= limit:
        return None
    room = max(int(SHRINK_TO * limit) - fixed, 0)
    frozen = thinking_in_progress(conversation, decision)
    changes = []
    for mode in () if frozen else harsher_modes(situation.mode, room):
        history = History(items, decision)
        if size > room and (found := survey(history, mode, situation.estimator)).removals:
            writer = Writer(mode, situation.estimator, situation.count, situation.compressed)
            changes.append(writer.rewrite(history, decision, found, 0))
            size = sum(decision.sizes(items))
    if fixed + size > limit and (decision.recall or not frozen):
        span = range(conversation.reply_end if frozen else 0, len(items))
        if (cut := cut_results(items, decision, span, size - room, situation.count)) is not None:
            changes.append(cut)
    if not changes:
        return None
    start = _settle(conversation, decision, min(changes), decision.recall)
    return Rewrite("overflow", start, before - sum(decision.sizes(items)))


def size_limit(situation: Situation) -> int | None:
    window = situation.rules.window and int(WINDOW_SHARE * situation.rules.window)
    return min(filter(None, (window, situation.mode.max_context, situation.limit)), default=None)


def _may_exceed(conversation: Conversation, decision: Decision, limit: int) -> bool:
    added = sum(addition.tokens for additions in decision.additions.values() for addition in additions)
    return conversation.tokens + added + TOOL_TOKENS > limit


def _is_due(conversation: Conversation, decision: Decision, previous: Decision | None) -> bool:
    if previous is None:
        return True
    if previous.length == conversation.length:
        return False  # a retry
    since = conversation.items[decision.reviewed : conversation.length]
    rare_chance = conversation.new_turn and conversation.signed_end > 0
    return rare_chance or len(since) >= REVIEW_ITEMS or sum(item.tokens for item in since) >= REVIEW_TOKENS


def thinking_in_progress(conversation: Conversation, decision: Decision) -> bool:
    """A rewrite drops signed thinking, and the thinking of the turn in progress has to stay."""
    if conversation.new_turn:
        return False
    items = conversation.items
    asked = (at for at in reversed(range(len(items))) if items[at].kind is Kind.USER and _opens_turn(conversation, at))
    turn = next(asked, 0)
    hidden = any(added.signed for at, additions in decision.additions.items() if at >= turn for added in additions)
    return hidden or conversation.signed_end > turn


def _opens_turn(conversation: Conversation, at: int) -> bool:
    """User text that comes with tool results does not end the model's turn."""
    earlier = (conversation.items[before].kind for before in reversed(range(at)))
    return next((kind for kind in earlier if kind not in (Kind.USER, Kind.SYSTEM)), None) is not Kind.RESULT


def _settle(conversation: Conversation, decision: Decision, start: int, declared: bool) -> int:
    start = start if declared else HEAD
    decision.recall = True
    drop_thinking(conversation.items[: conversation.length], decision, start)
    return start
