"""The stored record of an install.

Undoing may have to put back an address with a password, which belongs in the settings file alone. Such a record is
sealed with a key that its route holds. Without the key it can still be undone, but for the password.
"""

import dataclasses
import os
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from trimtab.adapters import files
from trimtab.adapters.agents import AGENTS
from trimtab.adapters.agents.base import Agent
from trimtab.adapters.editing.config_file import Undo
from trimtab.adapters.store.sealing import seal, unseal
from trimtab.proxy.settings import Settings
from trimtab.proxy.setup import SetupError
from trimtab.proxy.setup.addresses import has_password, shown


class Receipt(msgspec.Struct, frozen=True, omit_defaults=True):
    agent_name: str = msgspec.field(name="host")
    location: dict[str, str]
    route: str
    url: str
    undo: Undo
    skill_digest: str
    sealed: bytes = b""  # the undo with its passwords. It stays here once read only if its key is lost

    def agent(self) -> Agent:
        """The installed one, which need not be the one that this shell's variables select."""
        return AGENTS[self.agent_name](os.environ | self.location)

    @property
    def has_password(self) -> bool:
        texts = [text for step in self.undo.steps for text in (str(step.previous), step.replaced)]
        return any(map(has_password, [*texts, *self.undo.substitutes.values()]))


def receipts(settings: Settings) -> list[Receipt]:
    stored = map(_read, sorted(_folder(settings).glob("*.json")))
    return [_opened(receipt, key_of(settings, receipt.route)) for receipt in stored]


def receipt_for(settings: Settings, agent: Agent) -> Receipt | None:
    file = agent.config_file.resolve()
    return next((receipt for receipt in receipts(settings) if receipt.agent().config_file.resolve() == file), None)


def receipt_file(settings: Settings, route: str) -> Path:
    return _folder(settings) / f"{route}.json"


def key_of(settings: Settings, route: str) -> str | None:
    return settings.routes[route].receipt_key if route in settings.routes else None


def save_receipt(settings: Settings, receipt: Receipt, key: str | None) -> None:
    """One that has a password needs a key."""
    file = receipt_file(settings, receipt.route)
    if key:
        # Each sealing gives other bytes, and installing twice must change nothing.
        if file.exists() and (earlier := _read(file)).sealed and _opened(earlier, key) == receipt:
            return
        receipt = replace(receipt, undo=_without_passwords(receipt.undo), sealed=seal(key.encode(), receipt.undo))
    files.put(file, msgspec.json.encode(receipt).decode())


def _read(file: Path) -> Receipt:
    try:
        return msgspec.json.decode(files.read(file) or "", type=Receipt)
    except msgspec.DecodeError as error:
        raise SetupError(f"the record of an install, {file}, is damaged: {error}") from error


def _opened(receipt: Receipt, key: str | None) -> Receipt:
    undo = unseal(key.encode(), receipt.sealed, Undo) if key and receipt.sealed else None
    return replace(receipt, undo=undo, sealed=b"") if undo else receipt


def _without_passwords(undo: Undo) -> Undo:
    """With no digest it is undone value by value, and needs no piece of the file's text."""

    def bare(value: Any) -> Any:
        return shown(value) if isinstance(value, str) and has_password(value) else value

    steps = [dataclasses.replace(step, previous=bare(step.previous), replaced="") for step in undo.steps]
    return Undo(steps, {ours: bare(theirs) for ours, theirs in undo.substitutes.items()}, "", undo.created)


def _folder(settings: Settings) -> Path:
    return settings.state_dir / "installs"
