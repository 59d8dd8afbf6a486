"""The program of one worker process."""

import logging
import os
import pickle
import shutil
import socket
import sys
import threading

from trimtab.adapters.store.database import StoreError
from trimtab.proxy.metrics import SHARED_FOLDER_VARIABLE
from trimtab.proxy.server import build_server, configure_logging, open_services, stop_on_signals
from trimtab.proxy.settings import Settings, SettingsError
from trimtab.proxy.supervisor import CANNOT_START, Orders

logger = logging.getLogger("trimtab")


def main() -> None:
    configure_logging()
    orders: Orders = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_die_with_parent, daemon=True).start()
    listener = socket.socket(fileno=orders.listener)
    try:
        services = open_services(_current(orders.settings), listener.getsockname()[1])
    except (SettingsError, StoreError) as error:
        logger.error("%s", error)
        sys.exit(CANNOT_START)
    server = build_server(services, orders.parent)
    stop_on_signals(server)
    server.run([listener])


def _current(started_with: Settings) -> Settings:
    """A replacement follows the settings file as its siblings have, on the same store and behind the same guard."""
    fixed = {name: getattr(started_with, name) for name in ("host", "state_dir", "database", "require_keys")}
    try:
        return started_with.reloaded().model_copy(update=fixed)
    except SettingsError:
        return started_with


def _die_with_parent() -> None:
    """A parent that stops in order waits for its workers, so this one was killed, and that was meant for all."""
    os.read(0, 1)
    shutil.rmtree(os.environ[SHARED_FOLDER_VARIABLE], ignore_errors=True)
    os._exit(1)


if __name__ == "__main__":
    main()
