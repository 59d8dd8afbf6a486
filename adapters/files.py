"""Files that people also edit: read and written so that nothing but the intended change differs."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from trimtab.adapters import owners

BYTE_ORDER_MARK = "\ufeff"


class ConfigError(Exception):
    """A file cannot be used as it is. The message names it and says why."""


def read(file: Path) -> str | None:
    """The exact text, with its line ends and any byte-order mark; None if there is no such file."""
    try:
        return file.read_bytes().decode()
    except FileNotFoundError:
        return None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{file}, line {line}: not UTF-8 text; save it as UTF-8") from error
    except OSError as error:
        raise ConfigError(f"cannot read {file}: {error.strerror}") from error


def write(file: Path, text: str, mode: int | None = None) -> None:
    """Replace the file in one step. A link stays a link, the owner stays, and so do permissions without a `mode`."""
    target = file.resolve()
    try:
        owners.make_folder(target.parent)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".trimtab-") as folder:
            draft = Path(folder) / target.name
            with draft.open("wb") as stream:
                owners.prepare_draft(stream.fileno(), target)
                stream.write(text.encode())
                stream.flush()
                os.fsync(stream.fileno())
            draft.chmod(mode or (target.stat().st_mode if target.exists() else 0o600))
            draft.replace(target)
    except OSError as error:
        raise ConfigError(f"cannot write {file}: {error.strerror}") from error


def put(file: Path, text: str | None) -> None:
    """Make `read` give `text`, touching the file only if it does not yet."""
    if text is None:
        file.resolve().unlink(missing_ok=True)
    elif text != read(file):
        write(file, text)


def plain(text: str) -> str:
    """Without a byte-order mark, and with Unix line ends."""
    return text.removeprefix(BYTE_ORDER_MARK).replace("\r\n", "\n")


def edited(text: str, edit: Callable[[str], str]) -> str:
    """Apply `edit` to the plain text, and put the byte-order mark and Windows line ends back."""
    mark = BYTE_ORDER_MARK if text.startswith(BYTE_ORDER_MARK) else ""
    if text.count("\r\n") == text.count("\n") > 0:
        return mark + edit(plain(text)).replace("\n", "\r\n")
    return mark + edit(text.removeprefix(mark))
