"""Shrinking a prompt that would not fit, whatever the price. What the model can best do without goes first."""

from collections.abc import Callable
from functools import partial

from trimtab.policies.authors import is_persons, is_users_answer
from trimtab.policies.conversation import FRAMING_TOKENS, Conversation, Kind
from trimtab.policies.decision import Cause, Decision, Edit
from trimtab.policies.markers import marker, ref_of
from trimtab.policies.recall.tool import TOOL_TOKENS
from trimtab.policies.reduction.draft import fair_share
from trimtab.policies.rereads import first_reads
from trimtab.policies.rewrite.bearings import bearings
from trimtab.policies.rewrite.history import History
from trimtab.policies.rewrite.options import KeepOptions
from trimtab.policies.rewrite.records import drop_oldest, evict, fold_steps
from trimtab.policies.rewrite.review import settle
from trimtab.policies.rewrite.rewriter import omit, rewrite, survey
from trimtab.policies.rewrite.selection import NOTE_TOKENS, SMALLEST_TOKENS
from trimtab.policies.rewrite.tasks import RECORD_TOKENS
from trimtab.policies.steps import Step, split_turns
from trimtab.policies.worksheet import OVERFLOW, Inputs, Rewrite, Worksheet

WINDOW_SHARE = 0.9  # counts are the gateway's own, and a provider's may be higher
SHRINK_TO = 0.7  # of the limit, so that the next steps fit without another rewrite
RESERVE_SHARE, MOST_RESERVE = 0.05, 2_000  # for what a recall brings back
SMALLEST_CUT_TOKENS = 400
LONG_PASTE_TOKENS = 2_000
LONG_LINE = 200  # characters

# From the history, what must stay and the tokens to lose, to the position of the first change.
Measure = Callable[[History, Inputs, set[int], int], int | None]


