import json

import pytest
from click.testing import CliRunner

from trimtab.proxy.cli import main


@pytest.fixture
def run(tmp_path):
    def invoke(*arguments, state="state", key="sk-test", **more):
        variables = {"TRIMTAB_MEMORY__MODELS": "false", "MY_KEY": key, "MY_OTHER_KEY": "another", "COLUMNS": "200"}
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
        (("forget", "--all", "--yes", "--user", " "), "empty name"),
        (("forget", "--all", "--yes", "--tenant", ""), "no space"),
        (("forget", "--all", "--yes", "--space", ""), "no space"),
        (("forget", "--all", "--yes", "--project", "shop"), "--user"),
        (("forget", "--all", "--yes", "--space", "Åsa"), "--user"),
        (("add", "x", "--user", "Åsa", "--tenant", "nobody"), "no tenant"),
        (("add", "x", "--user", "nobody"), "--key-variable"),
        (("add", "x", "--user", "Åsa", "--key-variable", "MY_KEY", "--key-variable", "MY_OTHER_KEY"), "--key-header"),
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


def test_an_export_that_fails_leaves_no_file(run, tmp_path, monkeypatch):
    def cut_short(*arguments):
        yield "{}\n"
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("trimtab.proxy.memory.formats.export", cut_short)
    assert "No space left" in run("export", tmp_path / "part.jsonl").output
    assert not (tmp_path / "part.jsonl").exists()


def test_an_import_with_a_bad_line_imports_nothing(run):
    result = run("import", "-", "--user", "Åsa", input='{"text": "Fine."}\n{"text": "Bad.", "time": "soon"}\n')
    assert "line 2: time" in result.output
    assert listed(run) == ["I keep bees."]


def add(run, text, user, *flags, **more):
    return run("add", text, "--user", user, "--key-variable", "MY_KEY", *flags, **more)


def test_a_user_is_never_taken_for_the_start_of_a_spaces_name(run):
    start = json.loads(run("spaces", "--json").output)[0]["name"][:3]
    for command in (("add", "x"), ("forget", "--all", "--yes"), ("list",), ("export",), ("import", "-")):
        result = run(*command, "--user", start, input='{"text": "x"}')
        assert result.exit_code and "--space" in result.output
    run("add", "I sell honey.", "--space", start)
    assert listed(run, "--user", "Åsa") == ["I sell honey.", "I keep bees."]


def test_one_command_erases_a_person_and_nobody_else(run, tmp_path):
    for flags in ((), ("--project", "shop"), ("--project", "blog")):
        add(run, "I own a zeppelin.", "bobo", *flags)
    add(run, "I own a zeppelin.", "bobo", key="sk-another")
    for other in ("bobo in love", "bobolink"):
        add(run, "I own a kayak.", other)
    assert len(listed(run, "--user", "bobo", "--project", "shop")) == 1
    assert run("search", "zeppelin", "--user", "bobo").output.count("zeppelin") == 4

    assert run("forget", "--all", "--yes", "--user", "bobo").output == "Forgot 4 entries.\n"

    assert listed(run) == ["I own a kayak.", "I own a kayak.", "I keep bees."]
    assert listed(run, "--user", "bobo") == []
    stored = b"".join(file.read_bytes() for file in (tmp_path / "state").glob("*.db*"))
    assert b"zeppelin" not in stored and b"bobo in shop" not in stored
    run("add", "I am back.", "--user", "bobo", "--project", "shop")
    assert "bobo in shop" in run("spaces").output


def test_spaces_that_only_have_a_label_are_found_by_it(run):
    lines = (json.dumps({"text": label, "space": label, "label": label}) for label in ("bo", "bo in shop", "bob", "b%"))
    run("import", "-", input="\n".join(lines))
    assert run("forget", "--all", "--yes", "--user", "bo").output == "Forgot 2 entries.\n"
    assert listed(run, "--user", "b%") == ["b%"]


def test_a_tenants_memory_is_added_to_and_erased_by_its_key_or_name(run, keys, start):
    acme, globex = keys.add("acme"), keys.add("globex")
    gateway = start()

    def found(key):
        listing = gateway.http.get("/trimtab/memory/list", headers={"x-trimtab-key": key, "x-trimtab-user": "ada"})
        return [entry["text"] for entry in listing.json()["entries"]]

    add(run, "By key.", "ada", key=acme)
    run("add", "By name.", "--user", "ada", "--tenant", "globex")
    run("add", "Another's.", "--user", "bo", "--tenant", "acme")
    assert (found(acme), found(globex)) == (["By key."], ["By name."])

    for refused in (
        add(run, "x", "ada"),
        add(run, "x", "ada", key=f"{acme[:-2]}xx"),
        add(run, "x", "ada", "--tenant", "globex", key=acme),
        run("add", "x", "--user", "Åsa"),
        run("forget", "--all", "--yes", "--user", "ada"),
    ):
        assert refused.exit_code and "tenant" in refused.output
    run("forget", "--all", "--yes", "--tenant", "acme")
    assert listed(run) == ["By name.", "I keep bees."]


@pytest.mark.parametrize("header", ["api-key", "Ocp-Apim-Subscription-Key"])
def test_a_key_can_be_in_any_header(run, gateway, header):
    add(run, "I sail.", "ada", "--key-header", header)
    assert (
        "I sail." in gateway.http.get("/trimtab/memory/list", headers={header: "sk-test", "x-trimtab-user": "ada"}).text
    )


def test_words_are_added_again_only_if_something_was_said_in_between(run):
    for text in ("I use tabs.", "I use spaces.", "I use tabs."):
        assert "Added" in run("add", text, "--user", "Åsa").output
    assert "already" in run("add", "I use tabs.", "--user", "Åsa").output
    assert listed(run, "--limit", 3) == ["I use tabs.", "I use spaces.", "I use tabs."]


def test_a_caller_can_have_several_keys(run, gateway):
    second = ("--key-variable", "MY_OTHER_KEY", "--key-header", "Ocp-Apim-Subscription-Key")
    add(run, "I sail.", "ada", "--key-header", "Authorization", *second)
    headers = {"authorization": "Bearer sk-test", "ocp-apim-subscription-key": "another", "x-trimtab-user": "ada"}
    assert "I sail." in gateway.http.get("/trimtab/memory/list", headers=headers).text


def test_forgetting_entries_of_two_people_leaves_the_same_words_of_the_other(run):
    for text in ("I keep bees.", "I ski."):
        add(run, text, "bo")
    assert run("forget", 1, 3).output == "Forgot 2 entries.\n"
    assert listed(run, "--user", "bo") == ["I keep bees."]


def test_forgetting_says_when_a_large_file_is_still_to_be_rewritten(run, monkeypatch):
    monkeypatch.setattr("trimtab.adapters.store.scrubbing.QUICK_BYTES", 0)
    assert "trimtab memory consolidate" in run("forget", 1).stderr
    run("consolidate")
    assert run("forget", "--all", "--yes").stderr == ""
