"""Listening, and running the application until it is told to stop."""

import logging
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

import uvicorn

from trimtab.adapters.store.database import Database, NewerSchemaError, StoreError
from trimtab.proxy import allocator
from trimtab.proxy.access import refuse_open_exposure
from trimtab.proxy.app import create_app
from trimtab.proxy.metrics import SHARED_FOLDER_VARIABLE
from trimtab.proxy.processes import local_url, registered
from trimtab.proxy.routing import refuse_loops
from trimtab.proxy.services import Services
from trimtab.proxy.settings import Settings, SettingsError, check_shared_keys
from trimtab.proxy.settings_file import migrate_settings
from trimtab.proxy.setup.addresses import shown_upstreams
from trimtab.proxy.workers import CANNOT_START, Supervisor

BACKLOG = 2_048
# uvicorn's remarks on two things that the gateway does on purpose.
_EXPECTED = ("Unsupported upgrade", "No supported WebSocket", "ASGI callable returned without")

logger = logging.getLogger("trimtab")


def serve(settings: Settings, announce: Callable[[str], None]) -> None:
    """`announce` gets the gateway's address once it is listening."""
    if settings.workers > 1 and os.name != "posix":
        raise SettingsError("setting 'workers': this platform runs one process; start several gateways instead")
    _prepare_process()
    migrate_settings(settings.file)
    # Libraries write state too, such as the vector index.
    os.umask(0o077)
    with listen(settings) as listener:
        host, port = listener.getsockname()[:2]
        _migrate_in_child(settings)
        services = open_services(settings, port)
        runner = build_server(services) if settings.workers == 1 else _supervisor(services)
        url = local_url(host, port)
        stop_on_signals(runner)
        with registered(settings.state_dir, url, shown_upstreams(settings)):
            announce(url)
            runner.run([listener])


def listen(settings: Settings) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)[0]
        refuse_open_exposure(settings)
        return socket.create_server(address, family=family, backlog=BACKLOG)
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", "that is no host name")
        raise SettingsError(f"cannot listen on {settings.host}, port {settings.port}: {reason}") from error


def open_services(settings: Settings, port: int) -> Services:
    refuse_loops(settings, port)
    check_shared_keys(settings)
    services = Services(settings, port)
    try:
        services.database.migrate()
    except NewerSchemaError:
        raise
    except StoreError as error:
        logger.warning("until the store opens, requests go upstream unchanged and no access key works: %s", error)
    return services


def build_server(services: Services, parent: int | None = None) -> uvicorn.Server:
    """`parent` is the process that stands for the gateway, if this one is only a worker."""
    config = uvicorn.Config(
        create_app(services, parent or os.getpid()),
        lifespan="on",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        date_header=False,
        proxy_headers=False,
        backlog=BACKLOG,
        timeout_keep_alive=120,
    )
    return uvicorn.Server(config)


def stop_on_signals(runner: uvicorn.Server | Supervisor) -> None:
    """uvicorn raises the signal again once it has shut down, and the default handler would skip the clean-up."""
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, runner.handle_exit)


def _prepare_process() -> None:
    # A small request needs the interpreter several times, and waits this long each time behind a large one.
    sys.setswitchinterval(0.001)
    allocator.keep_little()
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s trimtab: %(message)s")
    logger.setLevel(logging.INFO)
    logging.getLogger("uvicorn.error").addFilter(lambda record: not str(record.msg).startswith(_EXPECTED))


def _migrate_in_child(settings: Settings) -> None:
    """Alembic's modules would keep 11 MB for good. Whatever fails here is met again, and reported, by the parent."""
    if sys.platform != "linux" or threading.active_count() > 1 or settings.database:
        return
    if child := os.fork():
        os.waitpid(child, 0)
        return
    try:
        with closing(Database(settings.state_dir)) as database:
            database.migrate()
    finally:
        os._exit(0)


def _supervisor(services: Services) -> Supervisor:
    """The services have opened, and so are known to work. Each worker opens its own."""
    services.database.close()
    settings = services.configuration.settings
    return Supervisor(settings.workers, partial(_serve_as_worker, settings, time.time(), os.getpid()))


def _serve_as_worker(started_with: Settings, started: float, parent: int, listener: socket.socket) -> None:
    _prepare_process()
    try:
        services = open_services(started_with, listener.getsockname()[1])
    except (SettingsError, StoreError) as error:
        logger.error("%s", error)
        sys.exit(CANNOT_START)
    services.configuration.join_workers(Path(os.environ[SHARED_FOLDER_VARIABLE]), started)
    server = build_server(services, parent)
    stop_on_signals(server)
    server.run([listener])
