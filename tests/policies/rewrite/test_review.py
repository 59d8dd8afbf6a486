import json

import pytest

from tests.support.agent import Agent, output
from tests.support.tasks import request_for
from tests.support.wire import Say
from trimtab.policies.markers import refs_in


@pytest.fixture
def planned(offline, upstream, dialect):
    return Agent(offline(), upstream, dialect).user("Find out why the totals are wrong.")


def test_a_short_conversation_is_left_alone(planned, upstream):
    outputs = planned.work(8)
    assert all(text in upstream.last.text for text in outputs[:-1])
    assert not upstream.last.offers_recall


def test_rewrites_are_rare_large_and_paid_for(planned):
    planned.work(60, lines=40)
    rewrites = planned.gateway.rewrites
    assert 1 <= len(rewrites) <= 2
    assert all(rewrite.rent >= rewrite.price > 0 and rewrite.saving > 5_000 for rewrite in rewrites)


def test_the_newest_steps_and_all_that_the_user_wrote_stay(planned, upstream):
    pasted = f"Here is my log:\n<tool_result>{output(0)}</tool_result>\nWhat is wrong?"
    planned.send(Say("Show me."))
    outputs = planned.user(pasted).work_until_rewritten()
    assert all(text in upstream.last.text for text in [pasted, "Show me.", *outputs[-5:-1]])


@pytest.mark.parametrize("moment", ["expiry", "model"])
def test_a_rewrite_is_free_once_the_cache_is_gone(planned, upstream, moment):
    outputs = planned.work(8)
    if moment == "expiry":
        planned.gateway.now += 4_000
    else:
        planned.fields["model"] += "-next"
    planned.send()
    assert outputs[0] not in upstream.last.text
    assert planned.gateway.outcome.rewrite.reason.startswith("free: the ")


def test_a_longer_cache_lifetime_in_the_request_is_honoured(offline, upstream):
    agent = Agent(offline(), upstream, "messages", cache_control={"type": "ephemeral", "ttl": "1h"}).user("Go.")
    outputs = agent.work(8)
    agent.gateway.now += 1_000
    agent.send()
    assert outputs[0] in upstream.last.text


@pytest.mark.parametrize(("cached", "rewrites"), [(0, True), (None, False)])
def test_only_reported_zeros_show_that_an_upstream_does_not_cache(planned, cached, rewrites):
    planned.work(1)
    for _ in range(5):
        planned.gateway.services.observations.note_cache(planned.gateway.flights[0].parsed.endpoint, True, cached)
    planned.work(10)
    assert bool(planned.gateway.rewrites) == rewrites


def test_results_wrapped_in_user_messages_are_tool_traffic(offline, upstream, dialect):
    agent = Agent(offline(), upstream, dialect).user("Fix the bug.")
    agent.tools = []
    for number in range(30):
        agent.send(Say(f"```bash\nmeasure {number}\n```"))
        agent.user(f"<returncode>0</returncode>\n<output>\n{output(number)}\n</output>")
    assert output(0) not in upstream.last.text and output(28) in upstream.last.text
    assert upstream.last.offers_recall


def test_long_plain_user_messages_are_never_shortened(offline, upstream, dialect):
    agent = Agent(offline(), upstream, dialect)
    for number in range(30):
        agent.user(output(number)).send()
    assert all(output(number) in upstream.last.text for number in range(30))


def test_parallel_calls_and_their_reasoning_leave_together(offline, upstream):
    agent = Agent(offline(), upstream, "responses").user("Go.")
    for number in range(20):
        agent.send(Say(calls=[("shell", {"command": f"a {number}"}), ("shell", {"command": "b"})], thinking="Hm."))
        agent.results(output(number), output(-number))
    kinds = [kind for kind, _, _ in upstream.last.blocks]
    assert 2 * kinds.count("reasoning") == kinds.count("call") == kinds.count("result") < 38


