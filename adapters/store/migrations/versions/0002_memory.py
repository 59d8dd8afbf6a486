"""Long-term memory: entries, their indexes, and the queue of background work."""

from typing import Any

import sqlalchemy as sql
from alembic import op

revision = "0002"
down_revision = "0001"

Id = sql.BigInteger().with_variant(sql.Integer, "sqlite")


def upgrade() -> None:
    _create_entries()
    _create_indexes()
    _create_queue()


def _create_entries() -> None:
    op.create_table(
        "memory_spaces",
        *_columns(Id, "id", primary_key=True),
        *_columns(sql.Text, "name", unique=True),
        *_columns(sql.Text, "tenant label embedder"),
        *_columns(sql.BigInteger, "uid version"),
        *_columns(sql.Integer, "entries last_position"),
        *_columns(sql.Double, "updated", index=True),
    )
    op.create_table(
        "memory_entries",
        *_columns(Id, "id", primary_key=True),
        *_columns(Id, "space_id topic"),
        *_columns(sql.Double, "time"),
        *_columns(sql.Integer, "position part hits"),
        sql.Column("superseded_by", Id),
        *_columns(sql.Text, "digest kind role speaker speaker_key category"),
        *_columns(sql.Text, "text compressed keywords tags context terms"),
        sqlite_autoincrement=True,
    )
    op.create_index("memory_entries_digest", "memory_entries", ["space_id", "digest"], unique=True)
    op.create_index("memory_entries_position", "memory_entries", ["space_id", "position"])
    op.create_index("memory_entries_time", "memory_entries", ["space_id", "time"])
    op.create_table(
        "memory_edges",
        *_columns(Id, "entry_id", primary_key=True),
        *_columns(sql.Text, "kind", primary_key=True),
        *_columns(Id, "other_id", primary_key=True, index=True),
        sqlite_with_rowid=False,
    )


def _create_indexes() -> None:
    op.create_table(
        "memory_postings",
        *_columns(Id, "space_id", primary_key=True),
        *_columns(sql.Text, "term", primary_key=True),
        *_columns(Id, "entry_id", primary_key=True),
        *_columns(sql.SmallInteger, "weight"),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "memory_vectors",
        *_columns(Id, "entry_id", primary_key=True, autoincrement=False),
        *_columns(Id, "space_id"),
        *_columns(sql.BigInteger, "version"),
        *_columns(sql.Text, "embedder"),
        *_columns(sql.LargeBinary, "vector"),
    )
    op.create_index("memory_vectors_version", "memory_vectors", ["space_id", "version"])
    op.create_table(
        "memory_forgotten",
        *_columns(Id, "entry_id", primary_key=True, autoincrement=False),
        *_columns(Id, "space_id"),
        *_columns(sql.BigInteger, "version"),
        *_columns(sql.Text, "digest"),
    )
    op.create_index("memory_forgotten_digest", "memory_forgotten", ["space_id", "digest"])


def _create_queue() -> None:
    op.create_table(
        "memory_jobs",
        *_columns(Id, "space_id", primary_key=True),
        *_columns(sql.Text, "stage", primary_key=True),
        *_columns(Id, "entry_id", primary_key=True),
        *_columns(sql.Double, "due"),
        *_columns(sql.Integer, "failures"),
        *_columns(sql.Text, "payload"),
        sqlite_with_rowid=False,
    )
    op.create_index("memory_jobs_due", "memory_jobs", ["stage", "due"])
    op.create_table(
        "memory_leases",
        *_columns(Id, "space_id", primary_key=True),
        *_columns(sql.Text, "stage", primary_key=True),
        *_columns(sql.Text, "holder"),
        *_columns(sql.Double, "until"),
    )


def _columns(kind: Any, names: str, **options: Any) -> list[sql.Column[Any]]:
    return [sql.Column(name, kind, nullable=False, **options) for name in names.split()]
