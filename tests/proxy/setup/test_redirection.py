import json

import pytest

from trimtab.proxy.settings import load_settings
from trimtab.proxy.setup import SetupError
from trimtab.proxy.setup.local_gateways import configured_url
from trimtab.proxy.setup.redirection import agent_of, redirection

URL = "http://127.0.0.1:5"


def plan(*command, **flags):
    agent = agent_of(command[0])
    return redirection(load_settings(**flags), flags, list(command), agent and agent.launch(list(command[1:])))


def test_without_any_choice_each_format_goes_to_its_maker():
    load_settings().file.unlink()
    assert (plan("x").upstream, plan("x").messages_upstream) == (
        "https://api.openai.com/v1",
        "https://api.anthropic.com",
    )


def test_one_variable_does_not_draw_the_other_formats_key(monkeypatch):
    load_settings().file.unlink()
    monkeypatch.setenv("OPENAI_BASE_URL", "https://local.example/v1")
    assert (plan("x").upstream, plan("x").messages_upstream) == (
        "https://local.example/v1",
        "https://api.anthropic.com",
    )


def test_a_flag_beats_the_variable_which_beats_the_settings(monkeypatch, upstream):
    assert plan("x").upstream == f"{upstream.url}/v1"
    monkeypatch.setenv("OPENAI_BASE_URL", "https://variable.example/api")
    assert plan("x").upstream == "https://variable.example/api"
    assert plan("x").invocation(URL, None).variables["OPENAI_BASE_URL"] == URL
    assert plan("x", upstream="https://flag.example").upstream == "https://flag.example/v1"


def test_codex_gets_an_override_and_a_route_to_its_own_provider(codex_file, upstream, tmp_path):
    codex = plan("/bin/codex", "exec", "hi")
    override = f'model_providers.corp.base_url="{URL}/via/run/v1"'
    assert codex.invocation(URL, tmp_path).arguments == ["/bin/codex", "-c", override, "exec", "hi"]
    assert json.loads(codex.gateway_flags()["routes"]) == {"run": {"upstream": f"{upstream.url}/corp/v1"}}


def test_an_installed_agent_does_not_pass_two_gateways(monkeypatch):
    settings = load_settings()
    monkeypatch.setenv("ANTHROPIC_BASE_URL", f"{configured_url(settings)}/via/claude-code")
    with pytest.raises(SetupError, match="claude-code"):
        plan("claude")
    settings.file.write_text(settings.file.read_text() + '[routes.claude-code]\nupstream = "https://corp.example/a"\n')
    assert plan("claude").agent_upstream == "https://corp.example/a"


@pytest.mark.parametrize(("program", "known"), [("bin/codex", True), ("claude.CMD", True), ("./codex.py", False)])
def test_a_script_that_is_named_after_an_agent_is_not_that_agent(program, known):
    assert (agent_of(program) is not None) == known


def test_a_proxy_is_not_asked_for_the_gateway(monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", "http://proxy.example")
    monkeypatch.setenv("no_proxy", "corp.example")
    environ = plan("x").invocation(URL, None).variables
    assert environ["no_proxy"] == environ["NO_PROXY"] == "corp.example,127.0.0.1"


@pytest.mark.usefixtures("forked_gateways")
def test_a_gateway_that_was_started_with_another_upstream_is_not_passed_by(trimtab, monkeypatch, upstream):
    address = f"{configured_url(load_settings())}/v1"
    monkeypatch.setenv("OPENAI_BASE_URL", address)
    trimtab("start")
    assert plan("x").upstream == f"{upstream.url}/v1"
    trimtab("stop")
    trimtab("start", "--upstream", f"{upstream.url}/other")
    assert plan("x").upstream == address
