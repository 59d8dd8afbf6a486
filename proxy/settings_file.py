"""Changes to the settings file that keep what its owner wrote."""

from collections.abc import Callable
from pathlib import Path

import tomlkit
from tomlkit.exceptions import TOMLKitError

from trimtab.adapters import files
from trimtab.proxy.settings import SettingsError

Change = Callable[[tomlkit.TOMLDocument], None]

# A running gateway takes an empty file for a save that is under way, so none is left empty on purpose.
HEADING = "# Settings of trimtab.\n"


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
