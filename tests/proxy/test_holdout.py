import json
import threading

import httpx2
import pytest

from tests.support.agent import BOUND, Agent, output
from tests.support.upstream import Raw, error
from tests.support.wire import PATHS, Say
from trimtab.adapters.store.database import StoreError

CALL = Say(calls=[("shell", {"command": "make"})])
PADDED = json.dumps([{"line": line, "total": line * 31} for line in range(40)], indent=8)


def step(agent, **options):
    """Whether the request went up as the client wrote it. The gateway repacks each result that it gets to see."""
    agent.send(CALL, **options)
    agent.results(PADDED)
    return PADDED in agent.upstream.last.text


def arms(gateway, count):
    """Of each unit. It fails if one has two."""
    found = {(row.unit, row.arm) for row in gateway.rows(count)}
    assert len(found) == len(dict(found))
    return dict(found)


def test_a_held_out_request_goes_up_byte_for_byte(start, upstream, dialect):
    agent = Agent(start(holdout=1), upstream, dialect, "Current time: 10:00", **BOUND.get(dialect, {})).user("Go.")
    for _ in range(3):
        body = json.dumps(agent.body()).encode()
        agent.send(Say(calls=CALL.calls, thinking="Hm."))
        assert upstream.last.raw == body and "anthropic-beta" not in upstream.last.headers
        agent.results(PADDED)
    rows = agent.gateway.rows(3)
    assert {(row.arm, row.mode, row.holdout) for row in rows} == {("holdout", "off", 1)}
    assert all(row.cost == row.direct_cost > 0 for row in rows) and len({row.conversation for row in rows}) == 1


def test_a_held_out_stream_is_measured_though_the_client_asked_for_no_usage(start, upstream):
    agent = Agent(start(holdout=1), upstream, "chat").user("Go.")
    assert "prompt_tokens" not in agent.post(stream=True).text
    assert upstream.last.body == agent.body(stream=True, stream_options={"include_usage": True})
    assert agent.gateway.rows(1)[0].measured


def test_without_a_holdout_no_row_has_an_arm(agent, gateway):
    step(agent)
    assert arms(gateway, 1) == {"": ""}


@pytest.mark.parametrize(
    ("dialect", "stream"), [("chat", False), ("chat", True), ("messages", True), ("responses", True)]
)
def test_runs_with_one_opening_are_drawn_apart_and_keep_their_arms_on_a_replica(start, upstream, dialect, stream):
    first, replica = start(holdout=0.5), start(holdout=0.001)
    runs = [Agent(first, upstream, dialect).user("Fix the build.") for _ in range(24)]
    for run in runs:
        step(run, sdk=stream, stream=stream)
    opened = [row.arm == "holdout" for row in first.rows(24)]
    for run in runs:
        run.gateway = replica

    assert [step(run) for run in runs] == opened
    assert len(drawn := arms(replica, 48)) == 24 and set(drawn.values()) == {"gateway", "holdout"}


@pytest.mark.parametrize("header", ["x-claude-code-session-id", "session-id", "x-trimtab-run"])
def test_what_has_one_id_has_one_arm_through_compactions_sub_agents_and_a_new_share(start, upstream, header):
    for share, opening in ((0.3, "Go."), (0.9, "A summary of the work so far.")):
        gateway = start(holdout=share)
        for number in range(40):
            agent = Agent(gateway, upstream, "chat").user(opening)
            agent.headers |= {header: f"id-{number}"} | (
                {"x-claude-code-agent-id": "sub"} if number % 2 and share > 0.5 else {}
            )
            agent.send()
        gateway.close()
    drawn = arms(gateway, 80)
    assert len(drawn) == 40 and 6 <= list(drawn.values()).count("holdout") <= 18


def test_a_chain_that_the_provider_holds_keeps_its_arm(start, upstream):
    gateway = start(holdout=0.5)
    for _ in range(6):
        agent = Agent(gateway, upstream, "responses", store=True)
        for _ in range(3):
            reply = agent.user("Go.").send()
            agent.history, agent.fields["previous_response_id"] = [], reply["id"]
    assert len(drawn := arms(gateway, 18)) == 6 and "" not in drawn


def test_a_conversation_from_before_the_holdout_is_in_neither_arm(start, upstream):
    agent = Agent(start(), upstream, "chat").user("Go.")
    agent.headers["session-id"] = "old"
    step(agent)
    agent.gateway = start(holdout=1)
    assert not step(agent) and not step(agent)
    assert arms(agent.gateway, 3) == {"": ""}


