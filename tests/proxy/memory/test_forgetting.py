"""What is forgotten leaves no trace in the state folder, or on a Qdrant server."""

import sqlite3
from contextlib import closing
from random import Random

import pytest
from qdrant_client import QdrantClient

from tests.support.agent import Agent
from tests.support.gateway import eventually
from tests.support.memory import ANA, texts
from trimtab.adapters.memory import qdrant_server
from trimtab.adapters.memory.tables import spaces
from trimtab.policies.memory.model import FinishedTask, MemoryTurn
from trimtab.policies.memory.spaces import EVERYONE, Scope

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)

SECRET, OTHER = MemoryTurn("user", "The zeppelin is in the barn.", "Quintilian"), MemoryTurn("user", "I like trains.")


def traces(folder, *wanted):
    """The names of the files that hold any of these."""
    files = filter(lambda path: path.is_file(), folder.rglob("*"))
    return sorted(file.name for file in files if any(map(file.read_bytes().__contains__, wanted)))


@pytest.mark.parametrize("is_large", [False, True])
def test_no_word_stays_in_the_database_or_its_log(open_memory, tmp_path, monkeypatch, is_large):
    """Pages that split and merge keep copies of rows, so many entries come, and every second one goes."""
    if is_large:
        monkeypatch.setattr("trimtab.adapters.store.scrubbing.QUICK_BYTES", 0)
    memory, chance = open_memory(), Random(0)
    for _ in range(10):
        signs = ("7qz7", "8kw8") * 20
        said = (" ".join(f"{chance.randrange(10**5)}{one}" for _ in range(chance.randrange(60))) for one in signs)
        memory.remember(ANA, [MemoryTurn("user", text) for text in said])

    memory.forget(ANA, [entry.id for entry in memory.entries(ANA, 1_000) if "7qz7" in entry.text])
    assert ("purge" in memory.backlog(ANA)) == is_large
    if is_large:
        monkeypatch.setattr("trimtab.proxy.memory.stages.QUIET_SECONDS", 0)
        memory._queue.hasten(space.id for space in memory.store.spaces(ANA))
        memory.start()
        eventually(lambda: "purge" not in memory.backlog(ANA))

    assert traces(tmp_path, b"7qz7") == []
    assert traces(tmp_path, b"8kw8")


def test_a_large_file_is_rewritten_under_requests_only_when_overdue(gateway, upstream, database_url, monkeypatch):
    monkeypatch.setattr("trimtab.adapters.store.scrubbing.QUICK_BYTES", 0)
    memory, headers = gateway.services.memory, {"x-trimtab-user": "ana"}
    memory._worker.stop()
    for path, body in {"add": {"messages": [{"role": "user", "content": "Hi."}]}, "forget": {"all": True}}.items():
        gateway.http.post(f"/trimtab/memory/{path}", json=body, headers=headers).raise_for_status()
    gateway.http.post("/trimtab/memory/consolidate", json={}, headers=headers).raise_for_status()
    with gateway.services.database.transaction() as connection:
        connection.execute(spaces.update().values(updated=0))
    Agent(gateway, upstream, "chat").user("Hello.").send()
    gateway.rows(1)

    assert memory._worker._step(["purge"]) and not memory._worker._step(["purge"])
    assert "purge" in memory.backlog(EVERYONE)

    monkeypatch.setattr("trimtab.proxy.memory.stages.LONGEST_WAIT_SECONDS", 0)
    memory._queue.hasten(space.id for space in memory.store.spaces(EVERYONE))
    assert memory._worker._step(["purge"]) and "purge" not in memory.backlog(EVERYONE)


def test_a_secret_that_was_stored_readable_reaches_no_model_and_its_turn_stays_forgotten(
    open_memory, models, monkeypatch
):
    memory = open_memory(helper=True, embeddings=True)
    turn = MemoryTurn("user", f"{'Long ago. ' * 100}\nDB_PASS=Zk93mq7Lp2xw")
    with monkeypatch.context() as earlier:
        earlier.setattr("trimtab.policies.memory.intake.redact", lambda text: text)
        memory.remember(ANA, [turn])
    memory.consolidate(ANA)
    assert "DB_PASS=[redacted]" in str(models.requests) and "Zk93" not in str(models.requests)

    assert memory.forget(ANA, [1]) == 2
    memory.remember(ANA, [turn])
    assert memory.entries(ANA) == []


def test_a_task_that_waits_for_the_helper_goes_with_any_of_its_turns(open_memory, tmp_path):
    memory = open_memory(helper=True)
    memory.remember(ANA, [SECRET, OTHER], tasks=[FinishedTask(SECRET.text, range(2))])
    memory.forget(ANA, [memory.entries(ANA)[-1].id])
    assert traces(tmp_path, b"zeppelin") == []


def test_a_log_that_is_being_read_is_emptied_later(open_memory, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("trimtab.adapters.store.database.LOCK_WAIT_SECONDS", 0.05)
    memory = open_memory()
    memory.add(ANA, [SECRET])
    with closing(sqlite3.connect(tmp_path / "trimtab.db")) as backup:
        backup.execute("BEGIN").execute("SELECT * FROM memory_entries").fetchall()
        assert memory.forget_all(ANA) == 1
    assert "Traces" in caplog.text
    memory.consolidate(ANA)
    assert traces(tmp_path, b"zeppelin") == []


def test_no_vector_stays_in_the_embedded_index(open_memory, tmp_path):
    memory, replica = open_memory(embeddings=True), open_memory(embeddings=True)
    (secret, _), _ = memory.add(ANA, [SECRET, OTHER])
    memory.add(Scope.of("bo"), [OTHER])
    assert replica.search(ANA, "zeppelin", retriever="embedding")[0].entry.id == secret.id
    (shard, _) = (path for path in (tmp_path / "vectors").iterdir() if path.is_dir())
    marker = shard / "made-before"
    marker.touch()

    memory.forget(ANA, [secret.id])
    replica._do_chores()

    assert not marker.exists()
    for one in (memory, replica):
        for scope in (ANA, Scope.of("bo")):
            assert texts(one.search(scope, "zeppelin", retriever="embedding")) == [OTHER.text]


@pytest.mark.filterwarnings("ignore:Payload indexes have no effect")
def test_a_server_that_was_down_forgets_when_it_is_back(open_memory, monkeypatch, models):
    def down(url, key):
        raise ConnectionError

    def vectors():
        (collection,) = server.get_collections().collections
        return [point for point in server.scroll(collection.name, with_vectors=True)[0] if point.vector]

    server = QdrantClient(":memory:")
    monkeypatch.setattr(server, "close", lambda: None)
    monkeypatch.setattr(qdrant_server, "connect", lambda url, key: server)
    (secret, _), _ = open_memory(embeddings=True, qdrant_url=models.url).add(ANA, [SECRET, OTHER])
    with monkeypatch.context() as outage:
        outage.setattr(qdrant_server, "connect", down)
        assert open_memory(qdrant_url=models.url).forget(ANA, [secret.id]) == 1
    assert len(vectors()) == 2

    open_memory(qdrant_url=models.url).consolidate(ANA)
    assert [point.payload["speaker"] for point in vectors()] == ["user"]
