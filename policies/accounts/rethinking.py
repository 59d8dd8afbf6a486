"""The output with which a model makes up for thinking that a rewrite took from its turn in progress."""

from trimtab.policies.authors import turn_starts
from trimtab.policies.conversation import Conversation, Kind
from trimtab.policies.decision import Cause, Decision
from trimtab.policies.thinking import RETHINKING_TOKENS


def thought_end(decision: Decision) -> int:
    """The index after the last thinking that was given up."""
    return max((at + 1 for at, edit in decision.edits.items() if edit.cause is Cause.THINKING), default=0)


def lost_thinking(conversation: Conversation, decision: Decision, earlier_end: int) -> int:
    """If this request is the first without the latest thinking. `earlier_end` is the last one's `thought_end`."""
    latest = decision.edits.get(conversation.reasoning_end - 1)
    if latest is None or latest.cause is not Cause.THINKING or conversation.new_turn:
        return 0
    first = max(max(turn_starts(conversation.items), default=0), earlier_end)
    return sum(item.tokens for item in conversation.items[first:] if item.kind is Kind.REASONING)


def rethinking(lost: int, scale: float) -> float:
    """In the provider's tokens, of which there are `scale` for each of the gateway's."""
    return min(lost * scale, RETHINKING_TOKENS)
