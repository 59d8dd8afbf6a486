"""What the client is told of its prompt's size."""

import json

import pytest

from tests.support import wire
from tests.support.agent import MODELS, Agent
from tests.support.wire import Say
from trimtab.policies.markers import RECALL_TOOL, refs_in

SUMMARY_REQUEST = "Your task is to create a detailed summary of the conversation so far."


def told(reply):
    """The prompt's tokens, and how many of them were not read from the cache."""
    usage = reply["usage"]
    if "cache_read_input_tokens" in usage:
        fresh = usage["input_tokens"] + usage["cache_creation_input_tokens"]
        return fresh + usage["cache_read_input_tokens"], fresh
    name = "prompt_tokens" if "prompt_tokens" in usage else "input_tokens"
    assert usage["total_tokens"] == usage[name] + usage.get("output_tokens", usage.get("completion_tokens"))
    return usage[name], usage[name] - usage[f"{name}_details"]["cached_tokens"]


def copy_size(agent):
    return sum(len(text) // 4 + 4 for _, text, _ in wire.blocks(agent.dialect, agent.body()))


def agent_with(start, upstream, dialect, window, **flags):
    gateway = start(models={MODELS[dialect]: {"window": window}}, keep={"patience": 0.1}, **flags)
    return Agent(gateway, upstream, dialect).user("Find out why the totals are wrong.")


def step(agent, number):
    reply = agent.send(Say(calls=[("shell", {"command": f"measure {number}"})]))
    agent.results("\n".join(f"    total = combine(total, reading({number}, {line}))" for line in range(400)))
    return told(reply)[0]


def test_an_agent_that_compacts_at_100_000_stays_within_the_window_and_can_leave(start, upstream, dialect):
    agent, copies, compactions = agent_with(start, upstream, dialect, 200_000), [], []
    for number in range(70):
        size = step(agent, number)
        copies.append(copy_size(agent))
        if size >= 100_000:
            compactions.append(copies[-1])
            direct = agent.fork()
            direct.headers["x-trimtab-mode"] = "off"
            assert 100_000 < told(direct.send(Say("Still here.")))[0] < 200_000
            agent.user(SUMMARY_REQUEST).send(Say("A summary."))
            agent.history = []
            agent.user(f"A summary, up to step {number}.")
    assert max(copies) < 200_000
    assert len(compactions) == 2
    assert min(compactions) > 140_000, "the shorter prompt should postpone compaction"


@pytest.mark.parametrize("recalls", [False, True])
@pytest.mark.parametrize("stream", [False, True])
def test_the_client_is_told_its_copy_and_the_ledger_the_truth(start, upstream, dialect, stream, recalls):
    agent = agent_with(start, upstream, dialect, 100_000)
    for number in range(18):
        size = step(agent, number)
        assert size == upstream.usages[-1][0] or number > 14
    script = [Say(calls=[(RECALL_TOOL, {"ref": refs_in(upstream.last.text)[0]})])] * recalls + [Say("Done.")]
    fields = {"stream_options": {"include_usage": True}} if stream and dialect == "chat" else {}
    copy = copy_size(agent)
    size, fresh = told(agent.send(*script, sdk=True, stream=stream, **fields))
    prompt, cached = upstream.usages[-1]
    assert prompt < 0.9 * copy
    assert size == pytest.approx(copy, rel=0.03)
    assert fresh == prompt - cached
    row = max(agent.gateway.rows(19), key=lambda row: row.time)
    assert row.cached == sum(cached for _, cached in upstream.usages[-len(script) :])


@pytest.mark.parametrize("stream", [False, True])
def test_a_reply_in_which_no_call_is_read_is_told_the_copy_too(start, upstream, dialect, stream):
    agent = agent_with(start, upstream, dialect, 8_000, mode="conservative")
    agent.send(Say(calls=[("shell", {"command": "curl example"})]))
    agent.results(json.dumps([{"id": number, "tags": [number]} for number in range(400)], indent=8))
    fields = {"stream_options": {"include_usage": True}} if stream and dialect == "chat" else {}
    copy = copy_size(agent)
    size, _ = told(agent.send(Say("Done."), sdk=True, stream=stream, **fields))
    assert not upstream.last.offers_recall
    assert upstream.usages[-1][0] < copy / 2
    assert size == pytest.approx(copy, rel=0.05)
