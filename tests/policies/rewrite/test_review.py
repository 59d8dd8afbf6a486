from itertools import pairwise

import pytest

from tests.policies.rewrite.rewriting import after_a_pause, said
from tests.support.agent import BOUND, Agent, output
from tests.support.wire import Say

UNBOUND = {"chat": {}, "responses": {}, "messages": {"thinking": {"type": "enabled", "budget_tokens": 1_024}}}
THOUGHTS = ("thinking", "reasoning")
# The rent passes any price at once.
HASTY = {"patience": 1e-9, "working_tokens": 0}


def thoughts(request):
    return sum(kind in THOUGHTS for kind, _, _ in request.blocks) + request.raw.count(b'"reasoning_content"')


def test_the_prefix_changes_only_at_a_rewrite_and_each_is_paid_for(offline, upstream, dialect):
    agent = Agent(offline(), upstream, dialect).user("Go.")
    agent.work(30)
    rewrites = agent.gateway.rewrites
    assert 0 < len(rewrites) == sum(not one.extends(before) for before, one in pairwise(upstream.received)) < 10
    assert all(rewrite.rent > 0 and rewrite.saving > 1_000 for rewrite in rewrites)


@pytest.mark.parametrize("moment", ["expiry", "model"])
def test_a_rewrite_waits_until_it_is_free(patient, upstream, dialect, moment):
    agent = patient(dialect).user("Go.")
    outputs = agent.work(9)
    assert not agent.gateway.rewrites
    after_a_pause(agent) if moment == "expiry" else agent.send(model=f"{agent.fields['model']}-next")
    assert outputs[0] not in upstream.last.text and agent.gateway.outcome.rewrite.reason.startswith("free: the ")


def test_a_longer_cache_lifetime_in_the_request_is_honoured(patient):
    agent = patient("messages", {"cache_control": {"type": "ephemeral", "ttl": "1h"}}).user("Go.")
    agent.work(9)
    agent.gateway.now += 1_000
    agent.send()
    assert not agent.gateway.rewrites


@pytest.mark.parametrize(("cached", "uncached"), [(0, True), (None, False)])
def test_only_reported_zeros_show_that_an_upstream_does_not_cache(patient, cached, uncached):
    agent = patient().user("Go.")
    agent.work(1)
    for _ in range(5):
        agent.gateway.services.observations.note_cache(agent.gateway.flights[0].parsed.endpoint, True, cached)
    agent.send()
    assert (agent.gateway.flights[-1].plan.inputs.rules.read == 1) == uncached


def test_loading_a_deferred_tool_is_no_free_moment(patient):
    agent = patient("messages").user("Go.")
    agent.work(9)
    agent.send(tools=[*agent.body()["tools"], {"name": "late", "input_schema": {}, "defer_loading": True}])
    assert (agent.gateway.outcome.cached.miss, agent.gateway.rewrites) == ("", [])


def test_a_rewrite_within_one_prompt_keeps_thinking_that_is_not_bound(patient, upstream, dialect):
    agent = patient(dialect, UNBOUND[dialect], HASTY).user("Go.")
    outputs = agent.work_until_rewritten(thinking="Hm.")
    assert outputs[0] not in upstream.last.text and thoughts(upstream.last) == len(outputs) - 1


@pytest.mark.parametrize("dialect", BOUND)
def test_bound_thinking_is_priced_and_left_for_the_provider_to_drop(patient, upstream, dialect):
    agent = patient(dialect, BOUND[dialect], HASTY).user("Go.")
    steps = len(agent.work_until_rewritten(thinking="Hm.")) - 1
    rewritten = upstream.last
    assert agent.gateway.outcome.rewrite.price > 0 and thoughts(rewritten) == steps
    assert (b'"drop_block"' in rewritten.raw) == (dialect == "messages")

    agent.send()
    assert upstream.last.extends(rewritten)
    assert upstream.dropped == [steps, steps], "thinking made since the rewrite holds"
    upstream.dropped.clear()


def test_where_the_provider_cannot_be_asked_to_drop_thinking_a_rewrite_waits_for_the_turns_end(patient, upstream):
    agent = patient("messages", {"model": BOUND["messages"]["model"]}, HASTY).user("Go.")
    outputs = agent.work(10, thinking="Hm.")
    agent.send(Say("Done.", thinking="Hm."))
    assert not agent.gateway.rewrites
    agent.user("Next.").send()
    assert outputs[0] not in upstream.last.text and thoughts(upstream.last) == 0


@pytest.mark.parametrize("flags", [{}, {"mode": "aggressive"}, {"max_context": 8_000}])
def test_a_history_with_no_step_yet_goes_up_whole(patient, upstream, dialect, flags):
    messages = [output(number, 195) for number in range(3)]
    agent = patient(dialect, **flags)
    for message in messages:
        agent.user(message)
    agent.send()
    assert said(upstream.last, "user") == messages and not agent.gateway.rewrites
