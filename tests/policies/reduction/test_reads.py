import json

import pytest

from tests.policies.reduction.reducing import EVERYTHING, REF, reduced
from trimtab.policies.conversation import estimate_tokens
from trimtab.policies.reduction import PASSES, ReductionOptions, is_file_read, reduce_output
from trimtab.policies.reduction.purpose import ToolOutput

SETTINGS = json.dumps({"name": "shop", "scripts": {f"task{n}": "node run.js" for n in range(9)}}, indent=2)
RECORDS = json.dumps([{"identifier": n, "name": "pear"} for n in range(300)], indent=2)
SOURCE = "".join(
    f"def step_{n}(items):\n" + "    advance(items, by=1)\n" * 9 + "    return items\n\n" for n in range(60)
)


def shell(command):
    return "shell", json.dumps({"command": command})


@pytest.mark.parametrize(
    "call",
    [
        shell("cat package.json"),
        shell("wc -l a.json && cat a.json"),
        shell("cd app; /bin/cat 'my settings.json' 2>/dev/null | head -50"),
        shell("make || sed -n '1,200p' Makefile"),
        shell("cat build.log config.json"),
        shell("git show HEAD:package.json"),
        shell("find . -name '*.json' | xargs cat"),
        shell("find . -name '*.json' -exec cat {} +"),
        shell('for f in *; do\n  head -99 "$f"\ndone'),
        shell("docker exec web cat /etc/app/config"),
        shell("python -c \"print(open('a.json').read())\""),
        shell("Get-Content .\\a.json"),
        shell("type a.json"),
        shell("cat .eslintrc"),
        shell(["bash", "-lc", "cat a.json"]),
        shell(["cat", "a.json"]),
        ("exec", 'text(await tools.exec_command({cmd:"cd app\\ncat a.json"}))'),
        ("Read", '{"file_path": "/app/a.json"}'),
        ("editor", '{"command": "view", "path": "/app/Pipfile"}'),
        ("run", '{"tool": "contents", "params": {"files": ["a.json"]}}'),
        ("", "Next I look at the settings.\n```bash\ncat a.json\n```"),
        ("", "<execute>cat a.json</execute>"),
    ],
)
def test_a_file_read_stays_exact(call):
    assert reduce_output(ToolOutput(RECORDS, *call), EVERYTHING, estimate_tokens, REF) is None


@pytest.mark.parametrize(
    "call",
    [
        shell("curl -s https://example.com/a.json | jq . | head -900"),
        shell("cat > t.py <<EOF\nprint(1)\nEOF\npython t.py"),
        shell("sed -i s/a/b/ t.py && pytest"),
        shell("tail -n 900 /var/log/app.log"),
        shell("gh pr view 12 --json files"),
        ("Read", '{"file_path": "/tmp/build.log"}'),
        ("fetch", '{"url": "https://example.com/a.json"}'),
        ("get_order", '{"email": "a@example.com"}'),
        ("", "I could cat a.json, but will ask the server.\n```bash\ncurl localhost\n```"),
        ("broken", "[" * 100_000),
    ],
)
def test_other_calls_are_not_reads(call):
    assert not is_file_read(ToolOutput("", *call))


def test_without_its_call_only_json_made_of_records_is_repacked():
    assert reduce_output(ToolOutput(SETTINGS), ReductionOptions(), estimate_tokens, None) is None
    assert reduce_output(ToolOutput(RECORDS), ReductionOptions(), estimate_tokens, None)


@pytest.mark.parametrize("command", ["wc -l steps.py && cat steps.py", "./print-it"])
def test_source_stays_exact_whatever_printed_it(command):
    assert reduced(f'420 steps.py\n{SOURCE}DEFAULTS = """\n{SETTINGS}\n"""\n', command=command) is None


def test_lines_found_in_a_file_stay_exact():
    assert reduced(SETTINGS, command="grep -A99 '{' package.json") is None


def test_a_short_listing_is_left_without_counting_tokens():
    def count(text):
        raise AssertionError("counted")

    listing = "".join(f"-rw-r--r-- 1 me me  {n}24 May  1 12:00 file_{n}.py\n" for n in range(12))
    assert reduce_output(ToolOutput(listing, *shell("ls -l")), EVERYTHING, count, REF) is None


def test_a_pass_that_saves_no_tokens_is_not_applied():
    assert reduce_output(ToolOutput(RECORDS, *shell("make")), EVERYTHING, lambda text: 5, REF) is None


def test_savings_add_up():
    text = f"\x1b[32mready\x1b[0m\n{RECORDS}\n" + "waiting for the server\n" * 30
    result = reduced(text, ReductionOptions())
    assert list(result.saved) == ["terminal", "compact_json", "repeats"]
    assert sum(result.saved.values()) == estimate_tokens(text) - estimate_tokens(result.text)


def test_every_pass_has_its_options():
    assert [each.name for each in PASSES] == list(ReductionOptions.model_fields)
