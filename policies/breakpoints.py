"""Where the gateway sets cache breakpoints, within the few that a request may have."""

from collections.abc import Sequence

from trimtab.policies.conversation import Conversation, Item, Kind
from trimtab.policies.decision import Decision
from trimtab.policies.inputs import BREAKPOINTS, Inputs
from trimtab.policies.rewrite.history import History
from trimtab.policies.stabilizer import Stable

MOST_BREAKPOINTS = 4


def place_marks(
    conversation: Conversation,
    decision: Decision,
    stable: Stable,
    situation: Inputs,
    read_until: int | None,
    repeats: bool,
) -> tuple[frozenset[int], frozenset[int]]:
    """The system items and the history items to mark. `read_until` is given at a rewrite; a retry `repeats`.

    A provider reads only what an earlier request wrote at a breakpoint. So one is held, on every request, in front
    of the place where the next rewrite will begin, and the rewrite itself keeps it once more to read it.
    """
    options, rules = situation.mode.stabilizer, situation.rules
    wanted = options.enabled and options.breakpoints and rules.marks and BREAKPOINTS not in situation.refused
    if not wanted or conversation.tokens < rules.minimum or conversation.continues or decision.is_paused:
        decision.marks = ()
        return frozenset(), frozenset()
    items = conversation.items
    room = MOST_BREAKPOINTS - conversation.client_marks - conversation.marks_last
    last = _last_mark(conversation, decision, stable)[: max(room, 0)]
    system = _system_mark(conversation, stable)[: max(room - len(last), 0)]
    room = max(room - len(last) - len(system), 0)

    read = [read_until - 1] if read_until is not None and read_until - 1 in decision.marks else []
    ahead = [at for change in _next_changes(items, decision) if (at := _markable(items, decision, change)) is not None]
    decision.marks = tuple(dict.fromkeys(decision.marks if repeats else [*read, *ahead]))[:room]
    return frozenset(system), frozenset(at for at in (*last, *decision.marks) if not items[at].marked)


def _last_mark(conversation: Conversation, decision: Decision, stable: Stable) -> list[int]:
    # A write costs extra, so a lone question without tools, which is seldom continued, gets none.
    continues = bool(conversation.tools.text) or conversation.reply_end > 0
    if conversation.marks_last:
        needed = stable.closing is not None or len(conversation.items) in conversation.transients
    else:
        needed = continues and not conversation.client_marks
    last = _markable(conversation.items, decision, conversation.length) if needed else None
    return [] if last is None or conversation.items[last].marked else [last]


def _system_mark(conversation: Conversation, stable: Stable) -> list[int]:
    if not conversation.system or not conversation.system[-1].text or conversation.system[-1].marked:
        return []
    unmarked = not conversation.client_marks and not conversation.marks_last
    return [len(conversation.system) - 1] if unmarked or stable.behind else []


def _next_changes(items: list[Item], decision: Decision) -> list[int]:
    """Where later rewrites are likely to begin: at the oldest tool step still in the prompt, or at the index."""
    if not decision.folds:
        return []
    steps = History(items, decision).live_steps
    oldest = next((step.first for _, step in reversed(steps) if step.uses_tools and step.whole), len(items))
    index = len(items) if decision.index_at is None else decision.index_at
    return [min(oldest, index), index]


def _markable(items: Sequence[Item], decision: Decision, position: int) -> int | None:
    """The last item before `position` that is sent and that takes a breakpoint in every format."""
    for at in reversed(range(min(position, decision.length))):
        edit = decision.edits.get(at)
        if items[at].kind in (Kind.USER, Kind.RESULT) and (edit.text if edit else items[at].text):
            return at
    return None
