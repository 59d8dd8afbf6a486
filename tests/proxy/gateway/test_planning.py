import gzip
import json
import re
import threading
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support import wire
from tests.support.agent import BOUND, MODELS, Agent, output
from tests.support.gateway import EAGER_VARIABLES, GatewayProcess
from tests.support.offline import Offline
from tests.support.tasks import do_task
from tests.support.upstream import Raw, Upstream, error
from tests.support.wire import Say
from trimtab.adapters.store.database import StoreError
from trimtab.policies.conversation import Kind
from trimtab.policies.markers import RECALL_TOOL, ref_of, refs_in, resolve
from trimtab.policies.pipeline import SUMMARY_NOTE
from trimtab.policies.recall.tool import Archive
from trimtab.proxy.upstream import UpstreamClient

CAPTURES = Path(__file__).parents[4] / "shared" / "captures"


@pytest.fixture
def planned(offline, upstream, dialect):
    return Agent(offline(), upstream, dialect).user("Find out why the totals are wrong.")


def test_after_kill_9_the_same_history_goes_up_as_the_same_text_and_recall_still_works(upstream, tmp_path):
    agent = Agent(GatewayProcess(upstream.url, tmp_path, **EAGER_VARIABLES), upstream, "chat").user("Go.")
    try:
        outputs = agent.work_until_rewritten()
        agent.send(Say(calls=[(RECALL_TOOL, {"query": "reading"})]), Say("Seen."))
        agent.user("Next.").fork().send()
        before = upstream.last
        agent.gateway.close()

        agent.gateway = GatewayProcess(upstream.url, tmp_path, **EAGER_VARIABLES)
        agent.fork().send()
        assert upstream.last.raw == before.raw
        line = outputs[0].split("\n")[77].strip()
        agent.send(Say(calls=[(RECALL_TOOL, {"query": line})]), Say("Seen."))
        assert line in upstream.last.blocks[-1][1]
    finally:
        agent.gateway.close()


def test_the_store_holds_no_tool_output_and_no_key(planned, tmp_path):
    planned.send(Say(calls=[("shell", {"command": "env"})]))
    planned.results("\x1b[1mPAYROLL_SECRET\x1b[0m=hunter2\n" * 3 + output(0)).work_until_rewritten()
    stored = b"".join(file.read_bytes() for file in (tmp_path / "state").iterdir() if file.is_file())
    assert not re.search(rb"PAYROLL|hunter2|sk-test|measure \d|totals", stored)


def test_interleaved_conversations_forks_and_retries_each_keep_their_prefix(planned, upstream):
    other = Agent(planned.gateway, upstream, planned.dialect).user("Something else.")
    early = planned.fork()
    planned.work_until_rewritten()
    rewritten = upstream.last
    other.work(3)
    others = upstream.last

    early.work(1)
    assert not upstream.last.offers_recall, "a decision applies only to requests that extend it"
    for branch in (planned.fork(), planned.fork()):
        branch.work(1)
        assert upstream.last.extends(rewritten)
    planned.post()
    planned.post()
    assert upstream.last.raw == upstream.received[-2].raw
    other.work(1)
    assert upstream.last.extends(others)


def test_a_changed_system_prompt_does_not_lose_the_conversation(planned, upstream):
    outputs = planned.work_until_rewritten()
    name = planned.gateway.outcome.decision.conversation
    planned.system += "\nReminder: be brief."
    planned.send()
    assert planned.gateway.outcome.decision.conversation == name
    assert "Reminder: be brief." in upstream.last.text and outputs[0] not in upstream.last.text


def test_agents_that_open_with_the_same_message_keep_their_own_heads(offline, upstream):
    gateway = offline()
    small = Agent(gateway, upstream, "messages", **BOUND["messages"]).user("Hello")
    large = Agent(gateway, upstream, "messages", output(0, 600), **BOUND["messages"]).user("Hello")
    for agent in (small, large, small, large):
        agent.work(1, thinking="Hm.")
    assert [request.offers_recall for request in upstream.received] == [False, True, False, True]


@pytest.mark.parametrize("header", ["authorization", "x-trimtab-user"])
def test_another_caller_inherits_no_decision(planned, header):
    planned.work(2)
    name = planned.gateway.outcome.decision.conversation
    planned.headers[header] = "someone else"
    planned.send()
    assert planned.gateway.outcome.decision.conversation != name


def test_a_client_that_edits_its_history_stays_valid_and_then_stable(planned, upstream):
    planned.work_until_rewritten()
    planned.history = json.loads(json.dumps(planned.history).replace(", 5))", ", five))"))
    planned.work(1)
    edited = upstream.last
    planned.work(1)
    assert upstream.last.extends(edited) and "[trimtab omitted" in edited.text


