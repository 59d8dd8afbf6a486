import threading

import pytest

from tests.support.agent import BOUND, Agent
from tests.support.gateway import eventually
from tests.support.wire import Say
from trimtab.policies.markers import RECALL_TOOL
from trimtab.policies.rewrite import review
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
