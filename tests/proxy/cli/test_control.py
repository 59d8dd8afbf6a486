import sqlite3
from contextlib import closing

import httpx2
import pytest

from tests.support.agent import Agent
from tests.support.upstream import error
from tests.support.wire import Say
from trimtab.adapters.store.database import Database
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


def test_status_says_what_became_of_a_change_to_the_file(trimtab, listed, state):
    def status_with(text):
        (state / "trimtab.toml").write_text(text)
        return trimtab("status", "--port", str(httpx2.URL(listed.url).port))

    waiting = status_with('user = "ada"\nidle_timeout = 5')
    assert waiting.exit_code == 0 and "needs a restart for: idle_timeout\n" in waiting.output
    for text in ("", "user = "):
        rejected = status_with(text)
        assert rejected.exit_code == 1 and "rejected the file, and keeps its earlier settings" in rejected.output
    assert "settings" not in status_with('user = "bo"').output


def test_doctor_tries_a_write_where_no_gateway_runs(trimtab, state, monkeypatch):
    monkeypatch.setattr("trimtab.adapters.store.database.LOCK_WAIT_SECONDS", 0.1)
    Database(state).migrate()
    with closing(sqlite3.connect(state / "trimtab.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        output = trimtab("doctor").output
    assert "it takes no writes: database is locked" in output and "ok    store" not in output


def test_a_paused_conversation_is_counted_and_shown(trimtab, listed, upstream):
    agent = Agent(listed, upstream, "chat").user("Go.")
    steps = len(agent.work_until_rewritten())
    upstream.default = lambda request: error(400, "no such tool allowed") if request.offers_recall else Say("Fine.")
    for _ in range(3):
        agent.send()
        agent.user("More.")

    assert [row.paused for row in listed.rows(steps + 3)[-3:]] == [False, True, True]
    assert "trimtab_paused_requests_total 2.0" in listed.http.get("/metrics").text
    for command in ("status", "report"):
        assert "2 requests in 1 conversation got no new edits" in " ".join(trimtab(command).output.split())