def test_a_message_that_moves_to_the_end_of_every_request_costs_no_rewrites(offline, upstream):
    class Restless(Agent):
        def body(self, **fields):
            body = super().body(**fields)
            return body | {"messages": [*body["messages"], {"role": "user", "content": "Context: as before."}]}

    steady, restless = offline(), offline()
    Agent(steady, upstream, "chat").user("Begin.").work(20)
    Restless(restless, upstream, "chat").user("Go.").work(20)
    assert 1 <= len(restless.rewrites) <= len(steady.rewrites) + 1
    assert upstream.last.blocks[-1][1] == "Context: as before."


def test_a_context_message_that_the_client_withdraws_is_a_free_moment(offline, upstream):
    agent = Agent(offline(), upstream, "responses").user("Go.").user("<<<BEGIN_OPENCLAW_INTERNAL_CONTEXT>>> Data.")
    outputs = agent.work(9)
    assert "Data." in upstream.last.text
    del agent.history[1]
    agent.send()
    assert agent.gateway.outcome.rewrite.reason == "free: the client removed a message from its history"
    assert outputs[0] not in upstream.last.text


def test_a_stored_response_loses_nothing_until_its_client_has_resent_history(offline, upstream):
    source = Agent(offline(mode="conservative"), upstream, "responses").user("Go.")
    outputs = source.work(20)
    agent = source.fork()
    agent.gateway, agent.headers, agent.fields["store"] = offline(), {"authorization": "another"}, True

    agent.work(1)
    assert outputs[0] in upstream.last.text and not upstream.last.offers_recall
    agent.work_until_rewritten()


def test_history_held_by_the_provider_gets_only_lossless_passes(offline, upstream):
    upstream.default = Raw([b"{}"])
    log = "\n".join(f"\x1b[32m2026-01-01 10:00:00 INFO\x1b[0m worker {line} is up" for line in range(4_000))
    item = {"type": "function_call_output", "call_id": "call_1", "output": log}
    body = {"model": "gpt-5.4-mini", "previous_response_id": "resp_1", "input": [item]}

    sent = offline(mode="aggressive").send("/v1/responses", body)

    assert sent.body["input"][0]["output"] == re.sub("\x1b.*?m", "", log)
    assert set(sent.body) == set(body)


def test_a_compaction_request_gets_the_cached_prompt(planned, upstream):
    outputs = planned.work_until_rewritten()
    cached = upstream.last
    planned.user("You are performing a CONTEXT CHECKPOINT COMPACTION. Create a summary.").send()
    assert upstream.last.extends(cached) and outputs[0] not in upstream.last.text
    assert upstream.last.blocks[-1][1].endswith(SUMMARY_NOTE)


MOVES = st.lists(
    st.one_of(
        st.tuples(st.just("calls"), st.lists(st.integers(1, 300), min_size=1, max_size=3)),
        st.tuples(st.sampled_from(["answer", "interrupt", "wait", "retry", "restart"]), st.none()),
    ),
    min_size=15,
    max_size=30,
)


@settings(max_examples=25, suppress_health_check=list(HealthCheck))
@given(MOVES, st.sampled_from(wire.DIALECTS), st.sampled_from(["normal", "aggressive"]), st.booleans())
def test_any_conversation_stays_valid_stable_and_recallable(tmp_path_factory, moves, dialect, mode, thinks):
    upstream = Upstream()
    flags = {
        "state_dir": tmp_path_factory.mktemp("state"),
        "mode": mode,
        "keep": {"patience": 0.2, "steps": 2, "tokens": 0},
    }
    agent = Agent(Offline(upstream, **flags), upstream, dialect, **BOUND["messages"] if dialect == "messages" else {})
    agent.user("Start.")
    calls, thinking = agent.gateway.flights, "Hm." * thinks
    for number, (move, sizes) in enumerate(moves):
        if move == "calls":
            agent.send(
                Say(f"Step {number}.", [("shell", {"command": f"run {number} " * size}) for size in sizes], thinking)
            )
            agent.results(*(output(10 * number + at, size) for at, size in enumerate(sizes)))
        elif move == "answer":
            agent.send(Say(f"Finished {number}.", thinking=thinking))
            agent.user(" ".join(f"subject{chr(97 + number % 26)}{letter}" for letter in "abcdefgh"))
        elif move == "interrupt":
            agent.user(f"Wait, {number}.")
        elif move == "wait":
            agent.gateway.now += 10_000
        elif move == "retry":
            agent.fork().send()
        else:
            agent.gateway.close()
            now, agent.gateway = agent.gateway.now, Offline(upstream, **flags)
            agent.gateway.now, agent.gateway.flights = now, calls
    agent.send()
    agent.gateway.close()
    upstream.close()

    # Only a rewrite in the middle of a turn may cost thinking.
    mid_turn = any(flight.plan.outcome.rewrite and not flight.plan.conversation.new_turn for flight in calls)
    assert upstream.faults == [] and (mid_turn or upstream.dropped == [])
    for (earlier, later), flight in zip(pairwise(upstream.received), calls[1:], strict=True):
        assert later.extends(earlier) or flight.plan.outcome.rewrite
    items, decision = calls[-1].plan.conversation.items, calls[-1].plan.outcome.decision
    reachable = {at for ref in refs_in(upstream.last.text) for at in resolve(items, ref)}
    for at, item in enumerate(items):
        if item.kind is not Kind.REASONING and item.readable not in upstream.last.text:
            assert at in reachable and item.kind is not Kind.USER
            assert (
                Archive(items, decision).answer(RECALL_TOOL, json.dumps({"ref": ref_of(items, at, at + 1)}))
                == item.text
            )