def test_reasoning_stays_with_a_server_side_call_that_followed_it(offline, upstream):
    agent = Agent(offline(), upstream, "responses").user("Go.")
    agent.send(Say(calls=[("shell", {"command": "ls"})], thinking="Hm."))
    agent.history.insert(-1, {"type": "web_search_call", "id": "ws_1", "status": "completed"})
    opening = list(agent.history)
    agent.results("a.py").work_until_rewritten()
    assert upstream.last.body["input"][: len(opening)] == opening


def test_the_step_that_carries_a_note_keeps_its_unknown_fields_and_valid_arguments(offline, upstream):
    agent = Agent(offline(), upstream, "chat").user("Go.")
    extra = {"reasoning_content": "Hm.", "signature": "abc", "novel": {"a": 1}}
    for number in range(25):
        agent.send(Say(calls=[("shell", {"path": f"f{number}", "text": output(number)})]))
        agent.history[-1] |= extra
        agent.results("written")
    carrier = upstream.last.body["messages"][2]
    arguments = json.loads(carrier["tool_calls"][0]["function"]["arguments"])
    assert extra.items() <= carrier.items()
    assert set(arguments) == {"path", "text"} and refs_in(arguments["text"])


def test_the_index_names_what_was_omitted(planned, upstream):
    planned.send(Say(calls=[("shell", {"command": "make inventory --strict"})]))
    planned.results(f"{output(0)}\nsee ledger_audit_trail").work_until_rewritten()
    assert "make inventory --strict" in upstream.last.text and "ledger_audit_trail" in upstream.last.text


def test_one_large_image_counts_as_a_small_allowance(offline, upstream):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "QUJD" * 1_000_000}}
    agent = Agent(offline(max_context=8_000), upstream, "chat").user([{"type": "text", "text": "What is this?"}, image])
    agent.work(2)
    assert 1_000 < agent.gateway.outcome.sent_tokens < 5_000
    assert agent.gateway.rewrites == []


def test_max_context_is_kept_whatever_the_price(offline, upstream, dialect):
    agent = Agent(offline(max_context=7_000), upstream, dialect).user("Go.")
    agent.work(15)
    assert max(flight.plan.outcome.sent_tokens for flight in agent.gateway.flights) <= 7_000


def test_a_new_result_larger_than_the_window_is_cut_with_a_marker(offline, upstream, dialect):
    agent = Agent(offline(max_context=5_000), upstream, dialect).user("Go.")
    agent.work(1, lines=1_000)
    agent.send()
    assert agent.gateway.outcome.sent_tokens <= 5_000
    assert "to fit the context window" in upstream.last.text and upstream.last.offers_recall


def test_a_prompt_whose_protected_part_is_too_large_goes_up_whole(offline, upstream, dialect):
    agent = Agent(offline(max_context=2_000, mode="aggressive"), upstream, dialect, output(1, 300)).user(output(2, 300))
    agent.work(3, lines=5)
    assert output(1, 300) in upstream.last.text and output(2, 300) in upstream.last.text


def test_overflow_leaves_an_evicted_result_out(offline, upstream, dialect):
    agent = Agent(offline(max_context=9_000, eviction={"record_tokens": 2_000}), upstream, dialect).user("Go.")
    agent.send(Say(calls=[("shell", {})]))
    agent.results(" ".join(f"name_{number}" for number in range(2_000))).user(request_for(1))
    agent.send(Say(calls=[("shell", {"command": str(number)}) for number in range(30)]))
    agent.results(*(output(number, 90) for number in range(30))).send()
    assert "[Record of those turns]" in upstream.last.text


def test_a_persons_words_between_two_pasted_outputs_stay(planned, upstream):
    pasted = f"<tool_output>{output(0)}</tool_output> Leave production alone. <tool_output>b</tool_output>"
    planned.send(Say("Show me."))
    planned.user(pasted).work_until_rewritten()
    assert pasted in upstream.last.text


def test_loading_a_deferred_tool_is_no_free_moment(offline, upstream):
    agent = Agent(offline(), upstream, "messages").user("Go.")
    agent.work(8)
    agent.send(tools=[*agent.body()["tools"], {"name": "late", "input_schema": {}, "defer_loading": True}])
    assert (agent.gateway.outcome.cached.miss, agent.gateway.rewrites) == ("", [])
    assert b'"late"' in upstream.last.raw
