"""Installing for a team's gateway, checking it, and running through it."""

import json
import subprocess
import sys
import tomllib
from contextlib import closing
from pathlib import Path

import httpx2
import pytest
import sqlalchemy as sql

from tests.proxy.setup.test_installs import CLAUDE, OPENCLAW, snapshot, write_config
from tests.support.upstream import Upstream, as_json, error
from trimtab.adapters.agents import AGENTS
from trimtab.adapters.agents.base import KEY_PLACEHOLDER, Enrolment
from trimtab.adapters.store.database import Database
from trimtab.adapters.store.keys import PREFIX, Keys
from trimtab.adapters.store.runs import runs
from trimtab.proxy.processes import running_gateways
from trimtab.proxy.run_prefix import MASKED_PREFIX, appended, masked
from trimtab.proxy.settings import load_settings
from trimtab.proxy.setup import background_gateway
from trimtab.proxy.team_routes import Terms, UpstreamTerms

CONFIGS = {
    "codex": ("codex", '# mine\nmodel = "m"\n\n[features]\napps = false\n'),
    "codex-custom": (
        "codex",
        'model_provider = "c"\n[model_providers.c]\nbase_url = "https://c.example/v1"\n'
        'experimental_bearer_token = "sk-secret"\nhttp_headers = { X-Mine = "1" }\n[tui]\nx = 1\n',
    ),
    "codex-dotted": ("codex", 'model_providers.d.name = "d"\nmodel = "m"\n'),
    "codex-command": (
        "codex",
        'model_provider = "c"\n[model_providers.c]\nbase_url = "https://c.example/v1"\nauth.command = "vault"\n',
    ),
    "claude": ("claude-code", CLAUDE),
    "claude-helper": ("claude-code", '{"apiKeyHelper": "echo sk-secret"}'),
    "openclaw": ("openclaw", OPENCLAW),
    "openclaw-bundled": (
        "openclaw",
        '{models: {providers: {anthropic: {apiKey: "sk-secret"}}}, agents: {defaults: {model: "anthropic/m"}}}',
    ),
}
SDK_PROGRAM = """
import sys, anthropic, openai
hello = {"model": "m", "messages": [{"role": "user", "content": "Hello."}]}
openai.OpenAI().chat.completions.create(**hello, user="bob")
anthropic.Anthropic().messages.create(**hello, max_tokens=9)
sys.exit(3)
"""
PLAIN_PROGRAM = """
import os, urllib.request as web
body = b'{"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "Hello."}]}'
for sdk, path, header, scheme in [
    ("OPENAI", "/chat/completions", "authorization", "Bearer "), ("ANTHROPIC", "/v1/messages", "x-api-key", "")
]:
    headers = {header: scheme + os.environ[sdk + "_API_KEY"], "content-type": "application/json"}
    web.urlopen(web.Request(os.environ[sdk + "_BASE_URL"] + path, body, headers)).read()
"""


class Team:
    """A gateway with the tenant ada, whose key is in TEAM_KEY."""

    def __init__(self, start, provider, folder, monkeypatch, lends):
        self.provider, self.folder = provider, folder
        with closing(Database(folder)) as database:
            self.key, self.other_key = Keys(database).add("ada"), Keys(database).add("eve")
        monkeypatch.setenv("TEAM_KEY", self.key)
        monkeypatch.setenv("HELD", "held-key")
        lending = {"upstream_key_variable": "HELD"} if lends else {}
        routes = {"chatgpt": {"upstream": f"{provider.url}/backend-api/codex"}}
        self.gateway = start(upstream=provider.url, state_dir=folder, routes=routes, **lending)
        self.flags = ("--gateway", self.gateway.url, "--key-variable", "TEAM_KEY")

    def revoke(self):
        Keys(self.gateway.services.database).revoke("ada")
        while self.gateway.http.get("/trimtab/access", headers={"x-trimtab-key": self.key}).is_success:
            pass

    def exit_codes(self):
        with self.gateway.services.database.transaction() as connection:
            return list(map(tuple, connection.execute(sql.select(runs.c.run_id, runs.c.tenant, runs.c.exit_code))))