@pytest.mark.skipif(not CAPTURES.is_dir(), reason="no captures of real agents beside the checkout")
@pytest.mark.parametrize("capture", sorted(CAPTURES.glob("*.jsonl.gz")), ids=lambda path: path.name.partition(".")[0])
def test_real_agents_requests_stay_valid_and_stable_past_a_rewrite(offline, upstream, capture):
    lines = map(json.loads, gzip.decompress(capture.read_bytes()).splitlines())
    requests = [line for line in lines if line.get("path") in wire.PATHS.values() and "type" not in line["body"]]
    if not requests:
        pytest.skip("it holds WebSocket frames only")
    gateway = offline()
    for request in requests:
        sent = gateway.send(request["path"], request["body"], request["headers"])

    class Grown(Agent):
        def body(self, **fields):
            return request["body"] | {
                "stream": False,
                "input" if sent.dialect == "responses" else "messages": self.history,
            }

    agent = Grown(gateway, upstream, sent.dialect)
    agent.history, agent.headers = list(request["body"].get("input") or request["body"]["messages"]), request["headers"]
    for turn in range(8):
        agent.send(Say("Done."))
        agent.user(f"Check part {turn}.").work(5, lines=200)

    grown = slice(len(requests), None)
    assert any(flight.plan.outcome.rewrite for flight in gateway.flights[grown])
    for (earlier, later), flight in zip(pairwise(upstream.received[grown]), gateway.flights[grown][1:], strict=True):
        assert later.extends(earlier) or flight.plan.outcome.rewrite


def long_log(lines=4_000):
    return "\n".join(f"2026-01-01 10:00:00 INFO worker {line} is up" for line in range(lines))


@pytest.mark.parametrize("thread", [{"type": "create"}, {"type": "continue", "previous_message_id": "msg_1"}])
def test_nothing_is_omitted_from_a_thread(offline, upstream, thread):
    agent = Agent(offline(), upstream, "messages", output(0, 600), thread=thread).user("Go.")
    outputs = agent.work(25)
    assert outputs[0] in upstream.last.text and not upstream.last.offers_recall


def test_a_conversation_that_becomes_a_thread_is_stored_whole(offline, upstream):
    agent = Agent(offline(), upstream, "messages").user("Go.")
    outputs = agent.work_until_rewritten()
    agent.send(thread={"type": "create"})
    assert outputs[0] in upstream.last.text and not upstream.last.offers_recall


@pytest.mark.parametrize("mode", ["normal", "aggressive"])
def test_a_call_that_is_still_running_stays_for_its_later_result(offline, upstream, mode):
    agent = Agent(offline(mode=mode), upstream, "messages").user("Go.")
    agent.work(2)
    agent.history[-1]["content"][0]["status"] = "running"
    (running,) = agent.pending
    agent.work_until_rewritten()
    agent.send(Say("Waiting."))
    agent.user([{"type": "tool_result", "tool_use_id": running, "content": "Finished."}]).send(Say("Good."))
    for number in range(4):
        do_task(agent, number)
    assert [kind for kind, _, call_id in upstream.last.blocks if call_id == running] == ["call", "result", "result"]


def test_a_call_with_an_unknown_field_stays(offline, upstream):
    agent = Agent(offline(), upstream, "responses").user("Go.")
    outputs = agent.work(3)
    agent.history[3]["async"] = True
    agent.work_until_rewritten()
    assert outputs[1] in upstream.last.text and outputs[0] not in upstream.last.text


def test_a_request_for_the_providers_compaction_gets_no_new_omission(offline, upstream):
    agent = Agent(offline(), upstream, "messages").user("Go.")
    outputs = agent.work(9)
    agent.send(Say(calls=[("shell", {"command": "make"})]))
    agent.gateway.now += 10_000
    agent.results(long_log()).fork().send(compaction={"type": "summarize"})
    assert outputs[0] in upstream.last.text and long_log() in upstream.last.text


