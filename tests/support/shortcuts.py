"""Work that libraries would repeat for every gateway that a test starts. Gateways in their own process do it all."""

import asyncio
import os
from functools import cache
from types import SimpleNamespace

import alembic.command
import httpcore2
import sqlalchemy as sql
import uvicorn.server

real_upgrade = alembic.command.upgrade


def shorten_uvicorns_pauses(monkeypatch):
    """It looks for the order to stop ten times a second, and then waits another tenth."""
    quicker = vars(asyncio) | {"sleep": lambda seconds: asyncio.sleep(seconds / 10)}
    monkeypatch.setattr(uvicorn.server, "asyncio", SimpleNamespace(**quicker))


def share_tls_contexts(monkeypatch):
    """Each HTTP client would parse all of the system's certificates."""
    build = httpcore2.default_ssl_context
    built = cache(lambda file, folder, **options: build(**options))

    def shared(**options):
        return built(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"), **options)

    monkeypatch.setattr(httpcore2, "default_ssl_context", shared)


def replay_migrations(monkeypatch):
    """The first empty SQLite store is migrated by Alembic, and the others by the statements which that produced."""
    recorded = []

    def upgrade(config, revision):
        connection = config.attributes["connection"]
        if revision != "head" or connection.dialect.name != "sqlite" or sql.inspect(connection).get_table_names():
            real_upgrade(config, revision)
        elif recorded:
            for statement, parameters in recorded:
                connection.exec_driver_sql(statement, parameters).close()
        else:
            recorded.extend(_statements_of(connection, lambda: real_upgrade(config, revision)))

    monkeypatch.setattr(alembic.command, "upgrade", upgrade)


def _statements_of(connection, work):
    statements = []

    def note(connection, cursor, statement, parameters, context, many):
        statements.append((statement, parameters))

    sql.event.listen(connection, "before_cursor_execute", note)
    try:
        work()
    finally:
        sql.event.remove(connection, "before_cursor_execute", note)
    return statements
