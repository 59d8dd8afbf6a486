import httpx2
import pytest
from click.testing import CliRunner

from tests.support.agent import Agent
from tests.support.gateway import GatewayProcess
from trimtab.proxy.cli import main
from trimtab.proxy.inspector.access import Access
from trimtab.proxy.processes import registered


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


@pytest.fixture
def trimtab(state):
    return lambda *words, **variables: CliRunner().invoke(main, [*words, "--state-dir", str(state)], env=variables)


@pytest.fixture
def listed(gateway, state):
    with registered(state, gateway.url):
        yield gateway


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


def test_visual_says_how_to_start_a_gateway(trimtab):
    result = trimtab("visual")
    assert result.exit_code == 1
    assert "trimtab start" in result.output


def test_visual_prints_a_link_that_holds_a_ticket_and_no_token(trimtab, listed, state):
    output = trimtab("visual", "--no-browser").output
    page, _, ticket = output.split()[-1].partition("#ticket=")
    assert page == f"{listed.url}/trimtab/"
    token = httpx2.post(f"{page}api/session", headers={"x-trimtab-ticket": ticket}, trust_env=False).json()["token"]
    assert token == Access(state).token()
    assert token not in output
    assert f"Running: {listed.url}" in trimtab("visual", "--port", "1").output


@pytest.mark.parametrize("opens", [True, False])
def test_visual_prints_the_ticket_only_if_no_browser_took_it(trimtab, listed, monkeypatch, opens):
    links = []
    monkeypatch.setattr("webbrowser.open", lambda link: links.append(link) or opens)
    output = trimtab("visual", DISPLAY=":0").output
    assert links[0].startswith(f"{listed.url}/trimtab/#ticket=")
    assert (links[0] in output) != opens
