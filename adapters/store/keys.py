"""Access keys. Only their hashes are stored, and a revoked key's row stays so that its name is not given out again."""

import re
import secrets
import time
from dataclasses import dataclass
from hashlib import sha256

import sqlalchemy as sql

from trimtab.adapters.store.database import Database, metadata

PREFIX = "ttk_"
KEY = re.compile(PREFIX.encode() + rb"[A-Za-z0-9_-]{43}")

access_keys = sql.Table(
    "access_keys",
    metadata,
    sql.Column("name", sql.String, primary_key=True),
    sql.Column("hash", sql.LargeBinary, nullable=False),
    sql.Column("monitor", sql.Boolean, nullable=False),
    sql.Column("created", sql.Double, nullable=False),
    sql.Column("revoked", sql.Double),
)


@dataclass(frozen=True)
class AccessKey:
    name: str  # the tenant
    hash: bytes
    monitor: bool  # it reads the metrics, and nothing else
    created: float
    revoked: float | None


def hash_of(key: bytes) -> bytes:
    """A key is 256 random bits, so a slow hash would add nothing."""
    return sha256(key).digest()


class Keys:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, name: str, monitor: bool = False) -> str | None:
        """The new key, or None if the name is taken."""
        insert = self._database.insert(access_keys).values(name=name, monitor=monitor)
        return self._issue(insert.on_conflict_do_nothing())

    def replace(self, name: str) -> str | None:
        """A new key for the same tenant, or None if there is no such tenant."""
        return self._issue(access_keys.update().where(access_keys.c.name == name))

    def revoke(self, name: str) -> bool:
        since = sql.func.coalesce(access_keys.c.revoked, time.time())
        with self._database.transaction() as connection:
            changed = connection.execute(access_keys.update().where(access_keys.c.name == name).values(revoked=since))
            return changed.rowcount > 0

    def all(self) -> list[AccessKey]:
        with self._database.transaction() as connection:
            return [AccessKey(*row) for row in connection.execute(sql.select(access_keys).order_by(access_keys.c.name))]

    def _issue(self, statement: sql.Insert | sql.Update) -> str | None:
        key = PREFIX + secrets.token_urlsafe(32)
        filled = statement.values(hash=hash_of(key.encode()), created=time.time(), revoked=None)
        with self._database.transaction() as connection:
            return key if connection.scalar(filled.returning(access_keys.c.name)) else None