@pytest.fixture
def team_that(start, tmp_path_factory, monkeypatch):
    monkeypatch.setattr("trimtab.proxy.app.UPKEEP_SECONDS", 0.02)
    with closing(Upstream()) as provider:
        provider.default = lambda request, say=provider.default: as_json({}) if request.method == "GET" else say
        yield lambda lends: Team(start, provider, tmp_path_factory.mktemp("team"), monkeypatch, lends)
        received = "".join(f"{one.path}{one.headers}{one.raw}" for one in provider.received)
        assert PREFIX not in received and MASKED_PREFIX not in received


@pytest.fixture
def team(team_that):
    return team_that(lends=True)


def offline(whose_key="gateway", url="https://team.example"):
    return "--gateway", url, "--key-variable", "TEAM_KEY", "--provider-key", whose_key


@pytest.mark.parametrize("whose_key", ["gateway", "own"])
@pytest.mark.parametrize("config", CONFIGS)
def test_an_install_stores_only_the_name_and_is_undone_to_the_byte(trimtab, home, monkeypatch, config, whose_key):
    monkeypatch.setenv("TEAM_KEY", PREFIX + "k" * 43)
    agent, text = CONFIGS[config]
    file, settings = write_config(agent, text), load_settings()
    before = snapshot(home)

    output = trimtab("install", agent, *offline(whose_key))
    installed = snapshot(home)
    assert b"TEAM_KEY" in installed[file] and b"https://team.example" in installed[file]
    assert not [path for path, content in installed.items() if PREFIX.encode() in content]
    assert {path for path, content in installed.items() if b"sk-secret" in content} <= {file}
    assert running_gateways(settings.state_dir) == []
    assert "needs no change" in trimtab("install", agent, *offline(whose_key))
    assert snapshot(home) == installed

    output += trimtab("uninstall", agent)
    assert {**snapshot(home), settings.file: None} == {**before, settings.file: None}
    assert load_settings().routes == {}
    assert "sk-secret" not in output and PREFIX not in output


@pytest.mark.parametrize("config", CONFIGS)
def test_switching_between_local_and_team_leaves_nothing_of_the_other(trimtab, monkeypatch, config):
    monkeypatch.setattr(background_gateway, "move", lambda settings: None)
    agent, text = CONFIGS[config]
    file = write_config(agent, text)
    trimtab("install", agent)
    local, routes = file.read_text(), load_settings().routes

    for whose_key in ("gateway", "own"):
        trimtab("install", agent, *offline(whose_key))
        assert "/via/" not in file.read_text()
    assert load_settings().routes == {}
    trimtab("install", agent)
    assert (file.read_text(), load_settings().routes) == (local, routes)
    trimtab("install", agent, *offline())
    trimtab("uninstall", agent)
    assert file.read_text() == text


@pytest.mark.parametrize("config", CONFIGS)
def test_after_later_edits_uninstalling_still_removes_every_mention_of_the_key(trimtab, config):
    agent, text = CONFIGS[config]
    file = write_config(agent, text)
    original = AGENTS[agent]({}).document().load()
    trimtab("install", agent, *offline())
    file.write_text(file.read_text() + "\n")
    trimtab("uninstall", agent)
    assert AGENTS[agent]({}).document().load() == original


def test_an_edited_copy_of_a_provider_never_sends_the_access_key_to_the_original(trimtab):
    file = write_config("openclaw", OPENCLAW)
    trimtab("install", "openclaw", *offline())
    file.write_text(
        file.read_text().replace('"baseUrl": "https://team', '"timeoutSeconds": 9, "baseUrl": "https://team')
    )
    trimtab("uninstall", "openclaw")
    assert "TEAM_KEY" not in file.read_text() and "mine/m" in file.read_text()


def test_claude_code_is_given_the_key_only_for_the_gateway_and_any_name_as_text(trimtab, monkeypatch):
    monkeypatch.setenv("TRIMTAB_USER", "o'neil $(id) 100%s é")
    assert 'customHeadersHelper: (not set) -> [ "$ANTHROPIC' in trimtab("install", "claude-code", *offline())
    config = AGENTS["claude-code"]({}).document().load()

    def printed(name, **changed):
        variables = {"TEAM_KEY": "the-key", "ANTHROPIC_BASE_URL": "https://team.example"} | changed
        return subprocess.run(config[name], shell=True, env=variables, text=True, capture_output=True).stdout

    assert printed("apiKeyHelper") == f"{KEY_PLACEHOLDER}\n"
    assert json.loads(printed("customHeadersHelper", CLAUDE_CODE_USE_BEDROCK="0")) == {
        "X-Trimtab-Key": "the-key",
        "X-Trimtab-Login": "o%27neil%20%24%28id%29%20100%25s%20%C3%A9",
        "X-Trimtab-Project": "auto",
    }
    for elsewhere in (
        {"ANTHROPIC_BASE_URL": "https://team.example.org"},
        {"CLAUDE_CODE_USE_BEDROCK": "1"},
        {"CLAUDE_CODE_USE_FOUNDRY": "True"},
    ):
        assert printed("customHeadersHelper", **elsewhere) == ""


