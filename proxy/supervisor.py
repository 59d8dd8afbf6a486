"""Several processes on one listening socket, under a parent that replaces those that die."""

import logging
import os
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from types import FrameType

from prometheus_client.multiprocess import mark_process_dead

from trimtab.proxy.metrics import SHARED_FOLDER_VARIABLE
from trimtab.proxy.services import Services
from trimtab.proxy.settings import Settings, SettingsError

# -P keeps the working directory, which may hold anybody's modules, off the import path.
PROGRAM = [sys.executable, "-P", "-m", "trimtab.proxy.worker"]
CANNOT_START = 3
POLL_SECONDS = 0.2
# The figures are in mapped files, where a full disk would be a crash.
IN_MEMORY = Path("/dev/shm")

logger = logging.getLogger("trimtab")


@dataclass(frozen=True)
class Orders:
    """Sent through a worker's standard input, which then stays open for as long as the parent lives."""

    settings: Settings
    listener: int
    parent: int


class Supervisor:
    """Runs and stops as uvicorn's server does. It takes services that have opened, and so are known to work."""

    def __init__(self, services: Services) -> None:
        self._settings = services.configuration.settings
        services.database.close()
        self._workers: list[subprocess.Popen[bytes]] = []
        self._stopping = False

    def handle_exit(self, number: int, _frame: FrameType | None) -> None:
        """As with one process, the first signal lets streams finish and a second Ctrl-C does not."""
        if self._stopping:
            self._signal(number)
        self._stopping = True

    def run(self, sockets: list[socket.socket]) -> None:
        (listener,) = sockets
        with tempfile.TemporaryDirectory(
            prefix="trimtab-metrics-", dir=IN_MEMORY if os.access(IN_MEMORY, os.W_OK) else None
        ) as folder:
            try:
                while not self._stopping:
                    self._bury(folder)
                    while len(self._workers) < self._settings.workers:
                        self._spawn(listener, folder)
                    time.sleep(POLL_SECONDS)
            finally:
                listener.close()
                self._signal(signal.SIGTERM)
                for worker in self._workers:
                    worker.wait()

    def _spawn(self, listener: socket.socket, folder: str) -> None:
        worker = subprocess.Popen(
            PROGRAM,
            bufsize=0,
            stdin=subprocess.PIPE,
            pass_fds=[listener.fileno()],
            env=os.environ | {SHARED_FOLDER_VARIABLE: folder},
            # The terminal's Ctrl-C would otherwise count as a second signal.
            start_new_session=True,
        )
        self._workers.append(worker)
        assert worker.stdin
        pickle.dump(Orders(self._settings, listener.fileno(), os.getpid()), worker.stdin)

    def _bury(self, folder: str) -> None:
        for worker in [worker for worker in self._workers if worker.poll() is not None]:
            self._workers.remove(worker)
            worker.communicate()
            mark_process_dead(worker.pid, folder)  # type: ignore[no-untyped-call]
            if worker.returncode == CANNOT_START:
                raise SettingsError("a worker cannot start, for the reason above")
            logger.warning("worker %d ended with status %d, and is being replaced", worker.pid, worker.returncode)

    def _signal(self, number: int) -> None:
        for worker in self._workers:
            worker.send_signal(number)
