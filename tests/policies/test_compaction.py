import pytest

from trimtab.policies.compaction import room_before_compaction, size_to_tell
from trimtab.policies.conversation import Conversation, Item, Kind, Tools
from trimtab.policies.decision import Cause, Decision, Edit
from trimtab.policies.provider import Rules

CLAUDE_CODE, CODEX, OTHER = "You are Claude Code, a CLI.", "You are Codex, an agent.", "You are careful."


def history(thousands, system=OTHER, left=100, **traits):
    """A conversation, and a decision that leaves `left` tokens of each thousand but the newest twenty."""
    items = [Item(Kind.RESULT, tokens=1_000) for _ in range(thousands)]
    edits = {at: Edit(Cause.KEEP_LAST, "note", left, omits=True) for at in range(thousands - 20)}
    return Conversation("m", Tools(), [Item(Kind.SYSTEM, system)], items, **traits), Decision(edits=edits)


def told(conversation, decision, window, scale=1):
    sent = sum(decision.sizes(conversation.items))
    return size_to_tell(conversation, decision, Rules(window=window), sent, round(sent * scale))


@pytest.mark.parametrize(
    ("thousands", "window", "expected"),
    [
        (140, 200_000, 32_000),
        (150, 200_000, 150_000),
        (90, None, 27_000),
        (100, None, 100_000),
        (390, 1_000_000, 57_000),
        (400, 1_000_000, 400_000),
    ],
)
def test_the_copy_is_told_once_it_nears_the_window(thousands, window, expected):
    assert told(*history(thousands), window) == expected


def test_the_copy_is_measured_in_the_providers_tokens():
    assert told(*history(120), 200_000, scale=1.3) == 156_000


def test_the_copy_is_told_sooner_where_rewrites_leave_much():
    assert told(*history(150, left=500), 1_000_000) == 85_000
    assert told(*history(160, left=500), 1_000_000) == 160_000


@pytest.mark.parametrize(("system", "expected"), [(CLAUDE_CODE, 1_000_000), (CODEX, 272_000), (OTHER, 120_000)])
def test_a_known_agent_that_overrates_the_window_is_told_that_its_own_is_full(system, expected):
    assert told(*history(120, system), 128_000) == expected


def test_a_summary_and_an_unshortened_prompt_are_told_as_they_are():
    assert told(*history(190, CODEX, compacting=True), 200_000) == 37_000
    assert told(*history(190, CODEX, left=1_000), 200_000) == 190_000


@pytest.mark.parametrize(
    ("system", "thousands", "window", "room"),
    [
        (OTHER, 100, 200_000, None),
        (CODEX, 200, 272_000, 44_800),
        (CODEX, 250, 272_000, 0),
        (CODEX, 250, 922_000, 150_000),
        (CODEX, 500, 922_000, None),
        (CODEX, 100, 128_000, 15_200),
        (CLAUDE_CODE, 160, 200_000, 7_000),
        (CLAUDE_CODE, 390, 1_000_000, 10_000),
        (CLAUDE_CODE, 500, 1_000_000, 300_000),
    ],
)
def test_the_room_before_an_agent_compacts(system, thousands, window, room):
    assert room_before_compaction(*history(thousands, system), Rules(window=window)) == room
