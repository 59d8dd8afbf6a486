"""Gateways that share only their store: PostgreSQL for replicas, SQLite for the processes of one machine."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx2
import pytest
import sqlalchemy as sql

from tests.support import memory, wire
from tests.support.agent import Agent
from tests.support.gateway import EAGER_VARIABLES, GatewayProcess, eventually
from tests.support.upstream import UNTIL_HANG_UP, Raw
from tests.support.wire import Say
from trimtab.adapters.store.decisions import DecisionStore, decisions
from trimtab.adapters.store.keys import Keys

database_url = memory.database_url
HEADERS = {"authorization": "Bearer sk-test"}


@pytest.fixture
def replica(start, tmp_path, database_url):
    return lambda name: start(state_dir=tmp_path / (name if database_url else "shared"), database=database_url)


def record(gateway, upstream, dialect):
    """A conversation with rewrites and a recall: each request of the client, with what it caused upstream."""
    agent, steps = Agent(gateway, upstream, dialect).user("Find out why the totals are wrong."), []
    answer, post = upstream.answer, agent.post

    def answering(request):
        steps[-1]["sent"].append(request.raw)
        steps[-1]["answers"].append(answer(request))
        return steps[-1]["answers"][-1]

    def posting():
        steps.append({"sent": [], "answers": []})
        response = post()
        steps[-1] |= {"path": wire.PATHS[dialect], "body": response.request.content, "reply": response.json()}
        return response

    upstream.answer, agent.post = answering, posting
    agent.work_until_rewritten()
    agent.send(Say(calls=[("trimtab_recall", {"query": "reading"})]), Say(calls=[("shell", {"command": "ls"})]))
    agent.results("a.py").work(12)
    upstream.answer = answer
    return steps


def repeat(step, gateway, upstream):
    upstream.received.clear()
    upstream.script.extend(step["answers"])
    reply = gateway.http.post(step["path"], content=step["body"], headers=HEADERS).json()
    assert [request.raw for request in upstream.received] == step["sent"]
    assert reply == step["reply"]


def test_a_conversation_that_alternates_goes_upstream_as_through_one(start, replica, upstream, dialect):
    steps = record(start(), upstream, dialect)
    pair = [replica("a"), replica("b")]

    for number, step in enumerate(steps):
        repeat(step, pair[number % 2], upstream)

    assert len(pair[0].rows(len(steps))) == len(steps)


def test_also_when_one_is_killed_with_a_rewrite_in_flight(start, replica, upstream, tmp_path, database_url):
    steps = record(start(), upstream, "responses")
    rewrite = next(number for number, step in enumerate(steps) if b"[trimtab omitted" in step["sent"][0])
    survivor = replica("a")
    variables = EAGER_VARIABLES | {"TRIMTAB_DATABASE": database_url or ""}
    with closing(GatewayProcess(upstream.url, tmp_path / "shared", **variables)) as victim:
        for number, step in enumerate(steps[:rewrite]):
            repeat(step, [victim, survivor][number % 2], upstream)
        upstream.script.append(lambda request: victim.process.kill() or Raw([], before=UNTIL_HANG_UP))
        with pytest.raises(httpx2.TransportError):
            victim.http.post(steps[rewrite]["path"], content=steps[rewrite]["body"], headers=HEADERS)
        assert [upstream.last.raw] == steps[rewrite]["sent"]

    pair = [survivor, replica("b")]
    for number, step in enumerate(steps[rewrite:]):
        repeat(step, pair[number % 2], upstream)


def test_when_two_decide_at_once_one_decision_wins_and_both_send_it(start, replica, upstream, monkeypatch):
    agent = Agent(start(), upstream, "chat").user("Find out why the totals are wrong.")
    agent.work(3)
    agent.history[-1]["content"] = "\n".join(f"step {n} of the build took {n * n} ms" for n in range(1_500))
    pair = [replica("a"), replica("b")]
    together, save, proposed = threading.Barrier(2), DecisionStore.save, []

    def saving(store, links, decision, earlier):
        if len(proposed) < 2:
            proposed.append(decision)
            together.wait(30)
        return save(store, links, decision, earlier)

    def send(gateway, mode):
        # Their modes differ, as during a roll-out, so that alone they would decide differently.
        return gateway.http.post("/v1/chat/completions", json=agent.body(), headers={"x-trimtab-mode": mode})

    monkeypatch.setattr(DecisionStore, "save", saving)
    with ThreadPoolExecutor(2) as pool:
        assert all(answer.is_success for answer in pool.map(send, pair, ["normal", "aggressive"]))

    assert proposed[0].edits != proposed[1].edits
    assert upstream.received[-1].raw == upstream.received[-2].raw
    with pair[0].services.database.transaction() as connection:
        assert connection.scalar(sql.select(sql.func.count()).select_from(decisions)) == 1


def test_keys_and_memory_are_the_same_on_every_replica(replica):
    pair = [replica("a"), replica("b")]
    keys = Keys(pair[0].services.database)
    headers = {"x-trimtab-key": keys.add("ada"), "x-trimtab-user": "me"}
    note = {"messages": [{"role": "user", "content": "The safe opens with 4711."}]}

    pair[0].http.post("/trimtab/memory/add", json=note, headers=headers).raise_for_status()
    assert "4711" in pair[1].http.post("/trimtab/memory/search", json={"query": "safe"}, headers=headers).text
    keys.revoke("ada")

    eventually(lambda: all(one.http.get("/trimtab/report", headers=headers).status_code == 401 for one in pair))


def test_each_background_job_runs_once(start, tmp_path, database_url):
    with closing(memory.ModelServer()) as models:
        options = {
            "helper": {"base_url": models.url, "model": "helper"},
            "memory": {"embedding_url": models.url, "idle_seconds": 0.05},
        }
        pair = [start(database=database_url, **options) for _ in range(2)]
        notes = [f"My locker number {number} holds the spare cables for the lab." for number in range(8)]
        for number, note in enumerate(notes):
            body = {"messages": [{"role": "user", "content": note}]}
            pair[number % 2].http.post("/trimtab/memory/add", json=body, headers={"x-trimtab-user": "me"})

        def consolidate(gateway):
            return gateway.http.post("/trimtab/memory/consolidate", json={}, headers={"x-trimtab-user": "me"})

        with ThreadPoolExecutor(2) as pool:
            assert all(answer.is_success for answer in pool.map(consolidate, pair))

        extracted = [line["text"] for lines in models.asked("Statements") for line in lines]
        assert sorted(extracted) == notes


def test_replicas_ride_out_an_outage_of_postgresql(replica, upstream, database_url):
    if not database_url:
        pytest.skip("SQLite has no server to lose")
    agent = Agent(replica("a"), upstream, "chat").user("Find out why the totals are wrong.")
    agent.work_until_rewritten()
    address = sql.make_url(database_url).set(drivername="postgresql+psycopg")
    admin = sql.create_engine(address.set(database="postgres"), isolation_level="AUTOCOMMIT", poolclass=sql.NullPool)

    with admin.connect() as connection:
        connection.exec_driver_sql(f"ALTER DATABASE {address.database} ALLOW_CONNECTIONS false")
        connection.exec_driver_sql(
            f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = '{address.database}'"
        )
        agent.work(2)
        assert upstream.last.extends(upstream.received[-3])
        assert agent.gateway.http.get("/healthz").json()["status"] == "degraded"
        late = replica("b")
        assert late.http.get("/v1/models").status_code == 503, "it cannot know yet that there are no keys"
        connection.exec_driver_sql(f"ALTER DATABASE {address.database} ALLOW_CONNECTIONS true")

    eventually(lambda: late.http.get("/healthz").json()["status"] == "ok")
    assert len(late.rows(len(upstream.received))) == len(upstream.received)
