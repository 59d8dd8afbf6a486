"""Each caller's latest pauses."""

import threading
import time

import sqlalchemy as sql
from cachetools import TTLCache

from trimtab.adapters.store.database import Database, metadata
from trimtab.adapters.store.sealing import address
from trimtab.policies.pauses import Pauses

LATEST = 100  # habits change
MOST_CALLERS = 1_000
FRESH_SECONDS = 300

pauses = sql.Table(
    "pauses",
    metadata,
    sql.Column("caller", sql.LargeBinary, primary_key=True),
    sql.Column("time", sql.Double, primary_key=True),
    sql.Column("seconds", sql.Double),  # none for a new conversation, which stands for its end
)


class PauseStore:
    """Any thread may call it. What was read serves for a while, under a lock, so few requests wait for the store."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._known: TTLCache[str, Pauses] = TTLCache(MOST_CALLERS, FRESH_SECONDS, time.time)
        self._lock = threading.Lock()

    def of(self, caller: str) -> Pauses:
        with self._lock:
            known = self._known.get(caller)
        return known or self._read(caller)

    def add(self, caller: str, when: float, seconds: float | None) -> None:
        insert = self._database.insert(pauses).values(caller=address(caller.encode()), time=when, seconds=seconds)
        with self._database.transaction() as connection:
            connection.execute(insert.on_conflict_do_nothing())
        self._read(caller)

    def _read(self, caller: str) -> Pauses:
        query = sql.select(pauses.c.seconds).where(pauses.c.caller == address(caller.encode()))
        with self._database.transaction() as connection:
            latest = connection.scalars(query.order_by(pauses.c.time.desc()).limit(LATEST)).all()
        waits = tuple(seconds for seconds in latest if seconds is not None)
        found = Pauses(waits, len(latest) - len(waits))
        with self._lock:
            self._known[caller] = found
        return found
