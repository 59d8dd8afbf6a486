"""Changes to the settings file that keep what its owner wrote."""

import logging
import os
import tomllib
from collections.abc import Callable
from pathlib import Path

import tomlkit
from pydantic_settings import EnvSettingsSource
from tomlkit.exceptions import TOMLKitError

from trimtab.adapters import files
from trimtab.adapters.editing.toml_syntax import remove_key
from trimtab.adapters.nested import Config, dotted
from trimtab.proxy.retired import retired_in, without_retired
from trimtab.proxy.settings import Settings, SettingsError

Change = Callable[[tomlkit.TOMLDocument], None]

# A running gateway takes an empty file for a save that is under way, so none is left empty on purpose.
HEADING = "# Settings of trimtab.\n"

logger = logging.getLogger("trimtab")


def edit_settings(file: Path, change: Change) -> None:
    """Atomic and owner-only. Comments and line ends stay; if `change` raises, so does the whole file."""

    def edit(text: str) -> str:
        document = tomlkit.parse(text)
        change(document)
        changed = document.as_string()
        return HEADING if text.strip() and not changed.strip() else changed

    try:
        before = files.read(file) or ""
        after = files.edited(before, edit)
        if after != before:
            files.write(file, after, mode=0o600)
    except TOMLKitError as error:
        raise SettingsError(f"cannot read {file}: {error}") from error
    except files.ConfigError as error:
        raise SettingsError(str(error)) from error


def migrate_settings(file: Path) -> None:
    """Take retired settings out of the file, and say so. They are ignored anyway, so this never stops a start."""
    notes, names = [], ""
    try:
        text = files.read(file) or ""
        if names := _names_retired(tomllib.loads(files.plain(text))):
            _refuse_read_only(file)
            files.write(file, files.edited(text, _migrated))
            notes.append(f"{names} (removed from {file})")
    except (files.ConfigError, OSError, TOMLKitError, tomllib.TOMLDecodeError) as error:
        notes += [f"{names} (still in {file}: {error})"] if names else []
    if names := _names_retired(EnvSettingsSource(Settings)()):
        notes.append(f"{names} (in TRIMTAB_* variables)")
    if notes:
        logger.warning("these settings no longer exist, and are ignored: %s", "; ".join(notes))


def _names_retired(values: Config) -> str:
    return ", ".join(map(dotted, retired_in(values)))


def _refuse_read_only(file: Path) -> None:
    """Replacing a file takes only the right to its folder, and only root can keep it another user's."""
    status = file.stat()
    foreign = os.name == "posix" and os.geteuid() not in (0, status.st_uid)
    if foreign or not status.st_mode & 0o200:
        raise files.ConfigError("it is read-only, or another user's")


def _migrated(text: str) -> str:
    values = tomllib.loads(text)
    for path in retired_in(values):
        # Parsed anew each time: tomlkit loses track of a table in several parts once one of them is gone.
        document = tomlkit.parse(text)
        remove_key(document, path)
        text = document.as_string()
    if _filled(tomllib.loads(text)) != _filled(without_retired(values)):
        raise files.ConfigError("its layout does not allow the change")
    return text if text.strip() else HEADING


def _filled(values: Config) -> Config:
    return {name: value for name, value in values.items() if value != {}}
