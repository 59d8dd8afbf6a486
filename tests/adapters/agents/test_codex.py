import json

import pytest

from tests.adapters.agents.records import codex, prompts, read, replies, said, save
from trimtab.adapters.agents.base import OPENAI
from trimtab.adapters.agents.codex import CHATGPT, Codex
from trimtab.adapters.agents.log_sources import read_log
from trimtab.adapters.agents.logs import Source
from trimtab.adapters.files import ConfigError

URL = "http://127.0.0.1:8746/via/codex/v1"
CUSTOM = {
    "model_provider": "corp",
    "model_providers": {"corp": {"base_url": "https://corp.example/v1", "env_key": "K"}},
}


@pytest.fixture
def folder(home):
    (home / ".codex").mkdir()
    return home / ".codex"


def test_codex_home_is_honoured(home):
    assert Codex({"CODEX_HOME": "~/other"}).config_file == home / "other" / "config.toml"


@pytest.mark.parametrize(
    ("login", "environ", "expected"),
    [
        (None, {}, OPENAI),
        ({"OPENAI_API_KEY": "k"}, {}, OPENAI),
        ({"auth_mode": "apikey", "OPENAI_API_KEY": "k"}, {}, OPENAI),
        ({"OPENAI_API_KEY": None, "tokens": {}}, {}, CHATGPT),
        ({"auth_mode": "chatgpt", "OPENAI_API_KEY": "k", "tokens": {}}, {}, CHATGPT),
        ({"auth_mode": "chatgpt", "tokens": {}}, {"CODEX_API_KEY": "k"}, OPENAI),
    ],
)
def test_the_login_decides_the_built_in_providers_address(folder, login, environ, expected):
    if login:
        (folder / "auth.json").write_text(json.dumps(login))
    assert Codex(environ).provider({}).base_url == expected


def test_codex_is_asked_about_a_login_in_the_keyring(home):
    program = home / "codex"
    program.write_text('#!/bin/sh\n[ "$*" = "login status" ] && echo "Logged in using ChatGPT" >&2\n')
    program.chmod(0o755)
    assert Codex({"PATH": str(home)}).provider({"cli_auth_credentials_store": "keyring"}).base_url == CHATGPT


def test_a_changed_login_is_noticed_but_a_chosen_upstream_stays(folder):
    (folder / "auth.json").write_text('{"auth_mode": "chatgpt"}')
    assert Codex({}).current_upstream({}, OPENAI) == CHATGPT
    assert [problem.fix for problem in Codex({}).problems({}, URL, OPENAI)] == ["trimtab install codex"]
    assert Codex({}).current_upstream({}, "https://corp.example/v1") == "https://corp.example/v1"


def test_a_custom_provider_keeps_its_id_and_never_gets_the_openai_key(folder):
    (folder / "auth.json").write_text('{"OPENAI_API_KEY": "openai-key"}')
    assert Codex({}).provider(CUSTOM).credentials == {}
    assert Codex({"K": "k"}).provider(CUSTOM).credentials == {"authorization": "Bearer k"}
    assert Codex({}).redirect(CUSTOM, URL, "x").values == {("model_providers", "corp", "base_url"): URL}


def test_a_provider_without_an_entry_is_refused():
    with pytest.raises(ConfigError, match=r"'ollama'.*model_providers"):
        Codex({}).provider({"model_provider": "ollama"})


def test_a_run_follows_the_profile_that_it_names(folder, tmp_path):
    (folder / "work.config.toml").write_text(
        'model_provider = "w"\n[model_providers.w]\nbase_url = "https://w.example"'
    )
    launch = Codex({}).launch(["exec", "-p", "work", "--", "-p other"])
    assert launch.provider.base_url == "https://w.example"
    override = f'model_providers.w.base_url="{URL}"'
    assert launch.arguments(URL, tmp_path) == ["-c", override, "exec", "-p", "work", "--", "-p other"]


def test_an_address_on_the_command_line_becomes_the_upstream(tmp_path):
    launch = Codex({}).launch(["exec", "--config=openai_base_url=https://mine.example/v1", "-c", "model=m", "hi"])
    assert launch.provider.base_url == "https://mine.example/v1"
    assert launch.arguments(URL, tmp_path) == ["-c", "model=m", "-c", f'openai_base_url="{URL}"', "exec", "hi"]


META = codex("session_meta", base_instructions={"text": "Be brief."})
FIRST = [said("user", "one"), said("assistant", "ONE")]
SECOND = [said("user", "two"), said("assistant", "TWO")]
THIRD = [said("user", "three"), said("assistant", "THREE")]


def test_a_reply_is_all_that_the_model_wrote_in_a_row(tmp_path):
    log = read(
        tmp_path,
        [
            META,
            codex("response_item", type="additional_tools", role="developer", tools=[{"name": "exec"}]),
            said("developer", "Be brief."),
            codex("turn_context", model="gpt-5.4"),
            said("user", "go"),
            codex("event_msg", type="user_message", message="go"),
            codex("response_item", type="ghost_snapshot"),
            codex("response_item", type="reasoning", encrypted_content="sealed"),
            codex("response_item", type="web_search_call"),
            codex("response_item", type="custom_tool_call", call_id="c", name="exec", input="ls"),
            codex("response_item", type="custom_tool_call_output", call_id="c", output="files"),
            codex("event_msg", type="token_count", info={"last_token_usage": {"input_tokens": 900}}),
            codex("turn_context", model="gpt-5.5"),
            said("assistant", "done"),
        ],
    )
    first, second = replies(log)
    assert prompts(log) == ["go", "go reasoning other ls files"]
    assert (first.model, first.prompt_tokens, second.model, log.skipped) == ("gpt-5.4", 900, "gpt-5.5", 0)
    assert [item.text for item in first.setup.system] == ["Be brief."]
    assert "exec" in first.setup.tools.text


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (codex("compacted", message="summary"), "one two summary three"),
        (codex("compacted", message="", replacement_history=[said("user", "kept")["payload"]]), "kept three"),
        (codex("event_msg", type="thread_rolled_back", num_turns=1), "one ONE three"),
        (codex("event_msg", type="thread_rolled_back", num_turns=5), "three"),
    ],
)
def test_compaction_and_rollback_change_what_is_sent_next(tmp_path, change, expected):
    assert prompts(read(tmp_path, [META, *FIRST, *SECOND, change, *THIRD])) == ["one", "one ONE two", expected]


def test_a_fork_gets_its_earlier_history_from_the_rollout_that_it_names(tmp_path):
    numbered = [record | {"ordinal": at} for at, record in enumerate([META, *FIRST, *SECOND])]
    save(tmp_path / "archived_sessions" / "rollout-1-abc.jsonl", numbered)
    meta = codex("session_meta", history_base={"thread_id": "abc", "end_ordinal_exclusive": 3})
    fork = save(tmp_path / "sessions" / "2026" / "rollout-2-def.jsonl", [meta, *THIRD])
    assert prompts(read_log(Source(fork))) == ["one", "one ONE three"]


def test_early_rollouts_have_no_envelope(tmp_path):
    records = [{"record_type": "state"}, *(record["payload"] for record in FIRST + SECOND)]
    assert prompts(read(tmp_path, records)) == ["one", "one ONE two"]