@pytest.mark.parametrize(
    ("fields", "harmless", "omits"),
    [
        ({"history_ref": "h_1"}, [], False),
        ({"context_management": [{"type": "compaction"}]}, [], False),
        ({"history_ref": "h_1"}, ["history_ref"], True),
        ({"min_p": 0.1, "novel_switch": True, "provider": {"order": ["a"]}}, [], True),
    ],
)
def test_an_unknown_field_that_may_name_history_stops_omissions(offline, upstream, dialect, fields, harmless, omits):
    models = {MODELS[dialect]: {"harmless_fields": harmless}}
    Agent(offline(models=models), upstream, dialect, **fields).user("Go.").work(25)
    assert ("[trimtab omitted" in upstream.last.text) == omits


@pytest.mark.parametrize(
    ("dialect", "unknown"),
    [("responses", {"type": "rewind", "to": 3}), ("messages", {"role": "user", "content": [{"type": "rewind"}]})],
)
def test_so_does_an_unknown_kind_of_item(offline, upstream, dialect, unknown):
    agent = Agent(offline(), upstream, dialect).user("Go.")
    agent.history.append(unknown)
    agent.work(25)
    assert "[trimtab omitted" not in upstream.last.text


@pytest.mark.parametrize(("betas", "cut"), [("", True), ("other, context-1m-2025-08-07", False)])
def test_a_beta_can_widen_the_window(offline, upstream, betas, cut):
    agent = Agent(offline(), upstream, "messages").user("Go.")
    agent.headers["anthropic-beta"] = betas
    agent.work(1, lines=15_000)
    agent.send()
    assert ("to fit" in upstream.last.text) == cut


def test_a_decision_is_stored_before_it_is_sent_unless_it_changes_nothing(agent, upstream, monkeypatch):
    monkeypatch.setattr("trimtab.proxy.gateway.planning.CROWDED_SECONDS", 0)
    store, order = agent.gateway.services.decisions, []
    save, opened = store.save, UpstreamClient.open

    def open_noted(*arguments):
        order.append("sent")
        return opened(*arguments)

    def save_noted(*arguments):
        saved = save(*arguments)
        order.append("stored")
        return saved

    monkeypatch.setattr(UpstreamClient, "open", open_noted)
    monkeypatch.setattr(store, "save", save_noted)
    agent.work(2)
    order.clear()
    agent.send(Say(calls=[("shell", {"command": "make"})]))
    assert order == ["sent", "stored"], "by the time that the client has its reply"
    order.clear()
    agent.results("warning: unused value\n" * 200).send()
    assert order == ["stored", "sent"] and upstream.last.text.count("unused value") < 10


def test_a_store_that_fails_after_the_send_costs_neither_the_reply_nor_the_prefix(agent, upstream, monkeypatch):
    monkeypatch.setattr("trimtab.proxy.gateway.planning.CROWDED_SECONDS", 0)
    agent.work_until_rewritten()
    rewritten, rows = upstream.last, len(upstream.received)

    def full(*arguments):
        raise StoreError("the disk is full")

    monkeypatch.setattr(agent.gateway.services.decisions, "save", full)
    agent.work(2)
    assert upstream.last.extends(rewritten)
    assert [row.fail_opens for row in agent.gateway.rows(rows + 2)[rows:]] == [1, 1]


def test_a_store_that_hangs_after_the_send_does_not_hold_the_reply(start, upstream, monkeypatch):
    monkeypatch.setattr("trimtab.proxy.gateway.planning.CROWDED_SECONDS", 0)
    agent, replied, waits = Agent(start(deadline=0.5), upstream, "chat").user("Go."), threading.Event(), []
    agent.work(2)
    monkeypatch.setattr(agent.gateway.services.decisions, "save", lambda *arguments: waits.append(replied.wait(10)))
    agent.send()
    assert not waits
    replied.set()


def test_a_refusal_is_stored_readably_after_a_decision_that_was_lost(start, upstream, monkeypatch):
    monkeypatch.setattr("trimtab.proxy.gateway.planning.CROWDED_SECONDS", 0)
    monkeypatch.setattr("trimtab.adapters.store.cooldown.COOLDOWN_SECONDS", 0)
    agent = Agent(start(), upstream, "chat").user("Go.")
    agent.work_until_rewritten()
    store = agent.gateway.services.decisions

    def fail_once(*arguments):
        del store.save
        raise StoreError("the database is locked")

    store.save = fail_once
    agent.send(error(400, "No."), Say("Done."))
    agent.gateway = start()
    agent.user("Next.").send()
    assert upstream.last.extends(upstream.received[-2]) and "[trimtab omitted" not in upstream.last.text
