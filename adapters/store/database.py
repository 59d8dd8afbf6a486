"""The SQL store: the connection, the schema version, and the few named values that all its processes share."""

import secrets
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import sqlalchemy as sql
from sqlalchemy.dialects import sqlite
from sqlalchemy.engine.interfaces import DBAPICursor

from trimtab.adapters import owners

if TYPE_CHECKING:
    from sqlalchemy.dialects import postgresql

MIGRATIONS = Path(__file__).parent / "migrations"
FILE_NAME = "trimtab.db"
LOCK_WAIT_SECONDS = 2
PROBE_BYTES = 32_768
_LOCK_FOR_MIGRATION = ("SET LOCAL lock_timeout = '60s'", f"SELECT pg_advisory_xact_lock({0x7472696D})")
_ENGINE_OPTIONS: dict[str, Any] = {
    "hide_parameters": True,
    "pool_size": 10,
    "max_overflow": 5,
    "pool_timeout": 5,
    "pool_use_lifo": True,
}
# A server that has vanished is noticed in seconds, where TCP alone would take a quarter of an hour.
_POSTGRES_TIMEOUTS = {"connect_timeout": 2, "keepalives_idle": 5, "keepalives_interval": 2, "tcp_user_timeout": 10_000}

metadata = sql.MetaData()
facts = sql.Table(
    "facts",
    metadata,
    sql.Column("name", sql.String, primary_key=True),
    sql.Column("value", sql.Text, nullable=False),
)

_creating = threading.Lock()
_upgrading = threading.Lock()  # Alembic keeps its context in globals


class StoreError(Exception):
    """The store cannot be read or written."""


class NewerSchemaError(StoreError):
    """A later release wrote this store."""


class Database:
    """One schema and one set of queries, on SQLite in the state folder or on PostgreSQL by URL.

    Any thread may open a transaction, and gets a connection of its own. They all write `_migrated` without a lock: a
    stale value leads to one more `migrate`, which may run twice at once, or to one more failed transaction.
    """

    def __init__(self, state_dir: Path, url: str | None = None) -> None:
        self._file = None if url else state_dir / FILE_NAME
        self._migrated = False
        self._inode: int | None = None
        self.engine = _postgres_engine(url) if url else _sqlite_engine(state_dir / FILE_NAME)

    @contextmanager
    def transaction(self) -> Iterator[sql.Connection]:
        """Commits on leaving. Every failure of the store surfaces as StoreError."""
        self._open()
        with self._store_errors(), self.engine.begin() as connection:
            yield connection

    @contextmanager
    def cursor(self) -> Iterator[DBAPICursor]:
        """A transaction on the driver's own cursor."""
        self._open()
        with self._store_errors(), closing(self.engine.raw_connection()) as connection:
            try:
                yield connection.cursor()
                connection.commit()
            except self.engine.dialect.loaded_dbapi.Error as error:
                if self.engine.dialect.is_disconnect(error, connection, None):
                    connection.invalidate()  # or the pool would try to roll back, and log a traceback
                raise

    def insert(self, table: sql.Table) -> "sqlite.Insert | postgresql.Insert":
        """An INSERT that has `on_conflict_do_nothing` and `on_conflict_do_update`."""
        if self._file:
            return sqlite.insert(table)
        from sqlalchemy.dialects import postgresql

        return postgresql.insert(table)

    def migrate(self) -> None:
        """Create the store, or bring it up to this release's schema."""
        known = sorted(path.name.partition("_")[0] for path in (MIGRATIONS / "versions").glob("[0-9]*.py"))
        with self._store_errors():
            if self._file:
                self._prepare_file(self._file)
            with self.engine.begin() as connection:
                found = _schema_version(connection)
                if found and found not in known:
                    raise NewerSchemaError(
                        f"the store has schema version {found}, and this trimtab knows versions up to {known[-1]}: "
                        "upgrade trimtab, or use another state folder or database"
                    )
                if found != known[-1]:
                    self._upgrade(connection)
                erased = connection.info.pop("erased", "")
            if erased:
                self._rewrite(erased)
        self._migrated = True

    def read_in_bulk(self) -> None:
        """For a short command that reads much, before its first transaction. It trades memory for time."""
        statement = f"PRAGMA mmap_size={2**31}" if self._file else "SET work_mem = '128MB'; SET jit = off"

        def configure(connection: Any, _record: object) -> None:
            connection.execute(statement)
            connection.commit()

        sql.event.listen(self.engine, "connect", configure)

    def close(self) -> None:
        self.engine.dispose()

    def _open(self) -> None:
        if not self._migrated or self._file_was_replaced():
            self.migrate()

    def _file_was_replaced(self) -> bool:
        """Open connections would go on writing to a deleted file, and all of that would be lost."""
        try:
            return self._file is not None and self._file.stat().st_ino != self._inode
        except OSError:
            return True

    def _prepare_file(self, file: Path) -> None:
        # Closing a descriptor drops the process's locks on the file, so no connection may open meanwhile.
        with _creating:
            self.engine.dispose()
            owners.make_file(file)  # SQLite gives its journal files the same owner
            status = file.stat()
            self._inode = status.st_ino
        if status.st_mode & 0o077:
            # A copy from a backup, say. SQLite gives new journal files the permissions of the main one.
            for part in file.parent.glob(f"{FILE_NAME}*"):
                with suppress(OSError):
                    part.chmod(0o600)

    def _rewrite(self, table: str) -> None:
        """What a migration has erased from a table lingers in the gaps of its pages."""
        statements = ("VACUUM", "PRAGMA wal_checkpoint(TRUNCATE)") if self._file else (f"VACUUM FULL {table}",)
        with self.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
            for statement in statements:
                connection.exec_driver_sql(statement)

    def _upgrade(self, connection: sql.Connection) -> None:
        # Imported here because most starts have nothing to migrate.
        from alembic import command
        from alembic.config import Config

        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
        with _upgrading:
            # Several processes may start at once; the others wait here and then find nothing to do.
            for statement in ("BEGIN IMMEDIATE",) if self._file else _LOCK_FOR_MIGRATION:
                connection.exec_driver_sql(statement)
            command.upgrade(config, "head")

    @contextmanager
    def _store_errors(self) -> Iterator[None]:
        try:
            yield
        except (sql.exc.SQLAlchemyError, self.engine.dialect.loaded_dbapi.Error, OSError) as error:
            # What comes back may be an empty store or a restored one, so it is opened afresh.
            self._migrated = False
            raise StoreError(str(getattr(error, "orig", error)).strip()) from error


