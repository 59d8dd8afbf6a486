"""Sums and pages of the ledger that the database works out itself, so that a long ledger is never read whole."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sql

from trimtab.adapters.store.database import Database
from trimtab.adapters.store.ledger import ledger

Record = dict[str, Any]
Condition = sql.ColumnElement[bool]

_row = ledger.c
_is_request = _row.purpose == ""
_SENT = _row.uncached + sql.func.coalesce(_row.cached, 0) + sql.func.coalesce(_row.written, 0)


def _sum(name: str, value: Any, where: Condition = _is_request) -> sql.Label[Any]:
    return sql.cast(sql.func.coalesce(sql.func.sum(value).filter(where), 0), sql.Double).label(name)


def _count(name: str, where: Condition) -> sql.Label[int]:
    return sql.func.count().filter(where).label(name)


def _money(name: str, cost: Any) -> list[sql.Label[Any]]:
    """In dollars where the model has a price, and in input tokens where it has none."""
    return [
        _sum(f"{name}.dollars", cost * _row.price / 1e6, _row.price.is_not(None)),
        _sum(f"{name}.unpriced_tokens", cost, _row.price.is_(None)),
    ]


_COSTS = [*_money("spent", _row.cost), *_money("direct", _row.direct_cost)]
_TOTALS = [
    *_COSTS,
    *_money("miss_cost", _row.miss_cost),
    _count("requests", _is_request),
    _count("helper_calls", ~_is_request),
    _count("failed", _is_request & (_row.status >= 400)),
    _count("unmeasured", _is_request & (_row.status < 400) & ~_row.measured),
    _count("cache_unreported", _is_request & _row.measured & _row.cached.is_(None)),
    _count("rewrites", _row.rewrite.is_not(None)),
    _count("misses", _row.miss != ""),
    _sum("recalls", _row.recalls),
    _sum("fail_opens", _row.fail_opens),
    _sum("sent_tokens", _SENT),
    _sum("direct_tokens", _row.direct_tokens),
    _sum("cached_tokens", _row.cached),
    _sum("reported_tokens", _SENT, _is_request & _row.cached.is_not(None)),
    sql.func.min(_row.time).label("first"),
    sql.func.max(_row.time).label("last"),
]


class LedgerQueries:
    """Over the rows from `since` on, of one conversation or of all."""

    def __init__(self, database: Database, since: float = 0.0, conversation: str | None = None) -> None:
        self._database = database
        self._sqlite = database.engine.name == "sqlite"
        self._chosen = [_row.time >= since] if since else []
        if conversation is not None:
            self._chosen.append(_row.conversation == conversation)

    def latest_id(self) -> int:
        return int(self._read(self._select(sql.func.max(_row.id).label("id")))[0]["id"] or 0)

    def totals(self) -> Record:
        return self._read(self._select(*_TOTALS))[0]

    def unpriced_models(self) -> list[str]:
        query = self._select(_row.model).where(_row.measured, _row.price.is_(None)).distinct().order_by(_row.model)
        return [record["model"] for record in self._read(query.limit(20))]

    def savings(self) -> list[Record]:
        """By pass or cause."""
        each = sql.func.json_each if self._sqlite else sql.func.json_each_text
        shares = each(_row.savings).table_valued("key", "value", joins_implicitly=True)
        saved = _money("saved", sql.cast(shares.c.value, sql.Double))
        query = self._select(shares.c.key.label("cause"), *saved).select_from(ledger.join(shares, sql.true()))
        return self._read(query.group_by(shares.c.key))

    def timeline(self, start: float, step: float) -> list[Record]:
        """Costs in slots of `step` seconds, numbered from `start`. Empty slots are left out."""
        position = (_row.time - start) / step
        # SQLite's cast rounds down and PostgreSQL's to the nearest; not every SQLite has floor().
        slot = sql.cast(position if self._sqlite else sql.func.floor(position), sql.BigInteger).label("slot")
        query = self._select(slot, _count("requests", _is_request), *_COSTS)
        return self._read(query.group_by(sql.text("slot")).order_by(sql.text("slot")))

    def conversations(self, limit: int, offset: int = 0) -> list[Record]:
        """The most recently active first, each with the model and mode of its latest request."""
        latest = sql.func.max(_row.id).label("latest")
        named = self._select(_row.conversation).where(_row.conversation != "").group_by(_row.conversation)
        page = self._read(named.add_columns(latest).order_by(latest.desc()).limit(limit).offset(offset))
        sums = named.add_columns(*_TOTALS).where(_row.conversation.in_([one["conversation"] for one in page]))
        totals = {record["conversation"]: record for record in self._read(sums)}
        ends = sql.select(_row.conversation, _row.model, _row.mode, _row.tenant)
        ends = ends.where(_row.id.in_([one["latest"] for one in page])).order_by(_row.id.desc())
        return [totals[record["conversation"]] | record for record in self._read(ends)]

    def requests(self, first: int, limit: int) -> list[Record]:
        """Oldest first, from the one with this number. Numbers start at 1."""
        rows = self._read(self._select(ledger).order_by(_row.id).offset(first - 1).limit(limit))
        return [row | {"number": number} for number, row in enumerate(rows, first)]

    def misses(self, limit: int) -> list[Record]:
        return self._events(_row.miss != "", limit)

    def rewrites(self, limit: int) -> list[Record]:
        return self._events(_row.rewrite.is_not(None), limit)

    def _events(self, wanted: Condition, limit: int) -> list[Record]:
        """Newest first. `billed_since` counts the requests with usage from each one on."""
        numbered = self._select(
            _row.id,
            sql.func.row_number().over(order_by=_row.id).label("number"),
            sql.func.count().filter(_row.measured).over(order_by=_row.id.desc()).label("billed_since"),
        ).subquery()
        query = sql.select(ledger, numbered.c.number, numbered.c.billed_since).join(numbered, numbered.c.id == _row.id)
        return self._read(query.where(wanted).order_by(_row.id.desc()).limit(limit))

    def _select(self, *columns: Any) -> sql.Select[Any]:
        return sql.select(*columns).where(*self._chosen)

    def _read(self, query: sql.Select[Any]) -> list[Record]:
        with self._database.transaction() as connection:
            result = connection.execute(query)
            names = list(result.keys())
            return [_record(names, row) for row in result]


def _record(names: Sequence[str], values: Sequence[Any]) -> Record:
    """Columns named `a.b` and `a.c` become one nested record."""
    record: Record = {}
    for name, value in zip(names, values, strict=True):
        outer, _, inner = name.rpartition(".")
        (record.setdefault(outer, {}) if outer else record)[inner] = value
    return record
