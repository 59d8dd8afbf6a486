import json

import pytest

from tests.policies.rewrite.rewriting import document
from trimtab.policies.conversation import Item, Kind
from trimtab.policies.decision import Decision
from trimtab.policies.markers import refs_in, resolve
from trimtab.policies.rewrite.history import History
from trimtab.policies.rewrite.notes import account, result_note, short_arguments

TEXT = document("the text")
PATCH = f"*** Begin Patch\n*** Update File: src/a.py\n{TEXT}\n*** Add File: src/b.py\n{TEXT}\n*** End Patch"
CHUNK = '{"chunk_id":"a1","wall_time_seconds":1.0,"session_id":7,"output":""}'
REJECTED = "The user doesn't want to proceed with this tool use."


def step(tool, arguments, result, images=0):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return [Item(Kind.CALL, text, "id", tool), Item(Kind.RESULT, result, "id", images=images)]


def account_of(items, most_tokens=None):
    return account(items, History(items, Decision()).actions, most_tokens)


@pytest.mark.parametrize(
    ("tool", "arguments", "result", "ending", "repeatable"),
    [
        ("Read", {"file_path": "a.py"}, f"# ends with exit code 1\n{TEXT}", "", True),
        ("Grep", {"pattern": "round"}, TEXT, "", True),
        ("Bash", {"command": "cat a.py; rm a.py"}, TEXT, "", False),
        ("send_invoice", {"file": "march.csv"}, TEXT, "", False),
        ("exec", f"/* {'x' * 200} */ tools.exec_command({{cmd: 'cat a.py; rm a.py'}})", TEXT, "", False),
        ("Bash", {"command": "pytest"}, f"{TEXT}\n12 passed", "Last line: 12 passed", False),
        (
            "Bash",
            {"command": "cc"},
            f"Exit code 2\n\x1b[31merror\x1b[0m: no x\n{TEXT}\nStop.",
            "Exit code 2. First error: error: no x Last line: Stop.",
            False,
        ),
    ],
)
def test_a_note_says_how_the_call_ended_and_invites_only_a_harmless_repeat(tool, arguments, result, ending, repeatable):
    items = step(tool, arguments, result)
    marker, _, rest = result_note(items, items[0], 1).partition("\n")
    assert (rest, "call again" in marker) == (ending, repeatable)
    assert resolve(items, *refs_in(marker)) == range(1, 2)


def test_a_note_tells_of_an_image_beside_the_text():
    items = step("browse", {}, "The page.", images=1)
    assert "(1 line and an image)" in result_note(items, items[0], 1)


def test_a_shortened_call_keeps_its_keys_and_the_files_of_its_patch():
    short = json.loads(short_arguments(step("apply_patch", {"input": PATCH, "dry": False}, ""), 0))
    assert short["dry"] is False and len(short["input"]) < 400 and refs_in(short["input"])
    assert "src/a.py" in short["input"] and "src/b.py" in short["input"]


@pytest.mark.parametrize(
    ("tool", "arguments", "result", "line"),
    [
        ("Edit", {"file_path": "a.py"}, "Updated.", "a.py: changed"),
        ("Edit", {"file_path": "a.py"}, REJECTED, "a.py: refused by the user"),
        ("apply_patch", PATCH, "Success.", "src/a.py, src/b.py: changed"),
        ("apply_patch", PATCH, "verification failed", 'src/a.py, src/b.py: it said "verification failed"'),
        (
            "Bash",
            {"command": "make"},
            "Exit code 2\nerror: no x",
            "make: failed. Exit code 2. error: no x",
        ),
        ("Bash", {"command": "make"}, "Command timed out", 'make: it said "Command timed out"'),
        ("Bash", {"command": "t"}, "Exit code: 0\nerror: slow\nAll pass", "t: Exit code 0. Last line: All pass"),
        ("Bash", {"command": "rg x"}, "Exit code: 1\nWall time: 1\nOutput:\n", "rg x: failed. Exit code 1."),
        ("Bash", {"cmd": "serve"}, "Process running with session ID 7", "serve: Still running, as session 7."),
        ("exec", "run()", CHUNK, "run(): Still running, as session 7."),
        ("exec", 'text(await tools.exec_command({cmd:"make all", tty: true}))', "", "make all: ok"),
        ("Bash", {"command": "make > log.txt"}, "", "make > log.txt: changed log.txt"),
        ("Bash", {"command": "python <<E\nx > a.b\nE"}, "", "python <<E x > a.b E: ok"),
        ("Bash", {"command": "awk '$1 > 0.5' a"}, "", "awk '$1 > 0.5' a: ok"),
        ("Read", {"file_path": "a.py"}, f"errors = []\n{TEXT}", "a.py: ok"),
    ],
)
def test_the_account_of_a_call_is_true(tool, arguments, result, line):
    assert account_of(step(tool, arguments, result)) == [f"- {tool} {line}"]


def test_an_edit_that_the_agent_marked_as_an_error_changed_nothing():
    items = step("Edit", {"file_path": "a.py"}, "The path is outside the workspace.")
    items[1].is_error = True
    assert account_of(items) == ["- Edit a.py: failed. The path is outside the workspace."]


def test_an_account_without_room_still_names_the_files_that_were_changed():
    edits = [*step("Edit", {"file_path": "a.py"}, "Updated."), *step("Edit", {"file_path": "b.py"}, REJECTED)]
    lines = account_of([*edits, *step("Bash", {"command": "make"}, "")], most_tokens=1)
    assert lines == ["- 2 earlier calls, which changed a.py", "- Bash make: ok"]
