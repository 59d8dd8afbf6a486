import json
import sqlite3
from contextlib import closing

import pytest
import zstandard

from tests.adapters.agents.records import entry, prompts, read, replies
from trimtab.adapters.agents.base import ANTHROPIC
from trimtab.adapters.agents.log_sources import read_log, sources_in
from trimtab.adapters.agents.openclaw import OpenClaw
from trimtab.adapters.editing.config_file import ConfigFile
from trimtab.adapters.files import ConfigError

URL = "http://127.0.0.1:8746/via/openclaw"
CONFIG = """{
  models: { providers: {
    // my server
    mine: { baseUrl: 'https://mine.example/v1', apiKey: '${KEY}', models: [{ id: 'org/big' }, { id: 'small' }] },
  } },
  agents: {
    defaults: {
      model: { primary: 'mine/org/big', fallbacks: ['other/x'] },
      models: { 'mine/org/big': { alias: 'big', params: { cacheRetention: 'long' } } },
      modelPolicy: { allow: ['mine/org/big', 'other/*'] },
    },
    entries: { helper: { model: 'mine/small' }, outsider: { model: 'other/x' } },
  },
}
"""


def installed(text):
    agent = OpenClaw({})
    before = ConfigFile(agent.config_file, agent.syntax, text)
    return before.changed(agent.redirect(before.load(), URL, agent.provider(before.load()).base_url))


def edited(document, old, new):
    assert old in document.text
    return ConfigFile(document.file, document.syntax, document.text.replace(old, new))


@pytest.mark.parametrize(
    ("environ", "expected"),
    [
        ({}, ".openclaw/openclaw.json"),
        ({"OPENCLAW_PROFILE": "work"}, ".openclaw-work/openclaw.json"),
        ({"OPENCLAW_HOME": "~/svc"}, "svc/.openclaw/openclaw.json"),
        ({"OPENCLAW_HOME": "~/svc", "OPENCLAW_STATE_DIR": "~/state"}, "state/openclaw.json"),
        ({"OPENCLAW_STATE_DIR": "~/state", "OPENCLAW_CONFIG_PATH": "~/c.json5"}, "c.json5"),
    ],
)
def test_path_variables_are_honoured(home, environ, expected):
    assert OpenClaw(environ).config_file == home / expected


def test_a_declared_provider_is_copied_with_the_settings_of_its_models():
    config = installed(CONFIG)[0].load()
    providers, defaults = config["models"]["providers"], config["agents"]["defaults"]
    assert providers["trimtab"] == {**providers["mine"], "baseUrl": URL}
    assert providers["mine"]["baseUrl"] == "https://mine.example/v1"
    assert defaults["model"] == {"primary": "trimtab/org/big", "fallbacks": ["other/x"]}
    assert defaults["models"]["trimtab/org/big"] == {"params": {"cacheRetention": "long"}}
    assert defaults["modelPolicy"]["allow"] == ["mine/org/big", "other/*", "trimtab/org/big"]
    assert config["agents"]["entries"] == {"helper": {"model": "trimtab/small"}, "outsider": {"model": "other/x"}}


def test_a_default_model_given_by_its_alias_is_switched_too():
    config = installed(CONFIG.replace("primary: 'mine/org/big'", "primary: 'big'"))[0].load()
    assert config["agents"]["defaults"]["model"]["primary"] == "trimtab/org/big"


def test_undoing_after_a_switch_to_another_of_our_models_selects_its_original():
    after, undo = installed(CONFIG)
    restored = edited(after, 'primary: "trimtab/org/big"', 'primary: "trimtab/small"').restored(undo)
    assert restored.load()["agents"]["defaults"]["model"]["primary"] == "mine/small"
    assert "trimtab" not in restored.text
    assert "// my server" in restored.text


def test_an_edited_copy_is_kept_but_no_longer_points_at_the_gateway():
    after, undo = installed(CONFIG)
    copy = edited(after, '"id": "small"', '"id": "new"').restored(undo).load()["models"]["providers"]["trimtab"]
    assert copy["baseUrl"] == "https://mine.example/v1"
    assert copy["models"][1] == {"id": "new"}


def test_a_bundled_provider_keeps_its_name_under_which_its_keys_are_stored():
    text = "{agents: {defaults: {model: 'anthropic/claude'}}}"
    after, undo = installed(text)
    assert after.load()["models"]["providers"] == {"anthropic": {"baseUrl": URL, "api": "anthropic-messages"}}
    assert after.load()["agents"]["defaults"]["model"] == "anthropic/claude"
    assert undo.substitutes == {URL: ANTHROPIC}