def test_the_placeholder_asks_for_the_gateways_provider_key_and_admits_nobody(team):
    headers = {"authorization": f"Bearer {KEY_PLACEHOLDER}", "x-api-key": "a stale key"}
    assert team.gateway.http.get("/v1/models", headers=headers).status_code == 401
    team.gateway.http.get("/v1/models", headers=headers | {"x-trimtab-key": team.key})
    sent = str(team.provider.last.headers)
    assert "held-key" in sent and KEY_PLACEHOLDER not in sent and "stale" not in sent


def test_under_run_claude_codes_helper_prints_only_the_masked_key(tmp_path):
    write_config("claude-code", '{"apiKeyHelper": "echo mine"}')
    run = AGENTS["claude-code"]({}).launch([]).invocation("url", tmp_path, Enrolment("TEAM_KEY", True, {}, "masked"))
    helper = json.loads(Path(run.arguments[1]).read_text())["apiKeyHelper"]
    assert subprocess.check_output(helper, shell=True, env=run.variables | {"TEAM_KEY": "the-key"}) == b"masked"


def test_an_openclaw_model_with_an_address_of_its_own_never_gets_the_access_key(trimtab, team, program):
    provider = (
        '{apiKey: "k", baseUrl: "https://a.example", models: [{id: "m"}, {id: "n", baseUrl: "https://b.example"}]}'
    )
    text = f'{{models: {{providers: {{mine: {provider}}}}}, agents: {{defaults: {{model: "mine/m"}}}}}}'
    file = write_config("openclaw", text)
    program("openclaw", "#!/bin/sh\n")
    assert "'n' has a baseUrl" in trimtab("install", "openclaw", *team.flags, code=1)
    assert "'n' has a baseUrl" in trimtab("run", *team.flags, "openclaw", "agent", code=1)
    assert file.read_text() == text


def test_a_key_of_ones_own_goes_to_another_provider_only_on_request(trimtab, team_that, program, monkeypatch):
    team, elsewhere = team_that(lends=False), UpstreamTerms("https://elsewhere.example/v1", lends_key=False)
    terms = Terms("ada", dict.fromkeys(("chat", "responses", "messages"), elsewhere))
    monkeypatch.setattr("trimtab.proxy.setup.team.Team.terms", lambda _: terms)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "own-key")
    program("claude", "#!/bin/sh\n")
    cause = "is for https://api.anthropic.com, and the gateway leads to https://elsewhere.example"

    assert cause in trimtab("doctor", *team.flags)
    assert cause in trimtab("install", "claude-code", *team.flags, code=1)
    assert cause in trimtab("run", *team.flags, "claude", code=1)
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "own-token")
    assert cause in trimtab("run", *team.flags, "sh", "-c", '[ -z "$ANTHROPIC_API_KEY$ANTHROPIC_AUTH_TOKEN" ]')
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "https://api.anthropic.com")
    assert cause in trimtab("run", *team.flags, "true", code=1)
    assert team.provider.received == []

    trimtab("doctor", *team.flags, "--provider-key", "own")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "https://elsewhere.example")
    trimtab("doctor", *team.flags)
    assert [request.headers["x-api-key"] for request in team.provider.received] == ["own-key"] * 2


def test_a_headers_helper_of_the_users_is_not_replaced(trimtab):
    file = write_config("claude-code", '{"customHeadersHelper": "mine"}')
    assert "customHeadersHelper" in trimtab("install", "claude-code", *offline(), code=1)
    assert file.read_text() == '{"customHeadersHelper": "mine"}'


