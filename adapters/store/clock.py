"""How old stored things are, by the time that the store has seen pass. The clock alone may be wrong by years.

A jump of the clock looks the same as a machine that was off. So a gap between two readings counts for at most a tenth
of the period for which things are kept, and nothing counts that lies ahead of the latest reading.
"""

import json
import math
from functools import reduce

import sqlalchemy as sql

from trimtab.adapters.store.database import Database, read_facts, write_fact
from trimtab.adapters.store.ledger import ledger

DAY = 86_400
GAPS = 10  # this many make up a period, however long they are

Spans = list[tuple[float, float]]  # the first and last reading of each stretch without a gap, in order


def expired_before(database: Database, subject: str, now: float, period: float) -> float:
    """Notes this reading of the clock. What is dated before the result is at least `period` old."""
    fact, longest_gap = f"clock {subject}", period / GAPS
    stored = read_facts(database).get(fact)
    earlier, readings = (json.loads(stored), [now]) if stored else ([], [*_days_of_use(database), now])
    spans: Spans = reduce(lambda spans, reading: _with_reading(spans, reading, longest_gap), readings, earlier)
    write_fact(database, fact, json.dumps(spans))
    left, later = period, now
    for first, last in reversed(spans):
        left = max(left - min(later - last, longest_gap), 0)
        if left <= last - first:
            return last - left
        left, later = left - (last - first), first
    return -math.inf


def _with_reading(spans: Spans, reading: float, longest_gap: float) -> Spans:
    past = [(first, min(last, reading)) for first, last in spans[-GAPS - 1 :] if first <= reading]
    if past and reading - past[-1][1] <= longest_gap:
        return [*past[:-1], (past[-1][0], reading)]
    return [*past, (reading, reading)]


def _days_of_use(database: Database) -> list[float]:
    """A reading from each, for a store that has noted none yet."""
    latest = sql.func.max(ledger.c.time)
    query = sql.select(latest).group_by(sql.cast(ledger.c.time / DAY, sql.BigInteger)).order_by(latest)
    with database.transaction() as connection:
        return list(connection.scalars(query))
