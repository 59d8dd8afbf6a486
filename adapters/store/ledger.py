"""One row for each request and each call of the helper model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sql

from trimtab.adapters.store.database import Database, metadata

TOKEN_KINDS = ("uncached", "cached", "written", "output")

ledger = sql.Table(
    "ledger",
    metadata,
    sql.Column("id", sql.BigInteger().with_variant(sql.Integer, "sqlite"), primary_key=True),
    sql.Column("time", sql.Double, nullable=False, index=True),
    sql.Column("conversation", sql.String, nullable=False, index=True),
    *(
        sql.Column(name, sql.String, nullable=False)
        for name in ("tenant", "run_id", "purpose", "dialect", "model", "mode")
    ),
    *(sql.Column(name, sql.BigInteger, nullable=False) for name in ("status", "uncached", "output", "direct_tokens")),
    *(sql.Column(name, sql.BigInteger, nullable=False) for name in ("recalls", "fail_opens")),
    *(sql.Column(name, sql.Double, nullable=False) for name in ("cost", "direct_cost", "miss_cost")),
    sql.Column("measured", sql.Boolean, nullable=False),
    sql.Column("cached", sql.BigInteger),
    sql.Column("written", sql.BigInteger),
    sql.Column("price", sql.Double),
    sql.Column("miss", sql.Text, nullable=False),
    sql.Column("savings", sql.JSON, nullable=False),
    sql.Column("rewrite", sql.JSON(none_as_null=True)),
)


@dataclass
class Row:
    """Costs are in ordinary input tokens of the model. `price` turns them into dollars."""

    time: float
    model: str
    conversation: str = ""
    tenant: str = ""
    run_id: str = ""
    purpose: str = ""  # of a call to the helper model; empty for a client's request
    dialect: str = ""
    mode: str = ""
    status: int = 200
    measured: bool = False  # the provider reported usage
    uncached: int = 0
    cached: int | None = None
    written: int | None = None
    output: int = 0
    direct_tokens: int = 0  # this and `direct_cost` are estimates of the request without the gateway
    cost: float = 0.0
    direct_cost: float = 0.0
    price: float | None = None  # dollars for a million ordinary input tokens, where known
    recalls: int = 0
    fail_opens: int = 0
    miss: str = ""
    miss_cost: float = 0.0
    savings: dict[str, float] = field(default_factory=dict)
    rewrite: dict[str, Any] | None = None

    def dollars(self, cost: float) -> float:
        return cost * (self.price or 0) / 1e6


@dataclass
class Money:
    """Models without a known price cannot be added up in dollars, so they are counted apart."""

    dollars: float = 0.0
    unpriced_tokens: float = 0.0  # cost in ordinary input tokens

    def add(self, row: Row, cost: float) -> None:
        self.dollars += row.dollars(cost)
        self.unpriced_tokens += cost if row.price is None else 0


@dataclass
class Miss:
    time: float
    conversation: str
    cause: str
    cost: Money


@dataclass
class Totals:
    requests: int = 0
    failed: int = 0
    unmeasured: int = 0  # answered without usage, and so in no figure below
    reporting_cache: int = 0  # requests whose usage had a figure for cached tokens
    rewrites: int = 0
    recalls: int = 0
    fail_opens: int = 0
    helper_calls: int = 0
    tokens: dict[str, int] = field(default_factory=lambda: dict.fromkeys(TOKEN_KINDS, 0))
    estimated_direct_tokens: int = 0
    spent: Money = field(default_factory=Money)  # recalls and the helper model included
    helper: Money = field(default_factory=Money)
    estimated_direct: Money = field(default_factory=Money)
    savings: dict[str, Money] = field(default_factory=dict)
    unpriced_models: list[str] = field(default_factory=list)
    miss_count: int = 0
    miss_cost: Money = field(default_factory=Money)
    latest_misses: list[Miss] = field(default_factory=list)

    def add(self, row: Row) -> None:
        self.spent.add(row, row.cost)
        if row.measured and row.price is None and row.model not in self.unpriced_models:
            self.unpriced_models.append(row.model)
        for name, saved in row.savings.items():
            self.savings.setdefault(name, Money()).add(row, saved)
        if row.purpose:
            self.helper_calls += 1
            self.helper.add(row, row.cost)
            return
        self.requests += 1
        self.failed += row.status >= 400
        self.unmeasured += row.status < 400 and not row.measured
        self.reporting_cache += row.cached is not None
        self.rewrites += row.rewrite is not None
        self.recalls += row.recalls
        self.fail_opens += row.fail_opens
        for name in self.tokens:
            self.tokens[name] += getattr(row, name) or 0
        self.estimated_direct_tokens += row.direct_tokens
        self.estimated_direct.add(row, row.direct_cost)
        if row.miss:
            miss = Miss(row.time, row.conversation, row.miss, Money())
            for money in (miss.cost, self.miss_cost):
                money.add(row, row.miss_cost)
            self.miss_count += 1
            self.latest_misses = [*self.latest_misses[-4:], miss]


class Ledger:
    def __init__(self, database: Database) -> None:
        self._database = database

    def append(self, rows: Sequence[Row]) -> None:
        with self._database.transaction() as connection:
            connection.execute(ledger.insert(), [vars(row) for row in rows])

    def rows(self, since: float = 0.0, **equal: str | None) -> Iterator[Row]:
        """Oldest first. `equal` selects by column, such as `run_id` or `tenant`; None selects all."""
        chosen = (ledger.c[name] == value for name, value in equal.items() if value is not None)
        columns = (column for column in ledger.c if column.name != "id")
        query = sql.select(*columns).where(ledger.c.time >= since, *chosen).order_by(ledger.c.id)
        with self._database.transaction() as connection:
            for row in connection.execute(query.execution_options(yield_per=1_000)).mappings():
                yield Row(**{str(name): value for name, value in row.items()})

    def totals(self, since: float = 0.0, **equal: str | None) -> Totals:
        totals = Totals()
        for row in self.rows(since, **equal):
            totals.add(row)
        return totals
