"""This process's copy of the access keys."""

import time
from contextlib import closing, suppress
from pathlib import Path

from trimtab.adapters.store.database import Database, StoreError
from trimtab.adapters.store.keys import AccessKey, Keys, hash_of
from trimtab.proxy.access.local import is_loopback
from trimtab.proxy.settings import Settings, SettingsError

MARKER_NAME = "keys-in-use"


def mark_keys_in_use(state_dir: Path) -> None:
    """A note outside the store, so that a damaged or deleted store does not pass for one without keys."""
    state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    (state_dir / MARKER_NAME).touch(mode=0o600)


def refuse_open_exposure(settings: Settings) -> None:
    if is_loopback(settings.host):
        return
    if settings.require_keys is False:
        raise SettingsError("setting 'require_keys' can be false only on loopback")
    with closing(Database(settings.state_dir, settings.database)) as database:
        if not any(key.revoked is None and not key.monitor for key in Keys(database).all()):
            raise SettingsError(
                f"setting 'host': listening on {settings.host} needs an access key. Run `trimtab keys add NAME` first"
            )


class Keyring:
    """It goes by the settings that the gateway started with: an edit of the file cannot open a running gateway."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self.failing = False
        self._keys, self._settings = Keys(database), settings
        self._valid: dict[bytes, AccessKey] = {}
        self._read_at: float | None = None
        self._exposed = not is_loopback(settings.host)
        self._in_use = True
        with suppress(OSError):
            self._in_use = (settings.state_dir / MARKER_NAME).exists()

    @property
    def required(self) -> bool:
        if self._exposed:
            return True
        if self._settings.require_keys is not None:
            return self._settings.require_keys
        # Keys may have been added to a shared database from another machine, which left no note here.
        return self._in_use or (self._settings.database is not None and self._read_at is None)

    @property
    def usable(self) -> bool:
        """False once the store has been out of reach for so long that any key may have been revoked."""
        return self._read_at is not None and time.monotonic() - self._read_at < self._settings.keys_grace

    def find(self, key: bytes) -> AccessKey | None:
        return self._valid.get(hash_of(key)) if self.usable else None

    def refresh(self) -> None:
        """Blocks."""
        started = time.monotonic()
        try:
            keys = self._keys.all()
        except StoreError:
            self.failing = True
            return
        if keys and not self._in_use:
            self._in_use = True
            with suppress(OSError):
                mark_keys_in_use(self._settings.state_dir)
        self._valid = {key.hash: key for key in keys if key.revoked is None}
        self._read_at, self.failing = started, False