@pytest.mark.parametrize("lends", [True, False])
def test_the_gateway_says_whose_provider_key_is_used(trimtab, team_that, codex_file, monkeypatch, lends):
    team = team_that(lends)
    monkeypatch.setenv("CORP_KEY", "own-key")
    assert "as the tenant ada" in trimtab("install", "codex", *team.flags)
    entry = tomllib.loads(codex_file.read_text())["model_providers"]["corp"]
    assert entry["env_key"] == ("TEAM_KEY" if lends else "CORP_KEY")
    assert entry["env_http_headers"] == {"X-Trimtab-Key": "TEAM_KEY"}

    assert "FAIL" not in trimtab("status")
    assert team.provider.received == []
    assert "a request gets through" in trimtab("doctor")
    (request,) = team.provider.received
    assert (request.method, request.path) == ("GET", "/v1/models")
    assert request.headers["authorization"] == ("Bearer held-key" if lends else "Bearer own-key")

    team.provider.script.append(error(401, "no"))
    assert ("refuses the gateway's provider key" if lends else "refuses your own") in trimtab("doctor", code=1)


@pytest.mark.parametrize("agent", AGENTS)
def test_doctor_names_why_a_request_would_not_get_through(trimtab, team, monkeypatch, agent):
    file = write_config(agent, {"codex": "", "claude-code": CLAUDE, "openclaw": OPENCLAW}[agent])
    trimtab("install", agent, *team.flags)
    assert "takes the gateway's provider key" in trimtab("doctor")

    for key, cause in [
        ("", "TEAM_KEY is not set"),
        ("sk-of-a-provider", "does not hold an access key"),
        (f"{team.key}\n", "line end"),
        (PREFIX + "x" * 43, "unknown or revoked"),
    ]:
        monkeypatch.setenv("TEAM_KEY", key)
        output = trimtab("doctor", code=1)
        assert cause in output and (not key or key.strip() not in output)

    monkeypatch.setenv("TEAM_KEY", team.key)
    installed = file.read_text()
    file.write_text(installed.replace("TEAM_KEY", "OTHER"))
    assert "sends no access key" in trimtab("doctor", code=1)
    file.write_text(installed.replace(team.gateway.url, "https://elsewhere.example"))
    assert "bypasses the gateway" in trimtab("doctor", code=1)
    file.write_text(installed)
    team.revoke()
    assert "unknown or revoked" in trimtab("doctor", code=1)
    team.gateway.close()
    assert "does not answer" in trimtab("doctor", code=1)


def test_doctor_checks_a_gateway_without_an_install(trimtab, team):
    assert trimtab("doctor", *team.flags).count("a request gets through") == 2
    assert {request.method for request in team.provider.received} == {"GET"}
    assert "m answered the ping" in trimtab("doctor", *team.flags, "--ping", "--model", "m")


def test_a_gateway_that_refuses_the_key_changes_no_file_and_runs_no_command(trimtab, team, home, codex_file, upstream):
    before = snapshot(home)
    assert "no route named 'none'" in trimtab(
        "install", "codex", "--gateway", f"{team.gateway.url}/via/none", *team.flags[2:], code=1
    )
    assert "does not answer as a gateway" in trimtab(
        "install", "codex", "--gateway", upstream.url, *team.flags[2:], code=1
    )
    team.revoke()
    assert "revoked" in trimtab("install", "codex", *team.flags, code=1)
    assert "revoked" in trimtab("run", *team.flags, "--", "touch", "ran", code=1)
    assert snapshot(home) == before


