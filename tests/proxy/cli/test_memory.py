import json

import pytest
from click.testing import CliRunner

from trimtab.proxy.cli import main


@pytest.fixture
def run(tmp_path):
    def invoke(*arguments, state="state", **more):
        variables = {"TRIMTAB_MEMORY__MODELS": "false", "MY_KEY": "sk-test", "COLUMNS": "200"}
        command = ["memory", *map(str, arguments), "--state-dir", str(tmp_path / state)]
        return CliRunner().invoke(main, command, env=variables, catch_exceptions=False, **more)

    assert invoke("add", "I keep bees.", "--user", "Åsa", "--key-variable", "MY_KEY").output == "Added entry 1.\n"
    return invoke


def listed(run, *arguments, **more):
    return [entry["text"] for entry in json.loads(run("list", "--json", *arguments, **more).output)]


def test_a_gateway_shares_memory_with_the_command_line(run, gateway):
    headers = {"authorization": "Bearer sk-test", "x-trimtab-user": "%C3%85sa"}

    def recalled():
        return gateway.http.post("/trimtab/memory/search", json={"query": "bees"}, headers=headers).json()["context"]

    assert "I keep bees." in recalled()
    assert run("forget", 1).output == "Forgot 1 entry.\n"
    assert recalled() == ""


def test_search_shows_stored_text_as_plain_text(run):
    run("add", "[bold]hives[/bold] \x1b[2J", "--user", "Åsa")
    shown = run("search", "hive").output
    assert "[bold]hives[/bold]" in shown
    assert "\x1b" not in shown
    assert listed(run, "--until", "2020-01-01") == []
    assert "Åsa" in run("spaces").output


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("forget", 1, 99), "no entry 99"),
        (("forget",), "--all"),
        (("forget", "--all"), "Aborted"),
        (("forget", "--all", "--yes", "--user", ""), "no space"),
        (("add", "x", "--user", "nobody"), "--key-variable"),
        (("list", "--since", "last week"), "--since"),
    ],
)
def test_mistakes_are_named_and_change_nothing(run, arguments, cause):
    result = run(*arguments, input="n\n")
    assert result.exit_code
    assert cause in result.output
    assert listed(run) == ["I keep bees."]


def test_an_export_is_private_overwrites_nothing_and_survives_an_editor(run, tmp_path):
    file = tmp_path / "memory.jsonl"
    run("export", file)
    assert file.stat().st_mode & 0o077 == 0
    assert "exists" in run("export", file).output
    file.write_text(f"\n{file.read_text()}\n", encoding="utf-8-sig", newline="\r\n")
    assert run("import", file, state="other").output == "Imported 1 of 1 entry.\n"
    assert run("consolidate", state="other").exit_code == 0
    assert listed(run, "--user", "Åsa", state="other") == ["I keep bees."]


def test_an_import_with_a_bad_line_imports_nothing(run):
    result = run("import", "-", "--user", "Åsa", input='{"text": "Fine."}\n{"text": "Bad.", "time": "soon"}\n')
    assert "line 2: time" in result.output
    assert listed(run) == ["I keep bees."]
