import httpx2
import pytest

from trimtab.proxy.inspector.login import Access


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
