"""What is done to the gateway and its store. Each phase sends its share of the requests."""

import os
import signal
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from scripts.fault_bench.load import CLIENTS, Load
from scripts.fault_bench.provider import Models
from scripts.fault_bench.tally import Broken

PAGE = 4_096


class Phases:
    def __init__(self, load: Load, models: Models, spare: Path) -> None:
        self._load, self._models, self._target = load, models, load.target
        self._file, self._backup = load.target.state / "trimtab.db", spare / "backup.db"

    @property
    def all(self) -> list[Callable[[int], None]]:
        return [
            self.healthy,
            self.failing_models,
            self.locked_store,
            self.full_disk,
            self.kills,
            self.sigterm,
            self.corrupt_store,
            self.absent_store,
            self.healthy,
        ]

    def audit(self) -> None:
        self._load.settle()
        self._note_crashes()
        if self._target.crashed:
            self._target.start()
        self._load.check_memory()
        for leak in self._target.leaks(CLIENTS):
            self._load.tally.fail(Broken.LEAKED, leak)

    def healthy(self, requests: int) -> None:
        self._load.send(requests)

    def failing_models(self, requests: int) -> None:
        self._models.failing = True
        self._load.send(requests)
        self._load.settle()
        self._models.failing = False

    def locked_store(self, requests: int) -> None:
        with self._store_fails(), closing(sqlite3.connect(self._file, timeout=30)) as holder:
            holder.execute("BEGIN EXCLUSIVE")
            self._load.send(requests)

    def full_disk(self, requests: int) -> None:
        ballast = self._target.state / "ballast"
        with self._store_fails():
            with ballast.open("wb", buffering=0) as stream:
                # Again and again, since whatever the gateway deletes makes room.
                for share in shares(requests, 10):
                    with suppress(OSError):
                        while stream.write(bytes(PAGE)):
                            pass
                    self._load.send(share)
            ballast.unlink()

    def kills(self, requests: int) -> None:
        for share in shares(requests, 5):
            self._load.send(share)
            with self._stopped(signal.SIGKILL):
                pass

    def sigterm(self, requests: int) -> None:
        for share in shares(requests, 2):
            self._load.send(share)
            with self._stopped(signal.SIGTERM):
                pass

    def corrupt_store(self, requests: int) -> None:
        """Overwritten under the running gateway, which then has to start on it. A backup ends the phase."""
        during, after = shares(requests, 2)
        self._back_up()
        # No program can keep what it has written to a file that is then destroyed.
        self._load.spares_memory = True
        with self._store_fails():
            self._overwrite(from_byte=2 * PAGE)
            self._load.send(during)
            with self._stopped(signal.SIGKILL):
                self._remove_store()
                self._file.write_bytes(os.urandom(8 * PAGE))
            self._load.spares_memory = False
            self._load.send(after)
            self._restore()

    def absent_store(self, requests: int) -> None:
        """Deleted under the running gateway. What it acknowledges from then on must survive a kill."""
        self._back_up()
        earlier, self._load.acknowledged = self._load.acknowledged, set()
        with self._store_fails():
            self._remove_store()
            self._load.send(requests)
            self.audit()
            with self._stopped(signal.SIGKILL):
                pass
            self._load.check_memory()
            self._restore()
        self._load.acknowledged = earlier

    @contextmanager
    def _store_fails(self) -> Iterator[None]:
        self._load.store_is_failing = True
        yield
        self._load.settle()
        self._load.store_is_failing = False

    @contextmanager
    def _stopped(self, how: signal.Signals) -> Iterator[None]:
        self._load.tally.count(how.name)
        self._note_crashes()
        self._target.stop(how)
        self._load.settle()
        yield
        self._target.start()

    def _note_crashes(self) -> None:
        for crash in self._target.new_crashes():
            self._load.tally.fail(Broken.CRASHED, crash)

    def _back_up(self) -> None:
        self._load.settle()
        self._backup.unlink(missing_ok=True)
        with closing(sqlite3.connect(self._file)) as source, closing(sqlite3.connect(self._backup)) as copy:
            source.backup(copy)

    def _restore(self) -> None:
        with self._stopped(signal.SIGKILL):
            self._remove_store()
            self._file.write_bytes(self._backup.read_bytes())

    def _overwrite(self, from_byte: int) -> None:
        with self._file.open("r+b") as stream:
            stream.seek(from_byte)
            stream.write(os.urandom(max(self._file.stat().st_size - from_byte, 0)))

    def _remove_store(self) -> None:
        for ending in ("-wal", "-shm", ""):
            Path(f"{self._file}{ending}").unlink(missing_ok=True)


def shares(total: int, parts: int) -> list[int]:
    return [len(range(part, total, parts)) for part in range(parts)]
