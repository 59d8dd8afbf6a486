"""Small records under a hashed key: the running account of each conversation, and the holdout's draws. No text."""

from collections.abc import Mapping, Sequence
from typing import Generic, TypeVar

import msgspec
import sqlalchemy as sql

from trimtab.adapters.store.cooldown import Cooldown
from trimtab.adapters.store.database import Database, metadata
from trimtab.adapters.store.prepared import IDS, Prepared
from trimtab.adapters.store.sealing import address

LOOKUP_BATCH = 512

Record = TypeVar("Record")


def _table(name: str) -> sql.Table:
    return sql.Table(
        name,
        metadata,
        sql.Column("id", sql.LargeBinary, primary_key=True),
        sql.Column("time", sql.Double, nullable=False, index=True),
        sql.Column("record", sql.LargeBinary, nullable=False),
    )


tabs, draws = _table("tabs"), _table("draws")


class KeyedRecords(Generic[Record]):
    """Any thread may call it."""

    def __init__(self, database: Database, table: sql.Table, kind: type[Record]) -> None:
        self._database, self._decoder = database, msgspec.msgpack.Decoder(kind)
        self._reads, self._writes = Cooldown(), Cooldown()
        self._select = Prepared(database, sql.select(table.c.id, table.c.record).where(table.c.id.in_(IDS)))
        insert = database.insert(table)
        newer = {"time": insert.excluded.time}
        self._replace = insert.on_conflict_do_update(
            index_elements=["id"], set_=newer | {"record": insert.excluded.record}
        )
        self._add = insert.on_conflict_do_update(index_elements=["id"], set_=newer)

    def find(self, keys: Sequence[bytes]) -> dict[bytes, Record]:
        """Those that are stored, in the order of `keys`."""
        if not keys:
            return {}
        ids = {address(key): key for key in keys}
        wanted = list(ids)
        found: dict[bytes, bytes] = {}
        with self._reads.unless_cooling():
            for first in range(0, len(wanted), LOOKUP_BATCH):
                found.update(self._select.rows(wanted[first : first + LOOKUP_BATCH]))
        return {key: self._decoder.decode(found[one]) for one, key in ids.items() if one in found}

    def put(self, records: Mapping[bytes, Record], now: float, replace: bool = True) -> None:
        """Without `replace`, a stored record stays, and is only marked as in use."""
        rows = [
            {"id": address(key), "time": now, "record": msgspec.msgpack.encode(record)}
            for key, record in sorted(records.items())  # in one order, so that two writers cannot deadlock
        ]
        with self._writes.unless_cooling(), self._database.transaction() as connection:
            connection.execute(self._replace if replace else self._add, rows)
