"""The settings in force, over the modes and provider rules of config/. They follow the file and `trimtab mode`."""

import logging
import time
import tomllib
from contextlib import suppress
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any, get_args

from trimtab.adapters.dialects.base import Dialect
from trimtab.adapters.nested import merged
from trimtab.adapters.store.database import Database, StoreError, read_facts, write_fact
from trimtab.policies.mode import Mode
from trimtab.policies.provider import FormatRules, Rules, find_rules
from trimtab.proxy.routing import refuse_loops
from trimtab.proxy.settings import ModeName, Settings, SettingsError

MODE_NAMES: tuple[str, ...] = get_args(ModeName)


MODE_FACT = "mode"


logger = logging.getLogger("trimtab")


@cache
def _shipped(name: str) -> dict[str, Any]:
    return tomllib.loads((files("trimtab.config") / name).read_text(encoding="utf-8"))


class Catalog:
    """The modes and the models' rules, with the user's settings over what ships."""

    def __init__(self, settings: Settings) -> None:
        self._models = settings.models
        overrides = settings.model_dump(include=set(Mode.model_fields), exclude_unset=True)
        self.modes = {name: Mode(**merged(_shipped("modes.toml")[name], overrides)) for name in MODE_NAMES}
        self.rules = lru_cache(maxsize=256)(self._rules)

    def _rules(self, model: str, dialect: Dialect | None = None) -> Rules:
        wire = FormatRules(dialect.name, dialect.breakpoint_fields) if dialect else FormatRules()
        return find_rules(model, wire, _shipped("providers.toml"), self._models)


def announce_mode(database: Database, name: str) -> None:
    """Reaches every gateway that is running on this store, whatever flags it was started with."""
    write_fact(database, MODE_FACT, f"{name} {time.time()}")


class Configuration:
    """The event loop follows the file, and one thread the store. Each value is set whole, so any may read."""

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
