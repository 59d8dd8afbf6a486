"""The gateway under test, as a process that can be stopped, started and examined."""

import os
import re
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import httpx2
import psutil

from scripts.fault_bench.provider import Models, Provider
from tests.support.gateway import EAGER_VARIABLES

IDLE_TIMEOUT = 4
MOST_THREADS = 80  # in each process: all of its pools, full


class Target:
    def __init__(self, state: Path, log: Path, provider: Provider, models: Models, workers: int) -> None:
        self.state, self.workers = state, workers
        self.stops: list[signal.Signals] = []
        self._crashes_told = 0
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = free.getsockname()[1]
        self.url = f"http://127.0.0.1:{self._port}"
        self._log, self._provider_port = log, provider.port
        settings = {
            "port": self._port,
            "workers": workers,
            "state_dir": state,
            "upstream": provider.url,
            "idle_timeout": IDLE_TIMEOUT,
            "tokenizer": "estimate",
            "prose__enabled": False,
            "helper__base_url": models.url,
            "helper__model": "helper",
            "helper__timeout": 2,
            "memory__models": False,
            "memory__embedding_url": models.url,
            "memory__idle_seconds": 2,
        }
        self._environ = {name: value for name, value in os.environ.items() if not name.startswith("TRIMTAB_")}
        # The conversations are short, and faults must meet rewrites and recalls too.
        self._environ |= EAGER_VARIABLES | {"PYTHONFAULTHANDLER": "1"}
        self._environ |= {f"TRIMTAB_{name.upper()}": str(value) for name, value in settings.items()}
        self.start()
        time.sleep(3)
        self._idle_tasks = self._tasks()

    def start(self) -> None:
        with self._log.open("ab") as log:
            command = [sys.executable, "-m", "trimtab.proxy", "serve"]
            self._process = subprocess.Popen(command, env=self._environ, stdout=log, stderr=log)
        if not wait_for(lambda: self._process.poll() is not None or self._answers(), 60) or self.crashed:
            raise RuntimeError(f"the gateway did not start: see {self._log}")

    def stop(self, how: signal.Signals) -> None:
        family = self._family()
        self.stops.append(how)
        self._process.send_signal(how)
        self._process.wait(60)
        if not wait_for(lambda: not any(map(_alive, family)), 10):
            raise RuntimeError("a worker outlived its parent")

    @property
    def crashed(self) -> bool:
        return self._process.poll() is not None

    def new_crashes(self) -> list[str]:
        """Since this was last asked."""
        logged = re.findall(r"worker \d+ ended with status \S+", self._log.read_text(errors="replace"))
        new, self._crashes_told = logged[self._crashes_told :], len(logged)
        return new + [f"the gateway ended with status {self._process.returncode}"] * self.crashed

    def leaks(self, clients: int) -> list[str]:
        """To be asked once every client has left. A pool cannot need more connections than there were clients."""
        wait_for(lambda: not self._surplus(clients), 15)
        return self._surplus(clients)

    def _surplus(self, clients: int) -> list[str]:
        family = self._family()
        sockets = [one for process in family for one in process.net_connections() if one.status != psutil.CONN_LISTEN]
        to_clients = sum(one.laddr.port == self._port for one in sockets)
        counts = {
            "client connections": (to_clients, 0),
            "other connections": (len(sockets) - to_clients, self.workers * 3 * clients),
            "upstream connections": (
                sum(bool(one.raddr) and one.raddr.port == self._provider_port for one in sockets),
                self.workers * clients,
            ),
            "threads": (max(process.num_threads() for process in family), MOST_THREADS),
            "tasks": (self._tasks(), self._idle_tasks),
        }
        return [f"{count} {name}, where {most} are expected" for name, (count, most) in counts.items() if count > most]

    def _family(self) -> list[psutil.Process]:
        if self.crashed:
            return []
        parent = psutil.Process(self._process.pid)
        return [parent, *parent.children()]

    def _tasks(self) -> int:
        metrics = httpx2.get(f"{self.url}/metrics", trust_env=False, timeout=30).text
        return int(re.findall(r"^trimtab_tasks (\d+)", metrics, re.MULTILINE)[0])

    def _answers(self) -> bool:
        try:
            return httpx2.get(f"{self.url}/healthz", trust_env=False, timeout=10).is_success
        except httpx2.HTTPError:
            return False


def wait_for(look: Callable[[], object], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not (found := look()) and time.monotonic() < deadline:
        time.sleep(0.1)
    return bool(found)


def _alive(process: psutil.Process) -> bool:
    try:
        return bool(process.status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False