def test_a_held_out_conversation_stays_valid_after_a_spell_with_the_gateway(start, upstream):
    held, plain = start(holdout=1), start()
    agent = Agent(held, upstream, "messages", **BOUND["messages"]).user("Go.")
    agent.headers["session-id"] = "one"
    for gateway in (held, plain, plain, held):
        agent.gateway = gateway
        agent.send(Say(calls=CALL.calls, thinking="Hm."))
        agent.results(PADDED)
    assert PADDED in upstream.last.text and upstream.dropped
    upstream.dropped.clear()


def refuse_writes(gateway, monkeypatch):
    def put(*arguments, **options):
        raise StoreError("locked")

    monkeypatch.setattr(gateway.services.holdout._store, "put", put)


def test_a_stored_draw_holds_while_the_store_takes_no_writes(start, upstream, monkeypatch):
    agent = Agent(start(holdout=1), upstream, "chat").user("Go.")
    agent.headers["session-id"] = "one"
    step(agent)
    agent.gateway = start(holdout=0.001)
    refuse_writes(agent.gateway, monkeypatch)
    assert step(agent)


def test_a_draw_that_could_not_be_stored_holds(start, upstream, monkeypatch):
    agent = Agent(start(holdout=1), upstream, "chat").user("Go.")
    refuse_writes(agent.gateway, monkeypatch)
    for _ in range(3):
        step(agent)
    assert list(arms(agent.gateway, 3).values()) == ["holdout"]


def test_a_client_that_drops_its_oldest_messages_keeps_its_arm(start, upstream):
    agent = Agent(start(holdout=0.5), upstream, "chat")
    for number in range(6):
        agent.user(f"Question {number}.").send(Say(output(number, 10)))
        del agent.history[:-4]
    assert len(arms(agent.gateway, 6)) == 1
    assert len({row.conversation for row in agent.gateway.rows(6)}) == 1


def test_a_conversation_whose_first_reply_broke_off_keeps_its_arm(start, upstream):
    agent = Agent(start(holdout=1), upstream, "chat").user("Go.")
    upstream.script.append(Raw([b'data: {"choices":[{"index":0,"delta":{"content":"First"}}]}\n\n']))
    with pytest.raises(httpx2.RemoteProtocolError):
        agent.post(stream=True)
    agent.history.append({"role": "assistant", "content": "First"})
    agent.gateway = start(holdout=0.001)
    agent.user("Go on.").send()
    assert agent.gateway.rows(2)[-1].arm == "holdout"


def test_an_opening_that_fails_is_no_unit_of_its_own(start, upstream):
    agent = Agent(start(holdout=0.5), upstream, "chat").user("Go.")
    upstream.script.append(error(429, "slow down"))
    agent.post()
    agent.send()
    assert len(arms(agent.gateway, 2).keys() - {""}) == 1


def test_a_compaction_adds_no_message_of_the_users(start, upstream):
    agent = Agent(start(holdout=1), upstream, "chat")
    for said in ("Go.", "Please summarize the conversation so far."):
        agent.user(said).send()
    del agent.history[1:]
    agent.user("Another language model started to solve this problem and produced a summary.").send()
    assert [(row.user_messages, row.compactions) for row in agent.gateway.rows(3)] == [(1, 0), (0, 1), (0, 0)]


def finishing_after_each_call(calls, between):
    def chunk(delta, finish=None):
        return f"data: {json.dumps({'choices': [{'index': 0, 'delta': delta, 'finish_reason': finish}]})}\n\n".encode()

    first, second = (chunk({"tool_calls": [call | {"index": at}]}, "tool_calls") for at, call in enumerate(calls))
    return Raw([first, between, second, b"data: [DONE]\n\n"])


def test_a_first_reply_is_known_whole_behind_a_bridge_that_finishes_after_each_call(start, upstream):
    gateway, runs = start(holdout=0.5), []
    for number in range(4):
        function = {"name": "shell", "arguments": "{}"}
        calls = [{"id": f"call_{number}{part}", "type": "function", "function": function} for part in "ab"]
        upstream.script.append(finishing_after_each_call(calls, heard := threading.Event()))
        run = Agent(gateway, upstream, "chat").user("Go.")
        with gateway.http.stream("POST", PATHS["chat"], json=run.body(stream=True), headers=run.headers) as response:
            for _ in response.iter_bytes():
                heard.set()
        run.history.append({"role": "assistant", "content": None, "tool_calls": calls})
        run.pending = [call["id"] for call in calls]
        runs.append(run.results("one", "two"))
    for run in runs:
        run.send()

    found = [(row.conversation, row.unit) for row in gateway.rows(8)]
    assert len(set(found)) == 4 and found[4:] == found[:4]
