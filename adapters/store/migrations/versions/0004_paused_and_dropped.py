"""In the ledger: whether a request's conversation was paused, and the reasoning that the provider dropped."""

import sqlalchemy as sql
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("ledger", sql.Column("paused", sql.Boolean, nullable=False, server_default=sql.false()))
    op.add_column("ledger", sql.Column("dropped", sql.BigInteger, nullable=False, server_default="0"))
