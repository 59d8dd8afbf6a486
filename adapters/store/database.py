"""The connection to the SQL store, and its schema version."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sql
from sqlalchemy.dialects import postgresql, sqlite

MIGRATIONS = Path(__file__).parent / "migrations"
FILE_NAME = "trimtab.db"
LOCK_WAIT_SECONDS = 2
_MIGRATION_LOCK = 0x7472696D

metadata = sql.MetaData()


class StoreError(Exception):
    """The store cannot be read or written."""


class NewerSchemaError(StoreError):
    """A later release wrote this store."""


class Database:
    """One schema and one set of queries, on SQLite in the state folder or on PostgreSQL by URL."""

    def __init__(self, state_dir: Path, url: str | None = None) -> None:
        self._file = None if url else state_dir / FILE_NAME
        self._migrated = False
        if url:
            address = sql.make_url(url).set(drivername="postgresql+psycopg")
            arguments = {"connect_timeout": LOCK_WAIT_SECONDS}
            self.engine = sql.create_engine(address, pool_pre_ping=True, hide_parameters=True, connect_args=arguments)
        else:
            address = sql.URL.create("sqlite", database=str(self._file))
            self.engine = sql.create_engine(address, hide_parameters=True, connect_args={"timeout": LOCK_WAIT_SECONDS})
            sql.event.listen(self.engine, "connect", _configure_sqlite)

    @contextmanager
    def transaction(self) -> Iterator[sql.Connection]:
        """Commits on leaving. Every failure of the store surfaces as StoreError."""
        if not self._migrated:
            self.migrate()
        with _store_errors(), self.engine.begin() as connection:
            yield connection

    def insert(self, table: sql.Table) -> sqlite.Insert | postgresql.Insert:
        """An INSERT that has `on_conflict_do_nothing` and `on_conflict_do_update`."""
        return sqlite.insert(table) if self._file else postgresql.insert(table)

    def migrate(self) -> None:
        """Create the store, or bring it up to this release's schema."""
        known = sorted(path.name.partition("_")[0] for path in (MIGRATIONS / "versions").glob("[0-9]*.py"))
        with _store_errors():
            if self._file:
                self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                if not self._file.exists():
                    # SQLite gives its journal files the permissions of this one.
                    os.close(os.open(self._file, os.O_CREAT, 0o600))
            with self.engine.begin() as connection:
                found = _schema_version(connection)
                if found and found not in known:
                    raise NewerSchemaError(
                        f"the store has schema version {found}, and this trimtab knows versions up to {known[-1]}: "
                        "upgrade trimtab, or use another state folder or database"
                    )
                if found != known[-1]:
                    self._upgrade(connection)
        self._migrated = True

    def close(self) -> None:
        self.engine.dispose()

    def _upgrade(self, connection: sql.Connection) -> None:
        # Imported here because most starts have nothing to migrate.
        from alembic import command
        from alembic.config import Config

        # Several processes may start at once; the others wait here and then find nothing to do.
        connection.exec_driver_sql(
            "BEGIN IMMEDIATE" if self._file else f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})"
        )
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
        command.upgrade(config, "head")


@contextmanager
def _store_errors() -> Iterator[None]:
    try:
        yield
    except (sql.exc.SQLAlchemyError, OSError) as error:
        raise StoreError(str(getattr(error, "orig", error))) from error


def _schema_version(connection: sql.Connection) -> str | None:
    if not sql.inspect(connection).has_table("alembic_version"):
        return None
    version: str | None = connection.scalar(sql.text("SELECT version_num FROM alembic_version"))
    return version


def _configure_sqlite(connection: Any, _record: object) -> None:
    # A commit in WAL mode survives the death of the process without waiting for the disk.
    connection.execute("PRAGMA journal_mode=WAL")
    connection.execute("PRAGMA synchronous=NORMAL")
    connection.execute("PRAGMA foreign_keys=ON")
