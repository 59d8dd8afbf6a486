import os
import random
from dataclasses import asdict
from uuid import uuid4

import pytest
import sqlalchemy as sql

from trimtab.adapters.store.database import Database
from trimtab.adapters.store.ledger import Ledger, Row
from trimtab.adapters.store.ledger_queries import LedgerQueries


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, tmp_path):
    url = None
    if request.param == "postgresql":
        if not (server := os.environ.get("TEST_POSTGRES_URL")):
            pytest.skip("TEST_POSTGRES_URL names no server")
        name, admin = f"test_{uuid4().hex}", Database(tmp_path, server)
        with admin.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            connection.exec_driver_sql(f"CREATE DATABASE {name}")
        admin.close()
        url = sql.make_url(server).set(database=name).render_as_string(hide_password=False)
    opened = Database(tmp_path, url)
    yield opened
    opened.close()


def varied_rows():
    chance = random.Random(7)
    for number in range(300):
        price = chance.choice([2.5, 0.0, None])
        row = Row(1_000.0 + number, "priced" if price is not None else "local", price=price)
        if number % 17 == 0:
            row.purpose, row.measured, row.uncached, row.cost, row.savings = "judge", True, 90, 90, {"helper": -90}
        elif number % 13 == 0:
            row.status = chance.choice([200, 429])
        else:
            row.conversation, row.measured, row.recalls = f"c{number % 3}", True, number % 2
            row.uncached, row.cached, row.written = 100, chance.choice([None, 900]), chance.choice([None, 5])
            row.cost, row.direct_cost, row.direct_tokens = chance.uniform(0, 500), chance.uniform(0, 500), 1_500
            row.savings = {chance.choice(["html", "keep_last"]): row.direct_cost - row.cost}
            row.miss, row.miss_cost = ("expired", 40.0) if number % 11 == 0 else ("", 0.0)
            row.rewrite = {"saving": 1} if number % 7 == 0 else None
        yield row


@pytest.mark.parametrize("since", [0, 1_100])
def test_sums_agree_with_the_report(database, since):
    Ledger(database).append(list(varied_rows()))
    report, queries = Ledger(database).totals(since), LedgerQueries(database, since)
    totals = queries.totals()
    for name in ("requests", "failed", "unmeasured", "rewrites", "recalls", "helper_calls"):
        assert totals[name] == getattr(report, name) > 0
    assert totals["misses"] == report.miss_count
    assert totals["sent_tokens"] == sum(report.tokens[kind] for kind in ("uncached", "cached", "written"))
    assert totals["spent"] == pytest.approx(asdict(report.spent))
    assert totals["direct"] == pytest.approx(asdict(report.estimated_direct))
    savings = {record["cause"]: record["saved"] for record in queries.savings()}
    assert savings == {cause: pytest.approx(asdict(money)) for cause, money in report.savings.items()}
    assert queries.unpriced_models() == ["local"]


def test_an_empty_ledger_sums_to_nothing(database):
    queries = LedgerQueries(database)
    assert (queries.totals()["requests"], queries.totals()["first"], queries.latest_id()) == (0, None, 0)
    assert queries.savings() == queries.conversations(5) == []


def test_a_row_belongs_to_the_slot_in_which_it_began(database):
    Ledger(database).append([Row(time, "m", cost=1) for time in (100, 109.9, 110, 137)])
    slots = LedgerQueries(database).timeline(100, 10)
    assert [(slot["slot"], slot["spent"]["unpriced_tokens"]) for slot in slots] == [(0, 2), (1, 1), (3, 1)]


def test_conversations_come_latest_first_with_their_latest_model(database):
    Ledger(database).append([Row(1, "old", "a"), Row(2, "m", "b"), Row(3, "m"), Row(4, "new", "a"), Row(5, "m", "c")])
    listed = LedgerQueries(database).conversations(2, offset=1)
    assert [(one["conversation"], one["model"], one["requests"]) for one in listed] == [("a", "new", 2), ("b", "m", 1)]


def test_requests_and_events_are_numbered_within_their_conversation(database):
    own = [
        Row(1, "m", "a", measured=True),
        Row(2, "m", "a", measured=True, rewrite={"saving": 9}),
        Row(3, "m", "a", status=500),
        Row(4, "m", "a", measured=True, miss="expired"),
    ]
    Ledger(database).append([row for one in own for row in (Row(0, "m", "b", miss="other"), one)])
    queries = LedgerQueries(database, conversation="a")
    assert [(row["number"], row["time"]) for row in queries.requests(2, 2)] == [(2, 2), (3, 3)]
    assert [(row["number"], row["miss"]) for row in queries.misses(9)] == [(4, "expired")]
    assert [(row["number"], row["billed_since"], row["rewrite"]) for row in queries.rewrites(9)] == [
        (2, 2, {"saving": 9})
    ]
