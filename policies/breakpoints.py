"""Where the gateway sets cache breakpoints, within the few that a request may have."""

from collections.abc import Sequence

from trimtab.policies.conversation import BY_MODEL, Conversation, Item, Kind
from trimtab.policies.decision import Decision
from trimtab.policies.provider import Feature
from trimtab.policies.stabilizer import StableHead
from trimtab.policies.worksheet import Worksheet

MOST_BREAKPOINTS = 4


def place_breakpoints(sheet: Worksheet) -> tuple[frozenset[int], frozenset[int]]:
    """The system items and the history items that get one.

    A provider reads only what an earlier request wrote at a breakpoint. So one is held, on every request, in front
    of the place where the next rewrite will begin, and the rewrite itself keeps it once more to read it.
    """
    conversation, decision, inputs = sheet.conversation, sheet.decision, sheet.inputs
    options, rules = inputs.mode.stabilizer, inputs.rules
    taken = rules.breakpoint_field and Feature.BREAKPOINTS not in inputs.refused
    wanted = options.enabled and options.breakpoints and taken
    if not wanted or conversation.tokens < rules.minimum or conversation.continues or decision.is_paused:
        decision.breakpoints = ()
        return frozenset(), frozenset()
    items = conversation.items
    room = MOST_BREAKPOINTS - conversation.client_breakpoints - conversation.automatic_breakpoint
    last = _at_end(conversation, decision, sheet.head)[: max(room, 0)]
    system = _in_system(conversation, sheet.head)[: max(room - len(last), 0)]
    room = max(room - len(last) - len(system), 0)

    retry = sheet.previous is not None and sheet.previous.length == decision.length and not sheet.rewrite
    read = [at for at in decision.breakpoints if sheet.rewrite and at == sheet.kept_until - 1]
    ahead = [at for change in _next_changes(sheet) if (at := _place_before(items, decision, change)) is not None]
    decision.breakpoints = tuple(dict.fromkeys(decision.breakpoints if retry else [*read, *ahead]))[:room]
    return frozenset(system), frozenset(at for at in (*last, *decision.breakpoints) if not items[at].has_breakpoint)


def _at_end(conversation: Conversation, decision: Decision, head: StableHead) -> list[int]:
    # A write costs extra, so a lone question without tools, which is seldom continued, gets none.
    continues = bool(conversation.tools.text) or conversation.reply_end > 0
    if conversation.automatic_breakpoint:
        needed = head.closing is not None or len(conversation.items) in conversation.transients
    else:
        needed = continues and not conversation.client_breakpoints
    last = _place_before(conversation.items, decision, conversation.length) if needed else None
    return [] if last is None or conversation.items[last].has_breakpoint else [last]


def _in_system(conversation: Conversation, head: StableHead) -> list[int]:
    if not conversation.system or not conversation.system[-1].text or conversation.system[-1].has_breakpoint:
        return []
    has_none = not conversation.client_breakpoints and not conversation.automatic_breakpoint
    return [len(conversation.system) - 1] if has_none or head.behind else []


def _next_changes(sheet: Worksheet) -> Sequence[int]:
    """Where later rewrites are likely to begin. The first does so behind the opening messages, if those are long."""
    conversation, decision = sheet.conversation, sheet.decision
    if decision.revisit or not (decision.recall and sheet.inputs.mode.keep.enabled):
        return decision.revisit
    opening = next((at for at, item in enumerate(conversation.items) if item.kind in BY_MODEL), 0)
    return [opening] if sum(conversation.sizes[:opening]) >= sheet.inputs.rules.minimum else []


def _place_before(items: Sequence[Item], decision: Decision, position: int) -> int | None:
    """The last item before `position` that is sent and that takes a breakpoint in every format."""
    for at in reversed(range(min(position, decision.length))):
        edit = decision.edits.get(at)
        if items[at].kind in (Kind.USER, Kind.RESULT) and (edit.text if edit else items[at].text):
            return at
    return None
