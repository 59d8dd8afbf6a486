"""Decisions, the ledger, and small facts that the gateway learns or is told."""

import sqlalchemy as sql
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "facts",
        sql.Column("name", sql.String, primary_key=True),
        sql.Column("value", sql.Text, nullable=False),
    )
    op.create_table(
        "decisions",
        sql.Column("id", sql.LargeBinary, primary_key=True),
        sql.Column("variant", sql.LargeBinary, primary_key=True),
        sql.Column("revision", sql.Integer, primary_key=True),
        sql.Column("length", sql.Integer, nullable=False),
        sql.Column("recalled", sql.Boolean, nullable=False, server_default=sql.false()),
        sql.Column("conversation", sql.String, nullable=False, index=True),
        sql.Column("created", sql.Double, nullable=False),
        sql.Column("sealed", sql.LargeBinary, nullable=False),
    )
    op.create_table(
        "exchanges",
        sql.Column("id", sql.LargeBinary, primary_key=True),
        sql.Column("conversation", sql.String, nullable=False, index=True),
        sql.Column("created", sql.Double, nullable=False),
        sql.Column("sealed", sql.LargeBinary, nullable=False),
    )
    names = ("tenant", "run_id", "purpose", "dialect", "model", "mode")
    counts = ("status", "uncached", "output", "direct_tokens", "recalls", "fail_opens")
    op.create_table(
        "ledger",
        sql.Column("id", sql.BigInteger().with_variant(sql.Integer, "sqlite"), primary_key=True),
        sql.Column("time", sql.Double, nullable=False, index=True),
        sql.Column("conversation", sql.String, nullable=False, index=True),
        *(sql.Column(name, sql.String, nullable=False) for name in names),
        *(sql.Column(name, sql.BigInteger, nullable=False) for name in counts),
        sql.Column("measured", sql.Boolean, nullable=False),
        sql.Column("cached", sql.BigInteger),
        sql.Column("written", sql.BigInteger),
        sql.Column("cost", sql.Double, nullable=False),
        sql.Column("direct_cost", sql.Double, nullable=False),
        sql.Column("price", sql.Double),
        sql.Column("miss", sql.Text, nullable=False),
        sql.Column("miss_cost", sql.Double, nullable=False),
        sql.Column("savings", sql.JSON, nullable=False),
        sql.Column("rewrite", sql.JSON(none_as_null=True)),
    )
