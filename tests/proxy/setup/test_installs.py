import json
import os
import tomllib

import pytest

from trimtab.adapters.agents import AGENTS
from trimtab.proxy.settings import load_settings
from trimtab.proxy.setup import background_gateway

OPENCLAW = """{
  // 私の設定
  models: { providers: { mine: { baseUrl: "https://mine.example/v1", apiKey: "sk-secret", models: [{ id: "m" }] } } },
  agents: { defaults: { model: { primary: "mine/m" } } },
}
"""
CLAUDE = '{\n  "model": "opus",\n  "env": {"ANTHROPIC_API_KEY": "sk-secret"}\n}\n'


@pytest.fixture(autouse=True)
def no_gateway(monkeypatch):
    """These tests are about files. Those in test_background_gateway.py start the gateway."""
    monkeypatch.setattr(background_gateway, "move", lambda settings: None)


def snapshot(home):
    return {file: file.read_bytes() for file in home.rglob("*") if file.is_file()}


def upstreams():
    return {name: str(route.upstream) for name, route in load_settings().routes.items()}


def write_config(agent, text):
    file = AGENTS[agent]({}).config_file
    file.parent.mkdir(exist_ok=True)
    file.write_bytes(text.encode())
    return file


@pytest.mark.parametrize("windows", [False, True])
@pytest.mark.parametrize("agent", AGENTS)
def test_installing_twice_and_uninstalling_restores_every_byte(trimtab, home, codex_file, agent, windows):
    text = {"codex": codex_file.read_text(), "openclaw": OPENCLAW, "claude-code": CLAUDE}[agent]
    file = write_config(agent, "\ufeff" + text.replace("\n", "\r\n") if windows else text)
    file.chmod(0o640)
    before = snapshot(home)
    output = trimtab("install", agent)
    installed = snapshot(home)
    assert f"/via/{agent}".encode() in installed[file]
    assert "sk-secret" not in output
    assert [path for path, content in installed.items() if b"sk-secret" in content] in ([], [file])
    assert "needs no change" in trimtab("install", agent)
    assert snapshot(home) == installed
    trimtab("uninstall", agent)
    settings_file = load_settings().file
    assert {**snapshot(home), settings_file: None} == {**before, settings_file: None}
    assert upstreams() == {}
    assert file.stat().st_mode & 0o777 == 0o640


def test_codex_changes_one_address_and_keeps_its_profiles(trimtab, codex_file, upstream):
    before = codex_file.read_text()
    trimtab("install", "codex")
    url = f"http://127.0.0.1:{load_settings().port}/via/codex/v1"
    assert codex_file.read_text() == before.replace(f"{upstream.url}/corp/v1", url)
    assert upstreams() == {"codex": f"{upstream.url}/corp/v1"}
    assert load_settings().routes["codex"].project == "auto"


def test_uninstalling_keeps_later_edits(trimtab, codex_file):
    before = codex_file.read_text()
    trimtab("install", "codex")
    codex_file.write_text(codex_file.read_text().replace("tiny", "huge") + "# later\n")
    trimtab("install", "codex")
    trimtab("uninstall", "codex")
    assert codex_file.read_text() == before.replace("tiny", "huge") + "# later\n"


def test_installing_again_follows_a_switch_of_provider_on_a_new_route(trimtab, codex_file, upstream):
    trimtab("install", "codex")
    codex_file.write_text(codex_file.read_text().replace('model_provider = "corp"\n', "", 1))
    load_settings().file.write_text(load_settings().file.read_text().replace('"auto"', '"mine"'))
    trimtab("install", "codex")
    assert load_settings().routes["codex-2"].project == "mine"
    config = tomllib.loads(codex_file.read_text())
    assert config["model_providers"]["corp"]["base_url"] == f"{upstream.url}/corp/v1"
    assert config["openai_base_url"].endswith("/via/codex-2/v1")
    assert upstreams() == {"codex-2": "https://api.openai.com/v1"}  # an open session still has the former's key
    trimtab("uninstall", "codex")
    assert "/via/" not in codex_file.read_text() and upstreams() == {}
    assert "not installed" in trimtab("uninstall", "codex")


