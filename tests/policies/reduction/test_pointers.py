import json
import re

import pytest

from tests.support import wire
from tests.support.agent import MODELS
from trimtab.policies.conversation import Conversation, Item, Kind, Tools, estimate_tokens
from trimtab.policies.decision import Cause, Decision, Edit
from trimtab.policies.mode import Mode
from trimtab.policies.new_results import mend_pointers
from trimtab.policies.worksheet import Inputs

LINES = [f"\ttotal_{n} = add(total, price_of({n}))" for n in range(100)]
FILE = "\n".join(LINES)
POINTER = "not shown twice"


def shell(command, text=FILE):
    return "Bash", {"command": command}, text


def numbered(lines):
    return "\n".join(f"{n}\t{line}" for n, line in enumerate(lines, 1))


@pytest.fixture
def last_result(offline):
    """Sends the steps one by one, and gives the last result as it went upstream."""

    def run(*steps, **fields):
        gateway, messages, before = offline(), [{"role": "user", "content": "Fix the totals."}], []
        for n, (name, arguments, text) in enumerate(steps):
            call = {"type": "tool_use", "id": f"c{n}", "name": name, "input": arguments}
            result = {"type": "tool_result", "tool_use_id": f"c{n}", "content": text}
            messages += [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
            body = {"model": MODELS["messages"], "max_tokens": 1_000, "messages": messages, **fields}
            sent = json.loads(gateway.send(wire.PATHS["messages"], body, {"authorization": "Bearer sk-test"}).raw)
            contents = [message["content"][0]["content"] for message in sent["messages"][2::2]]
            results = [each if isinstance(each, str) else each[0]["text"] for each in contents]
            assert results[:-1] == before
            before = results
        return before[-1]

    return run


def test_a_changed_file_shows_the_change_between_pointers_that_say_where_the_rest_is(last_result):
    call = ("Read", {"file_path": "a.py"})
    changed = [*LINES[:50], "\tnew = 1", *LINES[50:]]
    lines = last_result((*call, numbered(LINES)), (*call, numbered(changed))).split("\n")
    assert [lines[0], *lines[2:5], *lines[6:]] == [f"{n}\t{changed[n - 1]}" for n in (1, 50, 51, 52, 101)]
    assert re.findall(r"\d+-\d+", lines[1] + lines[5]) == ["2-49", "2-49", "53-100", "52-99"]
    assert re.search(r'result of Read \{"file_path": ?"a.py"\}', lines[5])


@pytest.mark.parametrize(
    "steps",
    [
        [shell("cat a.py")] * 3,
        [shell("cat a.py"), shell("head -40 a.py", "\n".join(LINES[:40]))],
        [shell("cat a.py"), shell("nl -ba a.py", numbered(LINES))],
        [shell("cat a.py"), ("Edit", {}, "String to replace not found in file."), shell("cat a.py")],
        [shell("cat a.py"), ("AskUserQuestion", {}, FILE)],
        [shell("cat a.py"), shell("cat a.py", "Gone."), shell("cat b.py")],
        [shell("cat a.py"), shell("cat b.py", FILE.replace("\t", "  "))],
    ],
    ids=["asked again", "close look", "numbers", "failed edit", "answer", "not the last result", "other indentation"],
)
def test_the_text_itself_is_sent(last_result, steps):
    assert last_result(*steps) == steps[-1][2]


@pytest.mark.parametrize(
    "fields",
    [{"context_management": {"edits": [{"type": "clear_tool_uses_20250919"}]}}, {"transforms": ["middle-out"]}],
)
def test_nothing_points_to_what_the_provider_may_clear(last_result, fields):
    assert POINTER in last_result(shell("cat a.py"), shell("cat b.py"))
    steps = shell("cat c.py"), shell("cat d.py")
    assert last_result(*steps, **fields) == FILE


def test_the_lines_come_back_once_when_their_source_is_omitted():
    items = []
    for name in "abc":
        items += [Item(Kind.CALL, f"cat {name}.py", name, "Bash"), Item(Kind.RESULT, FILE, name)]
        items[-1].tokens = estimate_tokens(FILE)
    conversation, inputs = Conversation("model", Tools(), [], items), Inputs(Mode(), None, 0)
    pointer = Edit(Cause.REDUCTION, POINTER, 5, sources=(1,))
    decision = Decision(edits={3: pointer, 5: pointer})
    mend_pointers(conversation, decision, inputs)
    assert decision.edits == {3: pointer, 5: pointer}
    decision.edits[1] = Edit(Cause.KEEP_LAST, "Omitted.", 2, omits=True)
    mend_pointers(conversation, decision, inputs)
    assert 3 not in decision.edits
    assert decision.edits[5].sources == (3,)
    assert "cat b.py" in decision.edits[5].text


@pytest.mark.parametrize("limit", [None, 9_000])
def test_no_pointer_outlives_its_source_in_a_rewrite(offline, limit):
    gateway, messages, mended = offline(max_context=limit), [{"role": "user", "content": "Fix the totals."}], 0
    for n in range(40):
        call = {"id": f"c{n}", "type": "function", "function": {"name": "run", "arguments": f'{{"job": {n}}}'}}
        text = "\n".join(FILE.replace("total", f"part{part}") for part in (n, n + 1))
        messages += [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": f"c{n}", "content": text},
        ]
        before = gateway.outcome.decision.edits if n else {}
        gateway.send(wire.PATHS["chat"], {"model": MODELS["chat"], "messages": messages}, {"authorization": "Bearer k"})
        edits = gateway.outcome.decision.edits
        assert not any(source in edits and edits[source].omits for edit in edits.values() for source in edit.sources)
        mended += sum(bool(edit.sources) and at not in edits for at, edit in before.items())
    assert mended
