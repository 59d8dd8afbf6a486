import pytest

from tests.support.agent import Agent, output
from tests.support.gateway import eventually
from tests.support.wire import Say
from trimtab.policies.rewrite import review
from trimtab.proxy.gateway import planning, preparing
from trimtab.proxy.gateway.preparing import Preparer

KEEP = {"tokens": 10_000, "patience": 1}


@pytest.fixture
def prepared(monkeypatch):
    """Each request is prepared for before the next one comes."""
    monkeypatch.setattr(Preparer, "start", lambda self, plan: self._prepare(plan, plan.stored))


def rewrites_of(gateway, upstream, after_each=lambda flight: None):
    agent = Agent(gateway, upstream, "messages").user("Go.")
    for number in range(60):
        agent.send(Say(calls=[("shell", {"command": f"measure {number}"})]))
        after_each(gateway.flights[-1])
        agent.results(output(number, 900 if number % 17 == 16 else 120))
    return gateway.rewrites


def test_most_reviews_leave_the_request_path_and_the_rewrites_stay_the_same(
    offline, upstream, tmp_path, monkeypatch, prepared
):
    on_path, appraise = [], review._appraise

    def counted(sheet, history, thinking, share=1):
        on_path.append(share == 1)
        return appraise(sheet, history, thinking, share)

    monkeypatch.setattr(review, "_appraise", counted)
    expected = rewrites_of(offline(state_dir=tmp_path / "other", keep=KEEP), upstream)
    reviews = sum(on_path)
    on_path.clear()
    gateway = offline(keep=KEEP)
    found = rewrites_of(gateway, upstream, lambda flight: gateway.planner.prepare_next(flight, flight.plan))
    assert found == expected and len(found) > 1
    assert sum(on_path) < 0.6 * reviews


def test_a_failure_in_preparing_is_counted_and_troubles_no_request(agent, upstream, monkeypatch):
    monkeypatch.setattr(planning, "CROWDED_SECONDS", 0)
    monkeypatch.setattr(preparing, "prepare", lambda *arguments: 1 / 0)
    agent.work_until_rewritten()
    eventually(lambda: 'stage="preparing"' in agent.gateway.http.get("/metrics").text)
    assert not any(row.fail_opens for row in agent.gateway.rows(1))