def test_caching_that_openclaw_ties_to_the_address_stays_on():
    text = CONFIG.replace("mine.example", "openrouter.ai/api").replace("org/big", "anthropic/claude")
    claude, other = installed(text)[0].load()["models"]["providers"]["trimtab"]["models"]
    assert claude["compat"] == {"cacheControlFormat": "anthropic"}
    assert "compat" not in other


def test_variables_in_the_address_and_the_key_are_filled_in():
    config = OpenClaw.syntax.load(CONFIG.replace("mine.example", "${SERVER}"))
    provider = OpenClaw({"SERVER": "s.example", "KEY": "k"}).provider(config)
    assert (provider.base_url, provider.credentials) == ("https://s.example/v1", {"authorization": "Bearer k"})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "no default model"),
        ("{agents: {$include: 'agents.json5'}}", r"\$include"),
        ("{agents: {defaults: {model: 'google/gemini'}}}", "models.providers.google.baseUrl"),
        (CONFIG.replace("apiKey", "api: 'ollama', apiKey"), "speaks ollama"),
        (
            "{agents: {defaults: {model: 'openai/x'}}, auth: {profiles: {a: {provider: 'openai', mode: 'oauth'}}}}",
            "login",
        ),
    ],
)
def test_what_cannot_be_routed_is_refused_with_its_cause(text, cause):
    with pytest.raises(ConfigError, match=cause):
        installed(text)


CALL = [
    {"type": "thinking", "thinking": "hm", "thinkingSignature": "s"},
    {"type": "toolCall", "id": "c", "name": "exec", "arguments": {"command": "ls"}},
]
SESSION = [
    {"type": "session", "version": 4, "id": "s"},
    entry("1", None, "user", "go"),
    entry("2", "1", "assistant", CALL, api="anthropic-messages", usage={"input": 5, "cacheRead": 60, "output": 9}),
    entry("3", "2", "toolResult", [{"type": "text", "text": "files"}], toolCallId="c"),
    {"type": "custom", "id": "4", "parentId": "3"},
    entry("5", "4", "assistant", [], stopReason="error"),
    entry("6", "5", "assistant", [{"type": "text", "text": "done"}]),
]
PROMPTS = ["go", "go reasoning ls files"]


def test_calls_thinking_and_usage_are_read_and_a_failed_reply_is_not(tmp_path):
    log = read(tmp_path, SESSION)
    first = replies(log)[0]
    assert prompts(log) == PROMPTS
    assert (first.items[0].signed, first.prompt_tokens, first.output_tokens, log.skipped) == (True, 65, 9, 0)


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"type": "compaction", "summary": "summary", "firstKeptEntryId": "4"}, "summary done next"),
        ({"type": "reset"}, "next"),
        ({"type": "leaf", "targetId": "3"}, "go reasoning ls files next"),
    ],
)
def test_entries_that_change_the_history(tmp_path, change, expected):
    after = [change | {"id": "7", "parentId": "6"}, entry("8", "7", "user", "next"), entry("9", "8", "assistant", "ok")]
    assert prompts(read(tmp_path, SESSION + after)) == [*PROMPTS, expected]


def test_entries_without_ids_follow_each_other(tmp_path):
    bare = [{name: value for name, value in record.items() if name not in ("id", "parentId")} for record in SESSION]
    assert prompts(read(tmp_path, bare)) == PROMPTS


@pytest.mark.parametrize("in_use", [False, True])
def test_the_database_is_read_and_left_as_it_was(tmp_path, in_use):
    file = tmp_path / "a #1?" / "openclaw-agent.sqlite"
    file.parent.mkdir()
    with closing(sqlite3.connect(file, isolation_level=None)) as database:
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("CREATE TABLE transcript_events (session_id, seq, created_at, event_json, event_zstd)")
        for session in ("first", "second"):
            for at, text in enumerate(map(json.dumps, SESSION)):
                event = (None, zstandard.compress(text.encode())) if at == 3 else (text, None)
                database.execute("INSERT INTO transcript_events VALUES (?, ?, ?, ?, ?)", (session, at, at, *event))
        if not in_use:
            database.close()
        before = sorted(file.parent.iterdir())
        assert [prompts(read_log(source)) for source in sources_in(file)] == [PROMPTS, PROMPTS]
        assert sorted(file.parent.iterdir()) == before
