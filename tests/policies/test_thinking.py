"""Once a conversation with bound thinking has been edited, every way round the edits must still be valid."""

import sqlite3
from contextlib import closing

import pytest

from tests.support.agent import BOUND, Agent, output
from tests.support.upstream import error
from tests.support.wire import Say
from trimtab.adapters.store.database import FILE_NAME


@pytest.fixture(params=[True, False], ids=["asks to think", "thinks unasked"])
def edited(request, gateway, upstream):
    """In the middle of a turn whose thinking was all made behind the gateway's recall tool."""
    fields = BOUND["messages"] if request.param else {"model": "claude-opus-5-6"}
    agent = Agent(gateway, upstream, "messages", output(0, 600), **fields).user("Go.")
    agent.work(2, thinking="Hm.", lines=3)
    assert upstream.last.offers_recall
    return agent


def lost_thinking(agent):
    """The provider was asked to leave it out where it can be asked, and else it was removed."""
    upstream = agent.upstream
    dropped, upstream.dropped = upstream.dropped, []
    return dropped[-1:] == [2] if "thinking" in agent.fields else b'"signature"' not in upstream.last.raw


def test_mode_off_and_the_way_back(edited, upstream):
    edited.headers["x-trimtab-mode"] = "off"
    edited.work(1, thinking="Hm.")
    assert not upstream.last.offers_recall and lost_thinking(edited)
    edited.work(1, thinking="Hm.")

    del edited.headers["x-trimtab-mode"]
    edited.work(2, thinking="Hm.")
    assert upstream.last.offers_recall
    upstream.dropped.clear()


def test_mode_off_leaves_a_conversation_that_was_never_edited_byte_for_byte(gateway, upstream):
    agent = Agent(gateway, upstream, "messages", output(0, 600), **BOUND["messages"]).user("Go.")
    agent.headers["x-trimtab-mode"] = "off"
    agent.work(2, thinking="Hm.")
    assert agent.post().request.content == upstream.last.raw and "anthropic-beta" not in upstream.last.headers


@pytest.mark.parametrize("headers", [{}, {"x-trimtab-user": "not known"}])
def test_counting_tokens(edited, gateway, upstream, headers):
    answer = gateway.http.post("/v1/messages/count_tokens", json=edited.body(), headers=edited.headers | headers)
    assert answer.json()["input_tokens"] > 0 and not upstream.last.offers_recall
    edited.send()
    assert len(gateway.rows(3)) == 3, "counting is no request in the ledger"


def test_the_fallback_to_the_original_and_the_requests_after_it(edited, upstream):
    say = Say(calls=[("shell", {})], thinking="Hm.")
    upstream.default = lambda request: error(400, "no such tool allowed") if request.offers_recall else say
    edited.send()
    assert not upstream.last.offers_recall and b'"signature"' not in upstream.last.raw
    taken = upstream.last

    edited.results("ok").send()
    assert upstream.last.extends(taken) and upstream.last.blocks[-3][0] == "thinking"


def test_a_store_that_is_corrupt_after_a_restart(edited, start, upstream, tmp_path):
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken" / FILE_NAME).write_bytes(b"not a database" * 100)
    edited.gateway = start(state_dir=tmp_path / "broken")
    edited.send()
    assert lost_thinking(edited)


def test_a_store_that_was_lost(gateway, start, upstream, tmp_path):
    agent = Agent(gateway, upstream, "messages", output(0, 600), **BOUND["messages"]).user("Go.")
    agent.work(2, thinking="Hm.")
    agent.gateway = start(state_dir=tmp_path / "new")
    agent.work(2, thinking="Hm.")
    assert lost_thinking(agent)


def test_a_recall_that_could_not_be_stored(gateway, upstream, tmp_path):
    agent = Agent(gateway, upstream, "messages", output(0, 600), **BOUND["messages"]).user("Go.")
    with closing(sqlite3.connect(tmp_path / "state" / FILE_NAME)) as store:
        store.execute("CREATE TRIGGER full BEFORE INSERT ON exchanges BEGIN SELECT RAISE(FAIL, 'full'); END")
    agent.send(Say(calls=[("trimtab_recall", {})], thinking="One."), Say(calls=[("shell", {})], thinking="Two."))
    agent.results("ok").send()
    assert upstream.dropped == [1]
    upstream.dropped.clear()


@pytest.mark.parametrize(
    ("wording", "calls"),
    [
        ("thinking.block_binding: Extra inputs are not permitted", [2, 1, 1, 1]),
        ("thinking.block_binding.prefix_mismatch_behavior: Extra inputs are not permitted", [2, 1, 1, 1]),
        ("Invalid request", [2, 2, 2, 1]),
    ],
)
def test_an_upstream_that_does_not_know_how_to_drop_is_soon_not_asked(gateway, upstream, wording, calls):
    upstream.default = lambda request: error(400, wording) if b"block_binding" in request.raw else Say("Fine.")
    for number, expected in enumerate(calls):
        before = len(upstream.received)
        Agent(gateway, upstream, "messages", output(0, 600), **BOUND["messages"]).user(f"Task {number}.").send()
        assert len(upstream.received) == before + expected and upstream.last.offers_recall


def test_errors_with_other_causes_do_not_end_the_asking_to_drop(gateway, upstream):
    agent = Agent(gateway, upstream, "messages", output(0, 600), **BOUND["messages"])
    for _ in range(4):
        agent.user("Look.").send(error(400, "Could not download the image"), Say("Seen."))
        agent.user("On.").send()
        assert b"block_binding" in upstream.last.raw


def test_the_clients_own_betas_stay(edited, upstream):
    edited.headers["anthropic-beta"] = "one-2026-01-01,two-2026-01-01"
    edited.send()
    assert upstream.last.headers["anthropic-beta"].startswith("one-2026-01-01,two-2026-01-01")


def test_thinking_that_nothing_binds_stays_in_the_original(gateway, upstream):
    fields = BOUND["messages"] | {"model": "claude-opus-4-8"}
    agent = Agent(gateway, upstream, "messages", output(0, 600), **fields).user("Go.")
    agent.work(2, thinking="Hm.")
    agent.headers["x-trimtab-mode"] = "off"
    assert agent.post().request.content == upstream.last.raw


@pytest.mark.parametrize("dialect", BOUND)
@pytest.mark.parametrize("stream", [False, True])
def test_what_the_provider_dropped_is_counted(gateway, upstream, dialect, stream):
    agent = Agent(gateway, upstream, dialect, output(0, 600), **BOUND[dialect]).user("Go.")
    agent.work(2, thinking="Hm.")
    agent.headers["x-trimtab-mode"] = "off"
    agent.post(stream=stream)
    assert [row.dropped for row in gateway.rows(3)] == [0, 0, 2]
    upstream.dropped.clear()
