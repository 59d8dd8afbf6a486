import os

import pytest
import sqlalchemy as sql

from trimtab.adapters.store.database import Database, StoreError
from trimtab.adapters.store.prepared import IDS, Prepared
from trimtab.adapters.store.records import draws


@pytest.fixture
def database(tmp_path):
    opened = Database(tmp_path)
    yield opened
    opened.close()


def row(number):
    return {"id": b"%d" % number, "time": number, "record": b""}


@pytest.mark.parametrize("count", [1, 2, 3, 5, 17])
def test_a_list_of_any_length_finds_each_of_its_rows_once(database, count):
    insert = Prepared(database, database.insert(draws).on_conflict_do_nothing())
    assert all(insert.insert(row(number)) for number in range(20)) and not insert.insert(row(0))
    select = sql.select(draws.c.time).where(draws.c.id.in_(IDS), draws.c.time < sql.bindparam("before"))
    found = Prepared(database, select.order_by(draws.c.time).limit(10)).rows(
        [row(at)["id"] for at in range(count)], before=15
    )
    assert found == [(number,) for number in range(min(count, 10))]


def test_the_drivers_own_error_is_a_store_error_and_leaves_no_transaction_open(database, tmp_path):
    insert = Prepared(database, draws.insert())
    insert.insert(row(1))
    with pytest.raises(StoreError, match="UNIQUE"):
        insert.insert(row(1))
    other = Database(tmp_path)
    assert Prepared(other, draws.insert()).insert(row(2))
    other.close()


@pytest.mark.skipif("TEST_POSTGRES_URL" not in os.environ, reason="TEST_POSTGRES_URL names no server")
def test_a_connection_that_is_cut_is_one_store_error_and_no_traceback(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(Database, "migrate", lambda self: None)
    database = Database(tmp_path, os.environ["TEST_POSTGRES_URL"])
    with pytest.raises(StoreError, match="terminating"), database.cursor() as cursor:
        cursor.execute("SELECT pg_terminate_backend(pg_backend_pid())")
    with database.cursor() as cursor:
        cursor.execute("SELECT 1")
        assert cursor.fetchall() == [(1,)] and not caplog.records
    database.close()
