import sqlite3
from contextlib import closing, contextmanager

import pytest
import sqlalchemy as sql

from tests.support.agent import Agent
from tests.support.gateway import eventually


def health(gateway):
    return gateway.http.get("/healthz").json()


@contextmanager
def connecting_with(gateway, pragma):
    def apply(connection, _record):
        connection.execute(f"PRAGMA {pragma}")

    engine = gateway.services.database.engine
    sql.event.listen(engine, "connect", apply)
    engine.dispose()
    yield
    sql.event.remove(engine, "connect", apply)
    engine.dispose()


@pytest.mark.parametrize(("pragma", "reason"), [("max_page_count=1", "full"), ("query_only=ON", "readonly")])
def test_an_idle_store_that_takes_no_writes_shows_until_it_does(gateway, pragma, reason):
    with connecting_with(gateway, pragma):
        eventually(lambda: reason in health(gateway)["store"])
        assert health(gateway)["status"] == "degraded"
    eventually(lambda: health(gateway)["status"] == "ok")
    assert not [name for name in gateway.services.configuration.facts if name.startswith("probe")]


def test_a_locked_store_shows_until_it_is_released(gateway, tmp_path):
    with closing(sqlite3.connect(tmp_path / "state" / "trimtab.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        assert "locked" in health(gateway)["store"]
    eventually(lambda: health(gateway)["status"] == "ok")


def test_ledger_rows_that_cannot_be_written_show(gateway, upstream, monkeypatch):
    monkeypatch.setattr("trimtab.proxy.bookkeeping.RETRY_SECONDS", 0.05)
    with gateway.services.database.transaction() as connection:
        connection.exec_driver_sql("CREATE TRIGGER t BEFORE INSERT ON ledger BEGIN SELECT RAISE(FAIL, 'no room'); END")
    Agent(gateway, upstream, "chat").user("Hello.").send()
    eventually(lambda: health(gateway)["store"] == "no room")

    with gateway.services.database.transaction() as connection:
        connection.exec_driver_sql("DROP TRIGGER t")
    eventually(lambda: health(gateway)["status"] == "ok")
