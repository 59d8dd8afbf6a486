import threading
from functools import partial

import pytest

from tests.support.agent import BOUND, Agent, output
from tests.support.gateway import eventually
from tests.support.wire import Say
from trimtab.policies.markers import RECALL_TOOL
from trimtab.policies.rewrite import review
from trimtab.proxy.gateway.flight import Flight
from trimtab.proxy.gateway.overdue import Overdue


class SlowRewrites:
    """Each one overruns the deadline, and ends when the test says so."""

    def __init__(self, monkeypatch, gateway):
        self.begun, self._go, self._kept = 0, threading.Event(), threading.Event()
        self._configuration = gateway.services.configuration
        rewrite, keep = review.rewrite, Overdue.keep

        def slow(*arguments):
            self.begun += 1
            assert self._go.wait(30)
            return rewrite(*arguments)

        def kept(overdue, plan, base):
            keep(overdue, plan, base)
            if plan.outcome.rewrite:
                self._kept.set()

        monkeypatch.setattr(review, "rewrite", slow)
        monkeypatch.setattr(Overdue, "keep", kept)

    def work_until_begun(self, agent, **options):
        outputs = []
        while not self.begun:
            outputs += agent.work(1, **options)
            assert len(outputs) < 80
        self._configuration.settings = self._configuration.settings.model_copy(update={"deadline": 10})
        return outputs

    def finish(self):
        self._go.set()
        assert self._kept.wait(30)
        self._go.clear()


@pytest.fixture
def gateway(start):
    return start(deadline=0.5)


@pytest.fixture
def slow(monkeypatch, gateway):
    return SlowRewrites(monkeypatch, gateway)


def work_until_omitted(agent, **options):
    """The late thread takes a moment to end."""
    eventually(lambda: agent.work(1, **options) and "[trimtab omitted" in agent.upstream.last.text)


def test_a_client_that_never_pauses_gets_the_rewrite_that_came_late(agent, upstream, slow):
    outputs = slow.work_until_begun(agent)
    whole = upstream.last
    newest = agent.work(3)
    assert upstream.last.extends(whole) and outputs[0] in upstream.last.text

    slow.finish()
    work_until_omitted(agent)
    shortened = upstream.last
    assert slow.begun == 1, "the work is done once"
    assert outputs[0] not in shortened.text and all(text in shortened.text for text in newest)
    line = outputs[0].split("\n")[77].strip()
    agent.fork().send(Say(calls=[(RECALL_TOOL, {"query": line})]), Say("Seen."))
    assert upstream.received[-2].extends(shortened) and line in upstream.last.blocks[-1][1]
    rewrites = eventually(lambda: [row.rewrite for row in agent.gateway.services.ledger.rows() if row.rewrite])
    assert len(rewrites) == 1 and rewrites[0]["saving"] > 0


@pytest.mark.parametrize("dialect", BOUND)
def test_thinking_that_was_made_meanwhile_does_not_make_the_request_invalid(gateway, upstream, slow, dialect):
    agent = Agent(gateway, upstream, dialect, **BOUND[dialect]).user("Go.")
    slow.work_until_begun(agent, thinking="Hm.")
    agent.work(2, thinking="Hm.")
    slow.finish()
    work_until_omitted(agent, thinking="Hm.")
    agent.work(1, thinking="Hm.")
    assert upstream.faults == [] and len(set(upstream.dropped)) == 1, "only what came before the rewrite is dropped"
    upstream.dropped.clear()


def test_a_rewrite_that_was_free_is_not_paid_for_later(start, upstream, monkeypatch):
    gateway = start(deadline=0.5, keep={"patience": 1_000})
    slow, agent = SlowRewrites(monkeypatch, gateway), Agent(gateway, upstream, "messages").user("Go.")
    agent.work(20)
    slow.work_until_begun(agent.lose_cache())
    whole = upstream.last
    slow.finish()
    agent.work(3)
    assert upstream.last.extends(whole)


def test_another_conversation_is_planned_meanwhile(agent, upstream, slow):
    slow.work_until_begun(agent)
    other = Agent(agent.gateway, upstream, agent.dialect).user("Something else.")
    other.send(Say(calls=[("shell", {"command": "make"})]))
    other.results("warning: unused value\n" * 200).send()
    assert upstream.last.text.count("unused value") < 10
    slow.finish()


def run(agent, **results):
    agent.send(Say(calls=[("shell", {"command": f"cat {name}"}) for name in results]))
    return agent.results(*results.values())


@pytest.fixture
def overflowing(offline, upstream):
    """Its next request does not fit, and misses the deadline. It ends with one file under two names."""
    gateway = offline(keep={"patience": 1_000}, models={"gpt-5.4-mini": {"window": 30_000}})
    agent = run(Agent(gateway, upstream, "chat").user("Go."), first=output(9_000))
    agent.work(13)
    run(agent, file=output(9_001, 400), copy=output(9_001, 400))
    gateway.misses_deadline = True
    return agent


def test_a_file_that_the_agent_has_pointed_to_meanwhile_is_not_lost(overflowing, upstream):
    run(overflowing, first="File unchanged since last read.").send()
    assert overflowing.gateway.outcome.took_up_late
    assert upstream.last.text.count(output(9_000)) == 1 and upstream.last.blocks[-1][1] == output(9_000)


def test_no_pointer_leads_to_lines_that_the_late_rewrite_took_away(overflowing, upstream):
    run(overflowing, third=output(9_001, 400)).send()
    assert overflowing.gateway.outcome.took_up_late
    *_, copy, third = (text for kind, text, _ in upstream.last.blocks if kind == "result")
    assert "cat file" in copy and "cat file" in third and "cat copy" not in third


def test_a_model_with_a_larger_window_is_spared_the_late_rewrite(overflowing):
    run(overflowing, other="Nothing.").send(model="gpt-5.4")
    assert not overflowing.gateway.outcome.took_up_late


def test_a_late_plan_that_omits_nothing_is_not_taken_up_again_and_again(offline, upstream, monkeypatch):
    gateway = offline(keep={"patience": 1_000})
    agent = Agent(gateway, upstream, "messages", **BOUND["messages"]).user("Go.")
    agent.work(3, thinking="Hm.")
    gateway.misses_deadline = True
    with monkeypatch.context() as patch:
        patch.setattr("tests.support.offline.Flight", partial(Flight, thinking_refused=True))
        agent.work(1, thinking="Hm.")
    agent.work(3, thinking="Hm.")
    assert len(gateway.rewrites) == 1 and upstream.last.extends(upstream.received[-3])
