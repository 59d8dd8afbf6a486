"""Several processes on one listening socket, under a parent that replaces those that die.

uvicorn has such a parent too, but it goes on taking connections, which nobody answers, while streams finish. It also
passes no second signal on, and starts its workers with the working directory on their import path.
"""

import logging
import os
import pickle
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import FrameType

from prometheus_client.multiprocess import mark_process_dead

from trimtab.proxy.metrics import SHARED_FOLDER_VARIABLE
from trimtab.proxy.processes import module_command, on_parent_exit
from trimtab.proxy.settings import SettingsError

CANNOT_START = 3
POLL_SECONDS = 0.2
# The figures are in mapped files, where a full disk would be a crash.
IN_MEMORY = Path("/dev/shm")

Work = Callable[[socket.socket], None]

logger = logging.getLogger("trimtab")


@dataclass(frozen=True)
class Orders:
    """Sent through a worker's standard input, which then stays open for as long as the parent lives."""

    work: Work
    listener: int


class Supervisor:
    """Runs and stops as uvicorn's server does. Each worker calls `work`, which reaches it pickled."""

    def __init__(self, count: int, work: Work) -> None:
        self._count, self._work = count, work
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
                    self._remove_ended(folder)
                    while len(self._workers) < self._count:
                        self._spawn(listener, folder)
                    time.sleep(POLL_SECONDS)
            finally:
                listener.close()
                self._signal(signal.SIGTERM)
                for worker in self._workers:
                    worker.wait()

    def _spawn(self, listener: socket.socket, folder: str) -> None:
        worker = subprocess.Popen(
            module_command(__name__),
            bufsize=0,
            stdin=subprocess.PIPE,
            pass_fds=[listener.fileno()],
            env=os.environ | {SHARED_FOLDER_VARIABLE: folder},
            # The terminal's Ctrl-C would otherwise count as a second signal.
            start_new_session=True,
        )
        self._workers.append(worker)
        assert worker.stdin
        pickle.dump(Orders(self._work, listener.fileno()), worker.stdin)

    def _remove_ended(self, folder: str) -> None:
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


def _run_worker() -> None:
    orders: Orders = pickle.load(sys.stdin.buffer)
    on_parent_exit(_end_at_once)
    orders.work(socket.socket(fileno=orders.listener))


def _end_at_once() -> None:
    """A parent that stops in order waits for its workers, so this one was killed, and that was meant for all."""
    shutil.rmtree(os.environ[SHARED_FOLDER_VARIABLE], ignore_errors=True)
    os._exit(1)


if __name__ == "__main__":
    _run_worker()
