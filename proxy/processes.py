"""How trimtab's processes on one machine find, start and follow each other."""

import json
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from trimtab.adapters import owners


@dataclass(frozen=True)
class RunningGateway:
    pid: int
    url: str
    # By dialect, as it started, and without passwords. Flags may have made them other than the settings file's.
    upstreams: dict[str, str] = field(default_factory=dict, compare=False)


@contextmanager
def registered(state_dir: Path, url: str, upstreams: dict[str, str] | None = None) -> Iterator[None]:
    """Lists this process among the running gateways of the state folder."""
    file = state_dir / "gateways" / f"{os.getpid()}.json"
    # A full or unwritable disk must not keep the gateway from relaying.
    with suppress(OSError):
        owners.make_file(file)
        file.write_text(json.dumps(asdict(RunningGateway(os.getpid(), url, upstreams or {}))))
    try:
        yield
    finally:
        with suppress(OSError):
            file.unlink()


def running_gateways(state_dir: Path) -> list[RunningGateway]:
    """Those whose process exists. A killed gateway's pid may have been reused, so ask /healthz before acting."""
    found = []
    for file in sorted(state_dir.glob("gateways/*.json")):
        with suppress(OSError, ValueError, TypeError):
            running = RunningGateway(**json.loads(file.read_text()))
            if os.name == "posix":
                os.kill(running.pid, 0)
            found.append(running)
    return found


def local_url(host: str, port: int) -> str:
    """Where this machine reaches a listener. Browsers refuse the address that stands for every interface."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def module_command(module: str) -> list[str]:
    # -P keeps the working directory, which may hold anybody's modules, off the import path.
    return [sys.executable, "-P", "-m", module]


def on_parent_exit(action: Callable[[], None]) -> None:
    """Standard input must be a pipe that the parent holds open. It closes however the parent ends."""

    def watch() -> None:
        os.read(0, 1)
        action()

    threading.Thread(target=watch, daemon=True).start()