def test_installing_again_follows_a_chatgpt_login(trimtab, home):
    trimtab("install", "codex")
    (home / ".codex" / "auth.json").write_text('{"auth_mode": "chatgpt"}')
    assert "trimtab install codex" in trimtab("status", code=1)
    trimtab("install", "codex")
    assert upstreams() == {"codex": "https://chatgpt.com/backend-api/codex"}
    trimtab("uninstall", "codex")
    assert not (home / ".codex" / "config.toml").exists()


def test_an_upstream_from_the_shell_outlasts_that_shell(trimtab, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "https://corp.example/anthropic")
    trimtab("install", "claude-code")
    monkeypatch.delenv("ANTHROPIC_BASE_URL")
    trimtab("install", "claude-code")
    assert upstreams() == {"claude-code": "https://corp.example/anthropic"}


def test_two_homes_of_one_agent_get_a_route_each(trimtab, home, codex_file, monkeypatch):
    trimtab("install", "codex")
    monkeypatch.setenv("CODEX_HOME", str(home / "second"))
    trimtab("install", "codex", "--upstream", "https://second.example")
    assert upstreams()["codex-2"] == "https://second.example/v1"
    trimtab("uninstall", "codex")
    assert list(upstreams()) == ["codex"]
    assert "/via/codex/" in codex_file.read_text()


def test_a_base_url_without_a_version_gets_none(trimtab, codex_file):
    codex_file.write_text(codex_file.read_text().replace("/corp/v1", "/corp"))
    trimtab("install", "codex")
    assert '/via/codex"' in codex_file.read_text()


def test_a_dry_run_changes_nothing(trimtab, home, codex_file):
    before = snapshot(home)
    assert "model_providers.corp.base_url" in trimtab("install", "codex", "--dry-run")
    assert snapshot(home) == before
    trimtab("install", "codex")
    installed = snapshot(home)
    assert "Would change" in trimtab("uninstall", "codex", "--dry-run")
    assert snapshot(home) == installed


@pytest.mark.parametrize("agent", AGENTS)
def test_a_file_that_does_not_parse_is_left_alone(trimtab, home, agent):
    file = write_config(agent, "\n\n{ ] =\n")
    before = snapshot(home)
    output = trimtab("install", agent, code=1)
    assert str(file) in output
    assert "line 3" in output
    assert snapshot(home) == before


@pytest.mark.parametrize(
    ("address", "cause"), [("localhost:{port}", "http://"), ("http://localhost:{port}", "gateway")]
)
def test_an_unusable_provider_address_is_refused(trimtab, home, address, cause):
    address = address.format(port=load_settings().port)
    write_config("claude-code", json.dumps({"env": {"ANTHROPIC_BASE_URL": address}}))
    before = snapshot(home)
    assert cause in trimtab("install", "claude-code", code=1)
    assert snapshot(home) == before


@pytest.mark.parametrize(
    ("agent", "text", "cause"),
    [
        ("claude-code", '{"a": ' + "[" * 5_000 + "]" * 5_000 + "}", "cannot parse"),
        (
            "openclaw",
            '{agents: {defaults: {model: "openai/m"}}, models: {providers: {openai: {$include: "o.json"}}}}',
            "$include",
        ),
    ],
    ids=["deep", "included"],
)
def test_a_file_whose_provider_cannot_be_told_is_refused(trimtab, home, agent, text, cause):
    write_config(agent, text)
    before = snapshot(home)
    assert cause in trimtab("install", agent, code=1)
    assert snapshot(home) == before


