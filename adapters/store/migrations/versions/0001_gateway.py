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
