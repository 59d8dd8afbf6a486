"""When history is rewritten: because it pays, because it is free, or because the prompt would not fit."""

from collections.abc import Iterator, Sequence

from trimtab.policies.cache import HEAD
from trimtab.policies.conversation import Conversation, CountTokens, Item, Kind
from trimtab.policies.decision import Cause, Decision, Edit
from trimtab.policies.markers import marker, ref_of
from trimtab.policies.mode import Mode
from trimtab.policies.recall.tool import TOOL_TOKENS
from trimtab.policies.rewrite.history import History
from trimtab.policies.rewrite.index import index_growth
from trimtab.policies.rewrite.pricing import best_offer
from trimtab.policies.rewrite.rewriter import Rewriter, survey
from trimtab.policies.rewrite.selection import latest_break
from trimtab.policies.thinking import drop_thinking
from trimtab.policies.worksheet import Inputs, Rewrite, Worksheet

SMALLEST_RESULT_TOKENS = 400

# Rent grows slowly, so looking on every request would cost delay and gain nothing.
REVIEW_ITEMS, REVIEW_TOKENS = 7, 4_000
WINDOW_SHARE = 0.9  # counts are the gateway's own, and a provider's may be higher
SHRINK_TO = 0.7  # of the limit, so that the next steps fit without another rewrite


def rewrite_if_it_pays(sheet: Worksheet) -> None:
    conversation, decision, inputs, hit = sheet.conversation, sheet.decision, sheet.inputs, sheet.hit
    mode, items = inputs.mode, conversation.items[: conversation.length]
    enabled = mode.keep.enabled or mode.eviction.enabled
    if not enabled or conversation.compacting or not (hit.miss or _is_due(conversation, decision, sheet.previous)):
        return
    if thinking_in_progress(conversation, decision):
        return
    decision.reviewed = decision.length
    history = History(items, decision)
    if (
        len(history.steps) <= mode.keep.steps
        or history.size(0, history.steps[-mode.keep.steps].first) < mode.keep.least_saving
    ):
        return
    decision.work_start = latest_break(history)
    found = survey(history, mode, inputs.verdicts)
    sheet.tasks, declared = found.tasks, sheet.had_recall
    latest_change = HEAD if not declared else len(items) if decision.index_at is None else decision.index_at
    index = index_growth(history, found.removals, mode.keep)
    offer = best_offer(history, found.removals, hit, mode.keep, latest_change, index + TOOL_TOKENS * (not declared))
    if offer is None:
        return
    # All behind the last readable boundary is paid for again anyway, so everything removable there goes.
    start = hit.kept_until(min(offer.start, latest_change, hit.end))
    writer = Rewriter(mode, inputs.verdicts, inputs.count, inputs.compressed)
    start = _settle(conversation, decision, writer.rewrite(history, decision, found, max(start, 0)), declared)
    saving = history.totals[-1] - sum(decision.sizes(items))
    free = hit.miss or ("" if sheet.previous else "a history not seen before")
    sheet.rewrite = Rewrite(f"free: {free}" if free else "rent reached price", start, saving, offer.rent, offer.price)


def fit_window(sheet: Worksheet) -> None:
    conversation, decision, inputs = sheet.conversation, sheet.decision, sheet.inputs
    limit = size_limit(inputs)
    if limit is None or not inputs.mode.eviction.on_overflow or not _may_exceed(conversation, decision, limit):
        return
    items = conversation.items[: conversation.length]
    fixed = conversation.tokens - sum(conversation.sizes[: len(items)]) + TOOL_TOKENS
    before = size = sum(decision.sizes(items))
    if fixed + size <= limit:
        return
    room = max(int(SHRINK_TO * limit) - fixed, 0)
    frozen = thinking_in_progress(conversation, decision)
    changes = []
    for mode in () if frozen else harsher_modes(inputs.mode, room):
        history = History(items, decision)
        if size > room and (found := survey(history, mode, inputs.verdicts)).removals:
            writer = Rewriter(mode, inputs.verdicts, inputs.count, inputs.compressed)
            changes.append(writer.rewrite(history, decision, found, 0))
            size = sum(decision.sizes(items))
    if fixed + size > limit and (decision.recall or not frozen):
        span = range(conversation.reply_end if frozen else 0, len(items))
        if (cut := cut_results(items, decision, span, size - room, inputs.count)) is not None:
            changes.append(cut)
    if not changes:
        return
    start = _settle(conversation, decision, min(changes), decision.recall)
    sheet.rewrite = Rewrite("overflow", start, before - sum(decision.sizes(items)))


def may_evict(conversation: Conversation, previous: Decision | None, inputs: Inputs) -> bool:
    """Whether deciding could need the verdicts on turns, which cost a read of the store."""
    limit = size_limit(inputs)
    tight = limit is not None and _may_exceed(conversation, previous or Decision(), limit)
    return not inputs.replay_only and (inputs.mode.eviction.enabled or tight)


def size_limit(inputs: Inputs) -> int | None:
    window = inputs.rules.window and int(WINDOW_SHARE * inputs.rules.window)
    return min(filter(None, (window, inputs.mode.max_context, inputs.limit)), default=None)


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


def harsher_modes(mode: Mode, room: int) -> Iterator[Mode]:
    """A fixed ladder, so that a prompt which cannot be made to fit costs only these few passes."""
    keep = mode.keep.model_copy(
        update={
            "enabled": True,
            "tokens": min(mode.keep.tokens, room // 4),
            "working_tokens": min(mode.keep.working_tokens, room // 4),
            "index_tokens": min(mode.keep.index_tokens, room // 16),
        }
    )
    yield mode.model_copy(update={"keep": keep})
    eviction = mode.eviction.model_copy(update={"enabled": True})
    yield mode.model_copy(update={"keep": keep, "eviction": eviction})
    keep = keep.model_copy(update={"steps": 1, "tokens": 0, "working_tokens": 0})
    yield mode.model_copy(update={"keep": keep, "eviction": eviction.model_copy(update={"only_finished": False})})


def cut_results(items: Sequence[Item], decision: Decision, span: range, excess: int, count: CountTokens) -> int | None:
    """Take the middle out of the largest results until `excess` tokens are gone. Gives the first one changed."""
    # Without what the gateway added behind them, and nothing for a result that has left.
    sizes = {at: decision.edits[at].tokens if at in decision.edits else items[at].tokens for at in span}
    results = [at for at in span if items[at].kind is Kind.RESULT and not items[at].pinned]
    changed = []
    for at in sorted(results, key=lambda at: -sizes[at]):
        is_note = at in decision.edits and decision.edits[at].cause is Cause.KEEP_LAST
        if excess <= 0 or sizes[at] <= 2 * SMALLEST_RESULT_TOKENS or is_note:
            continue
        text = items[at].text
        allowed = max(sizes[at] - excess, SMALLEST_RESULT_TOKENS)
        half = min(len(text) * allowed // items[at].tokens, len(text)) // 2
        lines = f"lines {text.count(chr(10), 0, half) + 1}-{text.count(chr(10), 0, len(text) - half) + 1}"
        notice = marker(f"{lines}, to fit the context window,", ref_of(items, at, at + 1))
        short = f"{text[:half]}\n{notice}\n{text[len(text) - half :]}"
        decision.edits[at] = Edit(Cause.OVERFLOW, short, count(short), omits=True)
        excess -= sizes[at] - allowed
        changed.append(at)
    return min(changed, default=None)
