"""The gateways that are running on a state folder."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path


@dataclass(frozen=True)
class Running:
    pid: int
    url: str


@contextmanager
def registered(state_dir: Path, url: str) -> Iterator[None]:
    file = state_dir / "gateways" / f"{os.getpid()}.json"
    # A full or unwritable disk must not keep the gateway from relaying.
    with suppress(OSError):
        state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        file.parent.mkdir(mode=0o700, exist_ok=True)
        file.touch(mode=0o600)
        file.write_text(json.dumps(asdict(Running(os.getpid(), url))))
    try:
        yield
    finally:
        with suppress(OSError):
            file.unlink()


def running_gateways(state_dir: Path) -> list[Running]:
    """Those whose process exists. A killed gateway's pid may have been reused, so ask /healthz before acting."""
    found = []
    for file in sorted(state_dir.glob("gateways/*.json")):
        with suppress(OSError, ValueError, TypeError):
            running = Running(**json.loads(file.read_text()))
            if os.name == "posix":
                os.kill(running.pid, 0)
            found.append(running)
    return found