def fit_window(sheet: Worksheet) -> None:
    conversation, decision, inputs = sheet.conversation, sheet.decision, sheet.inputs
    limit = size_limit(inputs)
    if limit is None or not inputs.mode.eviction.on_overflow or not _may_exceed(conversation, decision, limit):
        return
    items = conversation.items[: conversation.length]
    fixed = conversation.tokens - sum(conversation.sizes[: len(items)]) + TOOL_TOKENS
    most, room = _less_reserve(limit) - fixed, max(int(SHRINK_TO * limit) - fixed, 0)
    history = History(items, decision)
    # A summary is made without recalls, and from the prompt that is cached.
    if (before := history.totals[-1]) <= (limit - fixed if conversation.compacting else most):
        return
    kept, starts = bearings(history), []
    # The harsher measures are not for gaining room, only for a prompt that would otherwise be cut on every step.
    for measure, bound in (*((one, room) for one in _MILD), *((one, (room + most) // 2) for one in _HARSH)):
        if (
            history.totals[-1] > bound
            and (start := measure(history, inputs, kept, history.totals[-1] - room)) is not None
        ):
            starts.append(settle(sheet, history, start, start))
            history = History(items, decision)
    if starts:
        decision.revisit = ()
        start = min([*starts, *([sheet.rewrite.start] if sheet.rewrite else [])])
        sheet.rewrite = Rewrite(OVERFLOW, start, before - history.totals[-1])


def size_limit(inputs: Inputs) -> int | None:
    window = inputs.rules.window and int(WINDOW_SHARE * inputs.rules.window)
    return min(filter(None, (window, inputs.mode.max_context, inputs.limit)), default=None)


def may_evict(conversation: Conversation, previous: Decision | None, inputs: Inputs) -> bool:
    """Whether deciding could need the verdicts on turns, which cost a read of the store."""
    limit = size_limit(inputs)
    tight = limit is not None and _may_exceed(conversation, previous or Decision(), limit)
    return not inputs.replay_only and (inputs.mode.eviction.enabled or tight)


def _less_reserve(limit: int) -> int:
    return limit - min(int(RESERVE_SHARE * limit), MOST_RESERVE)


def _may_exceed(conversation: Conversation, decision: Decision, limit: int) -> bool:
    added = sum(addition.tokens for additions in decision.additions.values() for addition in additions)
    return conversation.tokens + added + TOOL_TOKENS > _less_reserve(limit)


def _rewrite_keeping(history: History, inputs: Inputs, kept: set[int], tokens: int, evicts: bool) -> int | None:
    steps = inputs.mode.keep.steps if tokens else 1
    keep = KeepOptions(enabled=True, steps=steps, tokens=tokens, working_tokens=tokens)
    eviction = inputs.mode.eviction.model_copy(update={"enabled": evicts, "only_finished": False})
    mode = inputs.mode.model_copy(update={"keep": keep, "eviction": eviction})
    return rewrite(history, inputs, survey(history, mode, inputs, kept), 0)


def _omit_old(history: History, inputs: Inputs, kept: set[int], excess: int, evicts: bool = False) -> int | None:
    tokens = min(inputs.mode.keep.tokens, (history.totals[-1] - excess) // 4)
    return _rewrite_keeping(history, inputs, kept, max(tokens, 1), evicts)


def _fold_old(history: History, inputs: Inputs, kept: set[int], excess: int) -> int | None:
    """Runs of steps of which only notes are left, as one long prompt piles them up."""
    evicted = {at for fold in history.decision.folds if fold.evicted for at in range(fold.first, fold.end)}
    runs: list[list[Step]] = []
    for step in history.steps[: -inputs.mode.keep.steps]:
        spent = all(
            history.has_left(at) or history.own_size(at) <= SMALLEST_TOKENS for at in range(step.results, step.end)
        )
        free = (
            history.folded[step.first] or kept.isdisjoint(range(step.first, step.end))
        ) and step.first not in evicted
        if step.uses_tools and step.whole and spent and free:
            if not runs or runs[-1][-1].end != step.first:
                runs.append([])
            runs[-1].append(step)
    least = 2 * inputs.mode.eviction.record_tokens
    worthwhile = [
        run for run in runs if not history.folded[run[0].first] and history.size(run[0].end, run[-1].end) > least
    ]
    for run in worthwhile:
        fold_steps(history, run, inputs)
    return worthwhile[0][0].end - 1 if worthwhile else None


def _omit_all_but_newest(history: History, inputs: Inputs, kept: set[int], excess: int) -> int | None:
    return _rewrite_keeping(history, inputs, kept, 0, evicts=False)


def _shorten_newest(history: History, inputs: Inputs, kept: set[int], excess: int) -> int | None:
    """The newest call's arguments, and its results down to a fair share of the room each."""
    items, changed = history.items, []
    newest = [action for action in history.latest_actions(1) if action.step.whole]
    for action in newest:
        call, size = items[action.call], history.own_size(action.call)
        if excess > 0 and call.kind is Kind.CALL and size > SMALLEST_CUT_TOKENS and not history.has_left(action.call):
            omit(history, action.call, None, inputs)
            excess -= size - history.own_size(action.call)
            changed.append(action.call)
    results = [action.result for action in newest if not is_users_answer(items[action.call], items[action.result])]
    return min([*changed, *_cut(history, inputs, results, excess, NOTE_TOKENS)], default=None)


def _shorten_large_newest(history: History, inputs: Inputs, kept: set[int], excess: int) -> int | None:
    """Where the newest step is most of the prompt, nothing older has to suffer for it."""
    large = history.steps and history.size(history.steps[-1].first, len(history.items)) > history.totals[-1] // 2
    return _shorten_newest(history, inputs, kept, excess) if large else None


def _shorten_briefs(history: History, inputs: Inputs, kept: set[int], excess: int) -> int | None:
    items = history.items
    briefs = (action for action in history.actions if action.result in kept and not history.has_left(action.result))
    results = [action.result for action in briefs if not is_users_answer(items[action.call], items[action.result])]
    return min(_cut(history, inputs, results, excess, NOTE_TOKENS), default=None)


def _shorten_pastes(history: History, inputs: Inputs, kept: set[int], excess: int) -> int | None:
    earlier = range(history.open_turn)
    pastes = [at for at in earlier if is_persons(history.items[at]) and history.own_size(at) > LONG_PASTE_TOKENS]
    return min(_cut(history, inputs, pastes, excess, LONG_PASTE_TOKENS // 2), default=None)


def _omit_pictures(history: History, inputs: Inputs, kept: set[int], excess: int) -> int | None:
    """Those in earlier messages of the user's, where a caption may hide a screenshot. The opening's go last."""
    items, opening, changed = history.items, history.steps[0].first if history.steps else 0, []
    for at in (*range(opening, history.open_turn), *range(min(opening, history.open_turn))):
        if excess > 0 and items[at].kind is Kind.USER and items[at].images and at not in history.decision.edits:
            omit(history, at, None, inputs)
            excess -= items[at].tokens - history.own_size(at)
            changed.append(at)
    return min(changed, default=None)


def _evict_any(history: History, inputs: Inputs, kept: set[int], excess: int) -> int | None:
    """The model's part of even the latest turns goes before any of the user's words, and long records shrink."""
    items, most, starts = history.items, inputs.mode.eviction.record_tokens, []
    for turn in split_turns(items, range(history.open_turn)):
        span, reply = range(turn.first, turn.end), range(turn.reply, turn.end)
        saving = sum(history.size(at, at + 1) for at in reply if at not in kept) - most - RECORD_TOKENS
        with_words = not any(history.folded[at] and history.has_left(at) for at in range(turn.first, turn.reply))
        if excess > 0 and saving > SMALLEST_TOKENS and with_words and history.is_rewritable(span):
            evict(history, span, kept, inputs, most)
            excess -= saving
            starts.append(turn.first)
    return min(starts, default=None)


def _drop_oldest(history: History, inputs: Inputs, kept: set[int], excess: int) -> int | None:
    wanted = excess + inputs.mode.eviction.record_tokens + 2 * NOTE_TOKENS
    ends = history.turn_starts[1:]
    end = next((end for end in ends if history.size(0, end) >= wanted), ends[-1] if ends else 0)
    # Words are not given up for nothing, as when the newest message alone is too long.
    if not end or history.size(0, end) < min(wanted, history.totals[-1] // 4):
        return None
    drop_oldest(history, end, inputs)
    return 0


def _cut(history: History, inputs: Inputs, places: list[int], excess: int, least: int) -> list[int]:
    """Take the middle out of the largest of these items until `excess` tokens are gone. Gives those changed."""
    if excess <= 0:
        return []
    items, sizes = history.items, {at: history.own_size(at) for at in places}
    for at, edit in history.decision.edits.items():
        # A pointer into what is cut gives way to the text again, so that text needs its share of the room.
        if at in sizes and any(source in sizes for source in edit.sources):
            excess, sizes[at] = excess + items[at].tokens - sizes[at], items[at].tokens
    share = max(fair_share(sizes.values(), max(sum(sizes.values()) - excess, 0)), least)
    changed = [at for at in places if sizes[at] > share + NOTE_TOKENS and not items[at].pinned]
    firsts = first_reads(items, range(len(items))) if changed else {}
    for at in changed:
        # The answer to a second read may have been given the text of the first.
        shown = firsts.get(at, at) if at in history.decision.edits else at
        text = items[shown].text
        half = min(len(text) * max(share - 2 * NOTE_TOKENS, 0) // items[shown].tokens, len(text)) // 2
        start, end = _whole_lines(text, half)
        lines = f"lines {text.count(chr(10), 0, start) + 1}-{text.count(chr(10), 0, end) + 1}"
        what = " and ".join([lines] * (start < end) + ["an image"] * bool(items[at].images))
        notice = marker(f"{what}, to fit the context window,", ref_of(items, shown, shown + 1))
        short = "\n".join(filter(None, (text[:start].removesuffix("\n"), notice, text[end:].removeprefix("\n"))))
        history.decision.edits[at] = Edit(Cause.OVERFLOW, short, inputs.count(short) + FRAMING_TOKENS, omits=True)
    return changed


def _whole_lines(text: str, half: int) -> tuple[int, int]:
    """What lies between about `half` characters at each end. Only a very long line is cut through."""
    start, end = half, len(text) - half
    before, after = text.rfind("\n", 0, start) + 1, f"{text}\n".find("\n", end)
    return before if start - before < LONG_LINE else start, after if after - end < LONG_LINE else end


_MILD: tuple[Measure, ...] = (_omit_old, partial(_omit_old, evicts=True), _fold_old, _omit_all_but_newest)
_HARSH: tuple[Measure, ...] = (
    _shorten_large_newest,
    _evict_any,
    _omit_pictures,
    _shorten_pastes,
    _shorten_briefs,
    _drop_oldest,
    _shorten_newest,
)
