import json
import tomllib

import pytest

from tests.proxy.inspector import sample
from tests.support.agent import Agent
from tests.support.gateway import GatewayProcess
from trimtab.proxy.mode_options import option_names
from trimtab.proxy.processes import registered

COMMANDS = ("stabilizer", "reduction", "eviction")


@pytest.fixture
def file(state):
    state.mkdir(exist_ok=True)
    return state / "trimtab.toml"


def shown(result):
    assert result.exit_code == 0, result.output
    return {option["name"]: (option["value"], option["source"]) for option in json.loads(result.stdout)["options"]}


def test_a_mode_is_saved_for_the_next_start(trimtab, state):
    assert trimtab("mode").output == "normal (no gateway is running)\n"
    state.mkdir()
    (state / "trimtab.toml").write_bytes("\ufeff# 設定\r\n[keep]\r\nenabled = true\r\n".encode())
    assert trimtab("mode", "Aggressive").exit_code == 0
    text = (state / "trimtab.toml").read_bytes().decode()
    assert text.startswith("\ufeff") and "# 設定\r\n" in text and 'mode = "aggressive"\r\n' in text
    assert trimtab("mode").output.startswith("aggressive")


def test_an_unknown_mode_changes_nothing(trimtab, state):
    result = trimtab("mode", "fast")
    assert result.exit_code == 2
    assert "conservative" in result.output
    assert not state.exists()


def test_a_variable_that_would_override_the_mode_is_named(trimtab):
    assert "TRIMTAB_MODE is set" in trimtab("mode", "aggressive", TRIMTAB_MODE="normal").stderr


def test_every_running_gateway_switches_whatever_its_flags(trimtab, listed, upstream, state):
    other = GatewayProcess(upstream.url, state, "--mode", "conservative")
    try:
        other.http.get("/healthz")
        assert f"conservative (the gateway at {other.url})" in trimtab("mode").output
        result = trimtab("mode", "aggressive")
        for gateway in (listed, other):
            assert f"The gateway at {gateway.url} is in mode aggressive." in result.output
            assert gateway.http.get("/healthz").json()["mode"] == "aggressive"
    finally:
        other.close()


def test_a_conversation_under_way_keeps_its_prefix(trimtab, listed, upstream):
    agent = Agent(listed, upstream, "chat").user("Go.")
    agent.work_until_rewritten()
    before = upstream.last
    assert trimtab("mode", "conservative").exit_code == 0
    agent.work(1)
    assert upstream.last.extends(before)
    assert listed.rows(len(upstream.received))[-1].mode == "conservative"


def test_a_gateway_that_did_not_switch_is_an_error(trimtab, start, state, tmp_path):
    elsewhere = start(state_dir=tmp_path / "elsewhere")
    with registered(state, elsewhere.url):
        result = trimtab("mode", "aggressive")
    assert result.exit_code == 1
    assert f"{elsewhere.url} is still in mode normal" in result.output


def test_every_option_belongs_to_one_command_and_can_be_set_and_unset(trimtab, file):
    covered = []
    for command in COMMANDS:
        before = shown(trimtab(command, "--json"))
        covered += before
        values = {name: value for name, (value, _) in before.items() if value is not None}
        after = shown(trimtab(command, "--json", *(f"{name}={value}" for name, value in values.items())))
        assert after == {name: (value, "settings file") for name, value in values.items()}
        assert shown(trimtab(command, "--json", *(f"--unset={name}" for name in before))) == before
    assert sorted(covered) == sorted(option_names())


def test_each_value_names_its_source(trimtab, file):
    file.write_text("[keep]\nsteps = 9\ntokens = 1\n")
    options = shown(trimtab("eviction", "--json", "--mode", "aggressive", TRIMTAB_KEEP__TOKENS="77"))
    assert options["keep.steps"] == (9, "settings file")
    assert options["keep.tokens"] == (77, "TRIMTAB_KEEP__TOKENS")
    assert options["eviction.enabled"] == (True, "mode aggressive")
    assert options["max_context"] == (None, "default")
    assert "TRIMTAB_KEEP__TOKENS overrides" in trimtab("eviction", "keep.tokens=5", TRIMTAB_KEEP__TOKENS="77").stderr


