import json

import pytest

from tests.support.agent import BOUND, Agent
from tests.support.upstream import as_json, error
from tests.support.wire import Say

MARK = {"type": "ephemeral"}


def working(gateway, upstream, dialect="messages", steps=3, **fields):
    agent = Agent(gateway, upstream, dialect, **BOUND[dialect] | fields).user("Go.")
    agent.work(steps)
    return agent


def next_plan(agent):
    flights = []
    agent.gateway.rows(len(agent.upstream.received))
    agent.gateway.services.bookkeeper.observers.append(lambda flight, row: flights.append(flight))
    agent.work(1)
    agent.gateway.rows(len(agent.upstream.received))
    return flights[0].plan


def with_usage(upstream, **usage):
    def answer(request):
        body = upstream.reply(request, Say("Done."))
        return as_json(body | {"usage": body["usage"] | usage})

    return answer


def asks_long(request):
    return b'"ttl"' in request.raw


def pause_until_long(agent, clock, seconds=600):
    for _ in range(20):
        agent.upstream._prefixes.clear()
        clock.now += seconds
        agent.work(1, lines=5)
        if asks_long(agent.upstream.last):
            return
    pytest.fail("the longer lifetime was never bought")


@pytest.fixture
def gateway(start, clock):
    return start(mode="conservative")


def test_a_request_answered_with_429_cached_nothing_for_any_worker(gateway, start, upstream, clock):
    agent = working(gateway, upstream)
    clock.now += 200
    upstream.script.append(error(429, "slow down"))
    assert agent.post().status_code == 429
    clock.now += 200
    agent.gateway = start(mode="conservative")
    cached = next_plan(agent).outcome.cached
    assert (cached.sent, cached.miss) == (0, "the cache had expired after 7 idle minutes")
    assert next_plan(agent).outcome.cached.sent > 0


def test_a_retry_that_succeeds_is_cached(gateway, upstream):
    agent = Agent(gateway, upstream, "messages").user("Go. " * 2_000)
    upstream.script.append(error(429, "slow down"))
    agent.post()
    assert next_plan(agent).outcome.cached.sent == 0
    assert next_plan(agent).outcome.cached.sent > 0


@pytest.mark.parametrize(("bought", "asked", "warm"), [({"ttl": "1h"}, {}, True), ({}, {"ttl": "1h"}, False)])
def test_expiry_goes_by_the_lifetime_that_was_bought(gateway, upstream, clock, bought, asked, warm):
    agent = working(gateway, upstream, cache_control=MARK | bought)
    agent.fields["cache_control"] = MARK | asked
    clock.now += 600
    assert bool(next_plan(agent).outcome.cached.sent) == warm


def test_usage_without_reads_or_writes_means_that_nothing_is_cached(gateway, upstream):
    agent = working(gateway, upstream)
    agent.send(with_usage(upstream, input_tokens=5_000, cache_read_input_tokens=0, cache_creation_input_tokens=0))
    assert next_plan(agent.user("More.")).outcome.cached.sent == 0


def test_a_caller_who_pauses_gets_the_hour_on_every_breakpoint_and_keeps_it(gateway, start, upstream, clock):
    agent = working(gateway, upstream, system=[{"type": "text", "text": "Be brief.", "cache_control": MARK}])
    agent.fields["tools"] = [{"name": "shell", "input_schema": {}, "cache_control": MARK}]
    agent.history[0]["content"] = [{"type": "text", "text": "Go.", "cache_control": MARK}]
    pause_until_long(agent, clock)
    body = upstream.last.body
    marked = [body["system"][0], body["tools"][0], body["messages"][0]["content"][0]]
    assert [one["cache_control"] for one in marked] == [MARK | {"ttl": "1h"}] * 3
    gateway.rows(len(upstream.received))

    clock.now += 1_800
    agent.gateway = start(mode="conservative")
    plan = next_plan(agent)
    assert plan.outcome.cached.sent > 0 and asks_long(upstream.last)
    row = gateway.rows(len(upstream.received))[-1]
    assert row.cost == pytest.approx(0.05 * row.cached + 2 * row.written + 5 * row.output)
    assert row.savings["cache_lifetime"] > 0


def test_gpt_gets_twelve_hours_beside_the_clients_options(gateway, upstream, clock):
    agent = working(gateway, upstream, "responses", prompt_cache_options={"mode": "implicit"})
    pause_until_long(agent, clock, 7_200)
    assert upstream.last.body["prompt_cache_options"] == {"mode": "implicit", "ttl": "12h"}


def test_one_callers_pauses_buy_nothing_for_another(gateway, upstream, clock):
    agent = working(gateway, upstream)
    for _ in range(40):
        clock.now += 600
        agent.work(1, lines=1)
    gateway.rows(43)
    for key, long in (("sk-test", True), ("sk-other", False)):
        fresh = Agent(gateway, upstream, "messages", **BOUND["messages"]).user("Anew. " * 1_000)
        fresh.headers["authorization"] = f"Bearer {key}"
        fresh.send()
        assert asks_long(upstream.last) == long


@pytest.mark.parametrize("seconds", [10, 7_200])
def test_no_hour_is_bought_for_pauses_that_it_would_not_bridge(gateway, upstream, clock, seconds):
    agent = working(gateway, upstream)
    for _ in range(25):
        clock.now += seconds
        agent.work(1, lines=1)
    assert not any(map(asks_long, upstream.received))


def test_a_refused_lifetime_is_not_asked_for_again(gateway, upstream, clock):
    def refusing(request):
        return error(400, "cache_control.ttl: Extra inputs are not permitted") if asks_long(request) else Say("Done.")

    agent = working(gateway, upstream)
    upstream.default = refusing
    for _ in range(12):
        clock.now += 600
        agent.send()
        agent.user("More.")
    assert sum(map(asks_long, upstream.received)) == 1
    assert "cache_control" in json.dumps(upstream.last.body)


def test_a_lifetime_that_the_usage_denies_is_not_relied_on(gateway, upstream, clock):
    agent = working(gateway, upstream, cache_control=MARK)
    pause_until_long(agent, clock)
    assert upstream.last.body["cache_control"] == MARK | {"ttl": "1h"}
    agent.send(with_usage(upstream, cache_creation={"ephemeral_1h_input_tokens": 0}))
    clock.now += 600
    assert next_plan(agent.user("More.")).outcome.cached.sent == 0


@pytest.mark.parametrize(("model", "lifetime", "write"), [("gpt-6.3-astra", 1_800, 1.25), ("gpt-5.4", 86_400, 1)])
def test_retention_is_free_and_lengthens_only_the_caches_of_older_models(gateway, upstream, model, lifetime, write):
    plan = next_plan(working(gateway, upstream, "responses", steps=1, model=model, prompt_cache_retention="24h"))
    assert (plan.outcome.decision.lifetime, plan.rules.write) == (lifetime, write)


def test_an_hour_on_the_system_prompt_alone_is_not_the_lifetime_of_the_history(gateway, upstream):
    system = [{"type": "text", "text": "Be brief.", "cache_control": MARK | {"ttl": "1h"}}]
    plan = next_plan(working(gateway, upstream, steps=1, system=system, cache_control=MARK))
    assert (plan.outcome.decision.lifetime, plan.rules.write) == (300, 1.25)
    assert upstream.last.body["system"] == system