def test_a_new_port_is_saved_unless_another_agent_needs_the_old_one(trimtab, codex_file, free_port):
    trimtab("install", "codex")
    port = free_port()
    assert "uninstall codex" in trimtab("install", "claude-code", "--port", str(port), code=1)
    trimtab("install", "codex", "--port", str(port))
    assert load_settings().port == port
    assert f":{port}/via/codex" in codex_file.read_text()


def test_a_skill_that_the_user_edited_stays(trimtab):
    trimtab("install", "claude-code")
    skill = AGENTS["claude-code"]({}).skill_file
    assert f"report --state-dir {load_settings().state_dir}" in skill.read_text()
    skill.write_text("mine")
    trimtab("install", "claude-code")
    trimtab("uninstall", "claude-code")
    assert skill.read_text() == "mine"


def test_uninstalling_with_the_wrong_state_folder_says_so(trimtab, home, codex_file):
    assert "not installed" in trimtab("uninstall", "codex")
    trimtab("install", "codex")
    assert "--state-dir" in trimtab("uninstall", "codex", "--state-dir", str(home / "other"), code=1)


def test_a_gateway_that_would_turn_the_agent_away_is_refused(trimtab, codex_file, monkeypatch):
    monkeypatch.setenv("TRIMTAB_REQUIRE_KEYS", "true")
    assert "access keys" in trimtab("install", "codex", code=1)
    assert "/via/" not in codex_file.read_text()


@pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="needs root")
@pytest.mark.parametrize("agent", AGENTS)
def test_what_root_writes_in_a_users_home_is_the_users(trimtab, home, codex_file, agent, monkeypatch):
    def of_others():
        return [path for path in home.rglob("*") if (path.stat().st_uid, path.stat().st_gid) != (4321, 8765)]

    monkeypatch.setenv("TRIMTAB_STATE_DIR", str(home / "new" / "state"))
    monkeypatch.setenv("TRIMTAB_PORT", str(tomllib.loads((home / "state/trimtab.toml").read_text())["port"]))
    write_config("openclaw", OPENCLAW)
    for path in (home, *home.rglob("*")):
        os.chown(path, 4321, 8765)

    for command in (["install", agent], ["mode", "aggressive"], ["uninstall", agent], ["keys", "add", "ada"]):
        trimtab(*command)
        assert of_others() == [], command


def with_password(agent, codex_file, address):
    text = {
        "codex": f"openai_base_url = '{address}'\n",
        "openclaw": OPENCLAW.replace("https://mine.example/v1", address),
        "claude-code": json.dumps({"env": {"ANTHROPIC_BASE_URL": address}}).replace("/", "\\/"),
    }
    return write_config(agent, text[agent])


@pytest.mark.parametrize("flags", [[], ["--upstream", "https://you:hunter2@other.example"]])
@pytest.mark.parametrize("address", ["https://me:hunter2@corp.example/v1", "https://corp.example/v1?key=hunter2"])
@pytest.mark.parametrize("agent", AGENTS)
def test_a_password_is_copied_only_to_the_settings_and_comes_back(trimtab, home, codex_file, agent, address, flags):
    file = with_password(agent, codex_file, address)
    before = file.read_bytes()

    output = trimtab("install", agent, *flags)
    installed = snapshot(home)
    output += trimtab("install", agent, *flags)
    assert snapshot(home) == installed
    assert {path for path, content in installed.items() if b"hunter2" in content} - {file} == {load_settings().file}

    output += trimtab("status", code=1) + trimtab("uninstall", agent)
    assert file.read_bytes() == before
    assert "hunter2" not in output


def test_without_its_key_a_receipt_undoes_all_but_the_password(trimtab, codex_file):
    settings = load_settings().file.read_text()
    with_password("codex", codex_file, "https://me:hunter2@corp.example/v1")
    trimtab("install", "codex")
    load_settings().file.write_text(settings)

    assert "add the password" in trimtab("uninstall", "codex")
    assert tomllib.loads(codex_file.read_text()) == {"openai_base_url": "https://corp.example/v1"}
