"""The settings in force, which follow the settings file and `trimtab mode` while the gateway runs."""

import logging
import time
from contextlib import suppress

from trimtab.adapters.store.database import Database, StoreError
from trimtab.adapters.store.facts import read_facts, write_fact
from trimtab.proxy.catalog import Catalog
from trimtab.proxy.settings import Settings, SettingsError
from trimtab.proxy.upstream.routing import refuse_loops

MODE_FACT = "mode"

logger = logging.getLogger("trimtab")


def announce_mode(database: Database, name: str) -> None:
    """Reaches every gateway that is running on this store, whatever flags it was started with."""
    write_fact(database, MODE_FACT, f"{name} {time.time()}")


class Configuration:
    def __init__(self, settings: Settings, database: Database, port: int) -> None:
        self.settings, self.catalog, self.mode = settings, Catalog(settings), str(settings.mode)
        self.facts: dict[str, str] = {}
        self.store_problem = ""
        self._database, self._port = database, port
        self._stamp = self._file_stamp()
        self._mode_set_at = time.time()

    def follow_file(self) -> None:
        stamp = self._file_stamp()
        if stamp == self._stamp:
            return
        self._stamp = stamp
        try:
            settings = self.settings.reloaded()
            refuse_loops(settings, self._port)
        except SettingsError as error:
            logger.warning("the settings file changed, and the earlier settings stay in force: %s", error)
            return
        if settings.mode != self.settings.mode:
            self.mode, self._mode_set_at = settings.mode, time.time()
        self.settings, self.catalog = settings, Catalog(settings)

    def follow_store(self) -> None:
        """Blocks."""
        try:
            self.facts |= read_facts(self._database)
            self.store_problem = ""
        except StoreError as error:
            self.store_problem = str(error)
        name, _, moment = self.facts.get(MODE_FACT, "").partition(" ")
        if name in self.catalog.modes and float(moment) > self._mode_set_at:
            self.mode, self._mode_set_at = name, float(moment)

    def learn(self, fact: str) -> None:
        """Blocks. This process keeps the fact even if the store cannot."""
        self.facts[fact] = str(time.time())
        with suppress(StoreError):
            write_fact(self._database, fact, self.facts[fact])

    def _file_stamp(self) -> tuple[int, int, int] | None:
        try:
            status = self.settings.file.stat()
        except OSError:
            return None
        return status.st_mtime_ns, status.st_size, status.st_ino
