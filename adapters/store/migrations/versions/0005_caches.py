"""What providers have cached, callers' pauses, and in the ledger what keeping a cache warm would have saved."""

import sqlalchemy as sql
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("decisions", sql.Column("cache", sql.LargeBinary))
    op.add_column("decisions", sql.Column("renewed", sql.Double))
    for name in ("warming_gain", "warming_stake"):
        op.add_column("ledger", sql.Column(name, sql.Double, nullable=False, server_default="0"))
    op.create_table(
        "pauses",
        sql.Column("caller", sql.LargeBinary, primary_key=True),
        sql.Column("time", sql.Double, primary_key=True),
        sql.Column("seconds", sql.Double),
    )