def test_short_names_and_switches(trimtab, file):
    assert trimtab("stabilizer", "off").output.split()[-4:] == ["stabilizer.enabled", "settings", "file", "false"]
    trimtab("reduction", "Long-Log=on", "prose.rate=.5")
    trimtab("eviction", "max_context=100_000")
    assert tomllib.loads(file.read_text()) == {
        "stabilizer": {"enabled": False},
        "reduction": {"long_log": {"enabled": True}},
        "prose": {"rate": 0.5},
        "max_context": 100_000,
    }
    assert all(name.startswith("reduction.html.") for name in shown(trimtab("reduction", "html", "--json")))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["keep.steps=0"], "keep.steps"),
        (["keep.steps=many"], "keep.steps"),
        (["keep.steps=1,000"], "keep.steps"),
        (["keep.patience=inf"], "keep.patience"),
        (["keep.steps="], "keep.steps"),
        (["keep=maybe"], "keep.enabled"),
        (["keep.step=3"], "Did you mean keep.steps?"),
        (["keep.steps", "3"], "NAME=VALUE"),
        (["--unset", "upstream"], "no option 'upstream'"),
    ],
)
def test_a_refused_change_leaves_the_file_untouched(trimtab, file, words, cause):
    file.write_bytes(original := b"# mine\r\n[keep]\r\ntokens = 5\r\n")
    result = trimtab("eviction", "eviction=on", "--unset", "keep.tokens", *words)
    assert result.exit_code != 0
    assert cause in result.stderr
    assert file.read_bytes() == original


@pytest.mark.parametrize(
    "text",
    [
        "[reduction.html]\nenabled = true # мой\nmin_chars = 7\n",
        "[reduction]\nhtml = { enabled = true, min_chars = 7 } # мой\n",
        "[reduction]\nhtml.enabled = true # мой\nhtml.min_chars = 7\n",
        "reduction.html.enabled = true # мой\nreduction.html.min_chars = 7\nport = 1\n",
        "reduction.html.min_chars = 7 # мой\nport = 1\n",
        "reduction = { html = { enabled = true, min_chars = 7 } } # мой\n",
        "[reduction.html] # мой\nmin_chars = 7\n[keep]\nsteps = 2\n[reduction.repeats]\nenabled = true",
        "\ufeff# мой\r\n[reduction.html]\r\nmin_chars = 7\r\n",
    ],
)
def test_any_layout_of_the_file_is_edited_in_place(trimtab, file, text):
    file.write_bytes(text.encode())
    expected = tomllib.loads(text.removeprefix("\ufeff")) | {"max_context": 9, "prose": {"enabled": False}}
    expected["reduction"] |= {"html": {"enabled": False, "min_chars": 7}, "blobs": {"min_chars": 8}}
    assert trimtab("reduction", "html=off", "blobs.min_chars=8", "prose=off").exit_code == 0
    assert trimtab("eviction", "max_context=9").exit_code == 0
    edited = file.read_bytes().decode()
    assert tomllib.loads(edited.removeprefix("\ufeff")) == expected
    assert "# мой" in edited
    assert edited.count("\r\n") == (edited.count("\n") if "\r" in text else 0)
    options = shown(trimtab("reduction", "--unset", "html", "--json"))
    assert "settings file" not in {source for _, source in options.values()}


def test_a_running_gateway_follows_and_its_mode_is_shown(trimtab, file, start, upstream):
    gateway = start(mode="conservative")
    with registered(file.parent, gateway.url):
        assert trimtab("reduction", "compact_json=off").output.startswith("Mode conservative")
    agent = Agent(gateway, upstream, "chat").user("Go.")
    sample.run(agent, "curl localhost/api", sample.listing("first"))
    agent.send()
    assert sample.listing("first") in upstream.last.text
    trimtab("reduction", "--unset", "compact_json")
    sample.run(agent.user("Again."), "curl localhost/api", sample.listing("second"))
    agent.send()
    assert sample.listing("second") not in upstream.last.text