def test_a_chatgpt_login_needs_a_route_that_leads_there(trimtab, team_that, monkeypatch):
    team = team_that(lends=False)
    write_config("codex", "").with_name("auth.json").write_text('{"auth_mode": "chatgpt"}')
    monkeypatch.setattr("trimtab.adapters.agents.codex.OPENAI", team.provider.url)
    assert "add a route" in trimtab("install", "codex", *team.flags, code=1)

    trimtab("install", "codex", "--gateway", f"{team.gateway.url}/via/chatgpt/v1/", *team.flags[2:])
    assert "a login of your own cannot be checked" in trimtab("doctor")
    assert team.provider.last.path == "/backend-api/codex/models"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["install", "codex", "--gateway", "https://t.example"], "both --gateway"),
        (["install", "codex", "--key-variable", "K"], "both --gateway"),
        (["install", "codex", "--gateway", "t.example", "--key-variable", "K"], "https://"),
        (["install", "codex", "--gateway", "https://t.example", "--key-variable", "ttk_secret"], "not the key"),
        (["install", "codex", "--gateway", "https://a:secret@t.example", "--key-variable", "K"], "without a password"),
        (["install", "codex", "--gateway", "https://t.example", "--key-variable", "TRIMTAB_TEAM"], "ends in _KEY"),
        (["install", "codex", *offline(), "--port", "1", "--no-service"], "--port, --no-service: only for"),
        (["install", "codex", *offline(), "--upstream", "https://u.example"], "--upstream: only for"),
        (["run", *offline(), "--holdout", "0.5", "--mode", "normal", "true"], "--mode, --holdout: only for"),
    ],
)
def test_flags_that_do_not_fit_are_refused_without_quoting_a_key(trimtab, home, arguments, cause):
    before = snapshot(home)
    output = trimtab(*arguments, code=2 if "both" in cause or "only" in cause else 1)
    assert cause in output and "secret" not in output
    assert snapshot(home) == before


def test_the_keys_variable_may_have_trimtabs_prefix(trimtab, team, monkeypatch):
    monkeypatch.setenv("TRIMTAB_KEY", team.key)
    trimtab("install", "codex", "--gateway", team.gateway.url, "--key-variable", "TRIMTAB_KEY")
    trimtab("doctor")


@pytest.mark.parametrize("lends", [True, False])
def test_a_run_of_the_sdks_is_booked_with_its_identity_and_exit_code(trimtab, team_that, home, monkeypatch, lends):
    team = team_that(lends)
    for name, value in {"OPENAI_API_KEY": "own-key", "ANTHROPIC_API_KEY": "own-key", "TRIMTAB_USER": "zoë"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("TRIMTAB_RUN_ID", "job/7 #1")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(home / "summary.md"))
    label = "ночь & 100%\r\nX-Trimtab-Mode: off"

    output = trimtab("run", *team.flags, "--label", label, "--", sys.executable, "-c", SDK_PROGRAM, code=3)

    assert output.startswith("trimtab: 2 requests cost")
    assert "| Requests | 2 |" in (home / "summary.md").read_text()
    rows = team.gateway.rows(2)
    assert [row.user for row in rows] == ["zoë:bob", "zoë"]
    assert {(row.tenant, row.run_id, row.project, row.label, row.mode) for row in rows} == {
        ("ada", "job/7 #1", str(home / "project"), label.replace("\r\n", "??"), "normal")
    }
    assert team.exit_codes() == [("job/7 #1", "ada", 3)]
    key = "held-key" if lends else "own-key"
    assert [request.headers["authorization"] for request in team.provider.received] == [f"Bearer {key}"] * 2
    assert not (load_settings().state_dir / "trimtab.db").exists()


@pytest.mark.parametrize("lends", [True, False])
def test_a_program_that_sends_only_the_api_key_gets_through(trimtab, team_that, monkeypatch, lends):
    team = team_that(lends)
    monkeypatch.setenv("OPENAI_API_KEY", "own.key")
    monkeypatch.setenv("ANTHROPIC_API_KEY", appended("own.key", masked(team.other_key, "of an outer run")))

    assert "2 requests" in trimtab("run", *team.flags, "--", sys.executable, "-c", PLAIN_PROGRAM)

    key, (chat, messages) = "held-key" if lends else "own.key", team.provider.received
    assert (chat.headers["authorization"], messages.headers["x-api-key"]) == (f"Bearer {key}", key)
    assert {row.tenant for row in team.gateway.rows(2)} == {"ada"}


def test_without_the_runs_prefix_an_appended_key_admits_nobody_and_is_removed(team):
    headers = {"authorization": f"Bearer {appended('own-key', masked(team.key, ''))}"}
    assert team.gateway.http.get("/v1/models", headers=headers).status_code == 401
    team.gateway.http.get("/v1/models", headers=headers | {"x-trimtab-key": team.key})
    assert team.provider.last.headers["authorization"] == "Bearer own-key"


