"""The few statements that every request runs. SQLAlchemy compiles them once, and they go straight to the driver.

Its own way of running one takes several times as long as SQLite takes to answer.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import sqlalchemy as sql

from trimtab.adapters.store.database import Database

IDS: sql.BindParameter[Any] = sql.bindparam("ids", expanding=True)


class Prepared:
    """Each call is a transaction. Values and rows are as the driver has them, so no column may need converting."""

    def __init__(self, database: Database, statement: sql.Select[*tuple[Any, ...]] | sql.Insert) -> None:
        self._database, self._statement = database, statement
        self._compiled = cache(self._compile)

    def rows(self, ids: Sequence[bytes], **values: object) -> list[tuple[Any, ...]]:
        """For a query with `IDS` in it. The list is filled up with repeats, so that a few lengths serve for all."""
        length = 1 << (len(ids) - 1).bit_length()
        text, names, constants = self._compiled(length)
        values |= {f"ids_{at + 1}": ids[at % len(ids)] for at in range(length)}
        with self._database.cursor() as cursor:
            cursor.execute(text, _parameters(names, constants | values))
            return list(cursor.fetchall())

    def insert(self, row: Mapping[str, object]) -> bool:
        """Whether it went in."""
        text, names, _ = self._compiled(0)
        with self._database.cursor() as cursor:
            cursor.execute(text, _parameters(names, row))
            return bool(cursor.rowcount)

    def _compile(self, length: int) -> tuple[str, Sequence[str] | None, dict[str, object]]:
        compiled = self._statement.compile(self._database.engine)
        state = compiled.construct_expanded_state(compiled.params | ({"ids": [b""] * length} if length else {}))
        return state.statement, state.positiontup, dict(state.parameters)


def _parameters(names: Sequence[str] | None, values: Mapping[str, object]) -> Sequence[object] | Mapping[str, object]:
    """SQLite's driver takes them by position, and PostgreSQL's by name."""
    return values if names is None else [values[name] for name in names]
