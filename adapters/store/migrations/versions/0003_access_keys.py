"""Access keys, as hashes."""

import sqlalchemy as sql
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "access_keys",
        sql.Column("name", sql.String, primary_key=True),
        sql.Column("hash", sql.LargeBinary, nullable=False),
        sql.Column("monitor", sql.Boolean, nullable=False),
        sql.Column("created", sql.Double, nullable=False),
        sql.Column("revoked", sql.Double),
    )
