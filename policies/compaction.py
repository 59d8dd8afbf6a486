"""What a client is told of its prompt's size, by which an agent decides to compact its own copy of the history.

It is told the size of what was sent, which postpones its compaction, until that has stopped being worth while. From
then on it is told the size of its copy, as it would be without the gateway.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

from trimtab.policies.conversation import Conversation
from trimtab.policies.decision import Cause, Decision
from trimtab.policies.provider import Rules

ASSUMED_WINDOW = 128_000
NEAR_SHARE = 0.75  # of the window. Agents that know the window compact later than this
FULL_SHARE = 0.9  # an agent that has not compacted by now takes the window for larger than it is
LARGEST_COPY = 400_000  # whatever the window: a request that falls back pays for all of the copy, uncached
LARGEST_REMAINDER = 80_000  # of the history, after a rewrite. A summary is so much shorter that it soon pays
OVERDUE = 20_000  # an agent that is this far past a threshold has another one
LARGEST_SCALE = 2  # no tokenizer differs more from the gateway's. The rest is something that was not counted

_REWRITES = (Cause.KEEP_LAST, Cause.EVICTION, Cause.OVERFLOW)


@dataclass(frozen=True)
class Habit:
    """When an agent compacts, with its default settings."""

    introduction: re.Pattern[str]  # in the opening of its system prompt
    largest_window: int  # what it assumes of a model that it does not know
    thresholds: Callable[[int], tuple[int, int]]  # for a window: at a user's message, and in the middle of a turn

    def thresholds_for(self, rules: Rules) -> tuple[int, int]:
        return self.thresholds(min(rules.window or self.largest_window, self.largest_window))


CLAUDE_CODE = Habit(
    re.compile(r"You are Claude Code|Claude Agent SDK"),
    1_000_000,
    lambda window: (min(window, 400_000) - 33_000, min(window - 33_000, 800_000)),
)
CODEX = Habit(re.compile(r"You are Codex|in the Codex CLI"), 272_000, lambda window: (window * 9 // 10,) * 2)
HABITS = (CLAUDE_CODE, CODEX)


def size_to_tell(conversation: Conversation, decision: Decision, rules: Rules, sent: int, reported: int) -> int:
    """For a prompt of `sent` tokens by the gateway's count, and of `reported` by the provider's."""
    if conversation.compacting or conversation.tokens <= sent:
        return reported
    # Thinking that the provider left out lowers its figure, and is still in the copy.
    scale = min(max(reported / max(sent, 1), 1), LARGEST_SCALE)
    copy = reported + round((conversation.tokens - sent) * scale)
    if copy < _turning_point(conversation, decision, rules, scale):
        return reported
    habit = _habit_of(conversation)
    if habit and rules.window and copy >= FULL_SHARE * rules.window:
        # Without the gateway, the provider's overflow error would make it compact.
        return max(copy, habit.largest_window)
    return copy


def room_before_compaction(
    conversation: Conversation, decision: Decision, rules: Rules, scale: float = 1.0
) -> int | None:
    """Roughly how many tokens the client's copy can grow before it compacts, if rewrites keep the prompt short.

    None for an unknown agent, or one that should have compacted already. `scale` is the provider's tokens for each of
    the gateway's, in which the result is.
    """
    if (habit := _habit_of(conversation)) is None:
        return None
    copy, earliest = conversation.tokens * scale, _turning_point(conversation, decision, rules, scale)
    for threshold in habit.thresholds_for(rules):
        due = max(threshold, earliest)
        due = min(due, FULL_SHARE * rules.window) if rules.window else due
        if copy < due + OVERDUE:
            return max(round((due - copy) / scale), 0)
    return None


def habitual_threshold(conversation: Conversation, rules: Rules) -> int | None:
    """The size at which a known agent would compact before this request."""
    if (habit := _habit_of(conversation)) is None:
        return None
    at_message, in_turn = habit.thresholds_for(rules)
    return at_message if conversation.new_turn else in_turn


def _turning_point(conversation: Conversation, decision: Decision, rules: Rules, scale: float) -> float:
    """The size of the copy, in the provider's tokens, from which the client is told it."""
    near = min(NEAR_SHARE * (rules.window or ASSUMED_WINDOW), LARGEST_COPY)
    share = _remaining_share(conversation, decision)
    return min(near, conversation.head_tokens * scale + LARGEST_REMAINDER / share) if share else near


def _remaining_share(conversation: Conversation, decision: Decision) -> float:
    """What rewrites have left of the history that they went over, or 0 before the first.

    Unlike the size of the prompt, this does not rise and fall with each rewrite.
    """
    end = max((at + 1 for at, edit in decision.edits.items() if edit.cause in _REWRITES), default=0)
    return sum(decision.sizes(conversation.items)[:end]) / max(sum(conversation.sizes[:end]), 1)


def _habit_of(conversation: Conversation) -> Habit | None:
    openings = "\n".join(item.text[:200] for item in conversation.system)
    return next((habit for habit in HABITS if habit.introduction.search(openings)), None)