def _sqlite_engine(file: Path) -> sql.Engine:
    # With mode=rw, SQLite never creates the file with permissions of its own choice.
    connect = partial(
        sqlite3.connect, f"{file.absolute().as_uri()}?mode=rw", LOCK_WAIT_SECONDS, check_same_thread=False, uri=True
    )
    engine = sql.create_engine("sqlite://", creator=connect, poolclass=sql.QueuePool, **_ENGINE_OPTIONS)
    sql.event.listen(engine, "connect", _configure_sqlite)
    return engine


def _postgres_engine(url: str) -> sql.Engine:
    try:
        address = sql.make_url(url).set(drivername="postgresql+psycopg")
        if "@" in (address.host or ""):
            raise ValueError("the rest of a password would be taken for the host, and logged")
        defaults = {name: value for name, value in _POSTGRES_TIMEOUTS.items() if name not in address.query}
        engine = sql.create_engine(address, pool_pre_ping=True, connect_args=defaults, **_ENGINE_OPTIONS)
    except ImportError as error:
        raise StoreError("PostgreSQL needs an extra. In trimtab's checkout: pip install '.[postgres]'") from error
    except (sql.exc.ArgumentError, ValueError):
        raise StoreError(
            "setting 'database' must look like postgresql://USER:PASSWORD@HOST:PORT/NAME, with %40 for @ in a password"
        ) from None
    sql.event.listen(engine, "connect", _configure_postgres)
    return engine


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
    connection.execute("PRAGMA secure_delete=ON")
    connection.execute("PRAGMA cache_size=-256")  # KiB, for each of many connections; the system caches the file once
    connection.execute(f"PRAGMA journal_size_limit={2**26}")


def _configure_postgres(connection: Any, _record: object) -> None:
    connection.execute(f"SET lock_timeout = '{LOCK_WAIT_SECONDS}s'")
    connection.commit()


def read_facts(database: Database) -> dict[str, str]:
    with database.transaction() as connection:
        return {row.name: row.value for row in connection.execute(sql.select(facts))}


def write_fact(database: Database, name: str, value: str) -> None:
    insert = database.insert(facts).values(name=name, value=value)
    with database.transaction() as connection:
        connection.execute(insert.on_conflict_do_update(index_elements=["name"], set_={"value": value}))


def write_problem(database: Database) -> str:
    """Why the store takes no writes, if it takes none. A small write could still find room in a full one."""
    name = f"probe {secrets.token_hex(8)}"
    try:
        with database.transaction() as connection:
            connection.execute(facts.insert().values(name=name, value=secrets.token_hex(PROBE_BYTES // 2)))
            connection.execute(facts.delete().where(facts.c.name == name))
    except StoreError as error:
        return str(error)
    return ""