@pytest.mark.parametrize("lends", [True, False])
def test_a_client_with_a_base_url_of_its_own_does_not_give_the_access_key_away(
    trimtab, team_that, upstream, home, monkeypatch, lends
):
    team = team_that(lends)
    monkeypatch.setenv("OPENAI_API_KEY", "own-key")
    program = f"import openai; openai.OpenAI(base_url='{upstream.url}').chat.completions.create(model='m', messages=[])"
    trimtab("run", *team.flags, "--", sys.executable, "-c", program)

    ((_, headers, _),) = upstream.requests
    stray = headers["authorization" if lends else "x-trimtab-key"]
    assert "ttm_" in stray and team.key not in str(headers)
    for prefix in ("", "/trimtab/as/bWFzaz14"):  # mask=x
        assert team.gateway.http.get(f"{prefix}/v1/models", headers={"x-trimtab-key": stray}).status_code == 401


def test_a_gateway_that_fails_at_the_end_does_not_change_the_exit_code(trimtab, team):
    revoke = [sys.executable, "-m", "trimtab.proxy", "keys", "revoke", "ada", "--state-dir", str(team.folder)]
    assert "no summary" in trimtab("run", *team.flags, "--", *revoke)


def test_a_runs_route_is_confined_to_the_callers_tenant(trimtab, team, monkeypatch):
    def end(key, **body):
        return team.gateway.http.post("/trimtab/runs", json=body, headers={"x-trimtab-key": key})

    hello = {"model": "m", "messages": [{"role": "user", "content": "Hello."}]}
    team.gateway.http.post(
        "/v1/chat/completions", json=hello, headers={"x-trimtab-key": team.key, "x-trimtab-run": "r"}
    )

    assert end(team.other_key, run_id="r", exit_code=1).json()["requests"] == 0
    assert end(team.key, run_id="r", exit_code=-15).json()["requests"] == 1
    assert end("", run_id="r", exit_code=0).status_code == 401
    for wrong in ({"run_id": " ", "exit_code": 0}, {"run_id": "r", "exit_code": 2**70}, {"run_id": "r" * 9_000}):
        assert end(team.key, **wrong).status_code == 400
    assert team.exit_codes() == [("r", "eve", 1), ("r", "ada", -15)]


def test_the_prefix_of_a_run_admits_nobody_and_sets_no_other_header(team):
    def models(text, **headers):
        return httpx2.get(f"{team.gateway.url}/trimtab/as/{text}/v1/models", headers=headers, trust_env=False)

    assert models("cnVuPXI").status_code == 401
    assert models("not*base64").status_code == 400
    assert models("a2V5PXg", **{"x-trimtab-key": team.key}).status_code == 200  # key=x
    assert team.provider.last.path == "/v1/models"


RECORDER = f"""#!{sys.executable}
import json, os, pathlib, sys
files = [word for word in [*sys.argv[1:], os.environ.get("OPENCLAW_CONFIG_PATH", "")] if word.endswith(".json")]
public = [*sys.argv[1:], *(pathlib.Path(file).read_text() for file in files)]
pathlib.Path("seen").write_text(json.dumps([" ".join(public), os.environ.get("ANTHROPIC_CUSTOM_HEADERS", "")]))
"""


@pytest.mark.parametrize("lends", [True, False])
@pytest.mark.parametrize("installed", [True, False])
@pytest.mark.parametrize("config", ["codex", "claude", "openclaw"])
def test_an_agent_under_run_gets_headers_and_no_key_in_its_arguments_or_files(
    trimtab, team_that, program, home, monkeypatch, config, installed, lends
):
    monkeypatch.setattr("trimtab.proxy.team_routes.SETTLE_SECONDS", 0)
    team, (agent, text) = team_that(lends), CONFIGS[config]
    write_config(agent, text)
    program(AGENTS[agent].program, RECORDER)
    command = (AGENTS[agent].program, "agent")
    if installed:
        trimtab("install", agent, *team.flags)
        assert "only for a gateway on this machine" in trimtab("run", "--holdout", "0.5", *command, code=2)
        assert "is installed for" in trimtab("run", *offline(url=f"{team.gateway.url}/via/chatgpt"), *command, code=1)

    trimtab("run", *team.flags * (not installed), "--label", "a b", *command)

    public, headers = json.loads((home / "project" / "seen").read_text())
    assert team.gateway.url in public and "a%20b" in public + headers
    assert PREFIX not in public and "sk-secret" not in public
    assert len(team.exit_codes()) == 1
