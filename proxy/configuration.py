"""The settings in force, over the modes and provider rules of config/. They follow the file and `trimtab mode`."""

import logging
import time
import tomllib
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.resources import files
from pathlib import Path
from typing import Any, get_args

import msgspec

from trimtab.adapters.dialects.base import Dialect
from trimtab.adapters.files import ConfigError, put, read
from trimtab.adapters.nested import merged
from trimtab.adapters.store.database import Database, StoreError, read_facts, write_fact
from trimtab.adapters.store.queries.prices import Tariff
from trimtab.policies.mode import Mode
from trimtab.policies.provider import FormatRules, Rules, find_rules, own_rules
from trimtab.proxy.reloading import refuse_doubtful, reload
from trimtab.proxy.settings import ModeName, Settings, SettingsError, read_settings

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

    def tariff(self, model: str) -> Tariff:
        own = own_rules(model, self._models)
        return Tariff(self.rules(model), frozenset(own.model_fields_set if own else ()))

    def _rules(self, model: str, dialect: Dialect | None = None) -> Rules:
        wire = FormatRules(dialect.name, dialect.breakpoint_fields) if dialect else FormatRules()
        return find_rules(model, wire, _shipped("providers.toml"), self._models)


def announce_mode(database: Database, name: str) -> None:
    """Reaches every gateway that is running on this store, whatever flags it was started with."""
    write_fact(database, MODE_FACT, f"{name} {time.time()}")


@dataclass(frozen=True)
class _LastGood:
    """What the workers of a gateway tell each other, since one may never have seen the file that the others follow."""

    text: str
    mode: str
    mode_set_at: float


class Configuration:
    """The event loop follows the file, and one thread the store. Each value is set whole, so any may read."""

    def __init__(self, settings: Settings, database: Database, port: int) -> None:
        self.settings, self.catalog, self.mode = settings, Catalog(settings), str(settings.mode)
        self.facts: dict[str, str] = {}
        self.rejection = ""  # why the file, as it is now, is not in force
        self.needing_restart: list[str] = []
        self._database, self._port = database, port
        self._last_good_file: Path | None = None
        self._stamps = [_stamp(settings.file)]
        self._mode_set_at = time.time()

    def join_workers(self, folder: Path, started: float) -> None:
        """For a worker, which may be a replacement: catch up with all that has changed since the gateway started."""
        self._last_good_file, self._mode_set_at = folder / "settings.json", started
        self.follow_file()

    def follow_file(self) -> None:
        stamps = [_stamp(file) for file in (self.settings.file, self._last_good_file) if file]
        if stamps == self._stamps:
            return
        self._stamps = stamps
        try:
            self._catch_up()
            text = read_settings(self.settings.file) or ""
            refuse_doubtful(self.settings, text, self._port)
        except (SettingsError, ConfigError) as error:
            self.rejection = str(error)
            logger.warning("the settings file changed, and the earlier settings stay in force: %s", error)
            return
        self.rejection, earlier_mode = "", self.settings.mode
        self._take(text)
        if self.settings.mode != earlier_mode:
            self.mode, self._mode_set_at = self.settings.mode, time.time()
        if self.needing_restart:
            logger.warning("these settings changed, and need a restart: %s", ", ".join(self.needing_restart))
        self._share(text)

    def follow_store(self) -> None:
        """Blocks."""
        with suppress(StoreError):
            self.facts |= read_facts(self._database)
        name, _, moment = self.facts.get(MODE_FACT, "").partition(" ")
        if name in self.catalog.modes and float(moment) > self._mode_set_at:
            self.mode, self._mode_set_at = name, float(moment)

    def learn(self, fact: str, value: str) -> None:
        """Blocks. This process keeps the fact even if the store cannot."""
        self.facts[fact] = value
        with suppress(StoreError):
            write_fact(self._database, fact, value)

    def _take(self, text: str) -> None:
        settings, self.needing_restart = reload(self.settings, text)
        self.settings, self.catalog = settings, Catalog(settings)

    def _catch_up(self) -> None:
        if self._last_good_file and (shared := read(self._last_good_file)):
            last = msgspec.json.decode(shared, type=_LastGood)
            self._take(last.text)
            if last.mode_set_at > self._mode_set_at:
                self.mode, self._mode_set_at = last.mode, last.mode_set_at

    def _share(self, text: str) -> None:
        if self._last_good_file:
            try:
                put(self._last_good_file, msgspec.json.encode(_LastGood(text, self.mode, self._mode_set_at)).decode())
            except ConfigError as error:
                logger.warning("a worker that replaces this one may start with earlier settings: %s", error)


def _stamp(file: Path) -> tuple[int, ...]:
    try:
        status = file.stat()
    except OSError:
        return ()
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino
