"""The options of a mode, by dotted name: their values, where those come from, and changes to the settings file."""

import math
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import tomlkit
from pydantic import ValidationError
from pydantic_settings import EnvSettingsSource

from trimtab.adapters.editing.toml_syntax import remove_key, set_key
from trimtab.policies.mode import Mode
from trimtab.proxy.configuration import Catalog
from trimtab.proxy.settings import PREFIX, Settings, SettingsError, explain
from trimtab.proxy.settings_file import edit_settings

FILE = "settings file"


@dataclass(frozen=True)
class OptionValue:
    name: str
    value: Any
    source: str


def option_names() -> list[str]:
    return list(_flat(Mode().model_dump()))


def option_values(settings: Settings, mode: str) -> list[OptionValue]:
    of_mode = _flat(Catalog(Settings.model_construct()).modes[mode].model_dump(exclude_unset=True))
    of_user = _flat(settings.model_dump(include=set(Mode.model_fields), exclude_unset=True))
    sources = dict.fromkeys(of_mode, f"mode {mode}") | dict.fromkeys(of_user, FILE)
    sources |= {name: PREFIX + name.upper().replace(".", "__") for name in _flat(EnvSettingsSource(Settings)())}
    values = _flat(Catalog(settings).modes[mode].model_dump(mode="json"))
    return [OptionValue(name, value, sources.get(name, "default")) for name, value in values.items()]


def tune(settings: Settings, typed: Mapping[str, str], unset: list[str]) -> None:
    """Make all of these changes to the settings file, or none. `typed` holds values as a person wrote them."""

    def change(document: tomlkit.TOMLDocument) -> None:
        kept = {name: value for name, value in _flat(document.unwrap()).items() if name not in unset}
        values = _validated(kept, typed)
        for name in unset:
            remove_key(document, name.split("."))
        for name, value in values.items():
            set_key(document, name.split("."), value)
        if _read_back(document) != kept | values:
            raise SettingsError(f"the layout of {settings.file} does not allow this change: make it in an editor")

    edit_settings(settings.file, change)


def _validated(kept: Mapping[str, Any], typed: Mapping[str, str]) -> dict[str, Any]:
    """Checked together with the file's other options, and in every mode."""
    options = {name: value for name, value in {**kept, **typed}.items() if name.split(".")[0] in Mode.model_fields}
    try:
        settings = Settings(**_nested(options))
        Catalog(settings)
    except ValidationError as error:
        raise SettingsError(explain(error)) from error
    parsed = _flat(settings.model_dump(include=set(Mode.model_fields)))
    for name in typed:
        if parsed[name] in ("", None) or (isinstance(parsed[name], float) and not math.isfinite(parsed[name])):
            raise SettingsError(f"setting '{name}': give a definite value, or use --unset")
    return {name: parsed[name] for name in typed}


def _read_back(document: tomlkit.TOMLDocument) -> dict[str, Any] | None:
    try:
        return _flat(tomllib.loads(document.as_string()))
    except tomllib.TOMLDecodeError:
        return None


def _flat(tables: Mapping[str, Any]) -> dict[str, Any]:
    return dict(_leaves(tables, ""))


def _leaves(tables: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in tables.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _nested(flat: Mapping[str, Any]) -> dict[str, Any]:
    tables: dict[str, Any] = {}
    for name, value in flat.items():
        *path, last = name.split(".")
        table = tables
        for part in path:
            table = table.setdefault(part, {})
        table[last] = value
    return tables
