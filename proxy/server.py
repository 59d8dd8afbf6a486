"""Listening, and running the application until it is told to stop."""

import ipaddress
import logging
import signal
import socket
from collections.abc import Callable

import uvicorn

from trimtab.adapters.store.database import NewerSchemaError, StoreError
from trimtab.proxy.app import create_app
from trimtab.proxy.registry import registered
from trimtab.proxy.services import Services
from trimtab.proxy.settings import Settings, SettingsError
from trimtab.proxy.upstream.routing import refuse_loops

BACKLOG = 2_048
# uvicorn's remarks on two things that the gateway does on purpose.
_EXPECTED = ("Unsupported upgrade", "No supported WebSocket", "ASGI callable returned without")

logger = logging.getLogger("trimtab")


def serve(settings: Settings, announce: Callable[[str], None]) -> None:
    """`announce` gets the gateway's address once it is listening."""
    _configure_logging()
    with listen(settings) as listener:
        host, port = listener.getsockname()[:2]
        server = build_server(open_services(settings, port))
        url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        # uvicorn raises the signal again once it has shut down, and the default handler would skip the clean-up.
        for stop in (signal.SIGTERM, signal.SIGINT):
            signal.signal(stop, server.handle_exit)
        with registered(settings.state_dir, url):
            announce(url)
            server.run([listener])


def listen(settings: Settings) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)[0]
        if not ipaddress.ip_address(address[0]).is_loopback:
            raise SettingsError("setting 'host': the gateway listens only on loopback")
        return socket.create_server(address, family=family, backlog=BACKLOG)
    except OSError as error:
        raise SettingsError(f"cannot listen on {settings.host}, port {settings.port}: {error.strerror}") from error


def open_services(settings: Settings, port: int) -> Services:
    refuse_loops(settings, port)
    services = Services(settings, port)
    try:
        services.database.migrate()
    except NewerSchemaError:
        raise
    except StoreError as error:
        logger.warning("the store does not open, so requests go upstream unchanged until it does: %s", error)
    return services


def build_server(services: Services) -> uvicorn.Server:
    config = uvicorn.Config(
        create_app(services),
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


def _configure_logging() -> None:
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s trimtab: %(message)s")
    logger.setLevel(logging.INFO)
    logging.getLogger("uvicorn.error").addFilter(lambda record: not str(record.msg).startswith(_EXPECTED))
