"""Changes to a configuration file, and the record that takes them back."""

import hashlib
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

from trimtab.adapters import files
from trimtab.adapters.files import ConfigError
from trimtab.adapters.nested import Config, KeyPath, assigned, dotted, lookup


class Syntax(Protocol):
    """Reads a file format, and changes one value in its text. Each method raises ValueError on bad text."""

    def load(self, text: str) -> Config: ...

    def assign(self, text: str, path: KeyPath, value: Any) -> str: ...

    def remove(self, text: str, path: KeyPath) -> str: ...


@dataclass(frozen=True)
class Changes:
    values: dict[KeyPath, Any]
    # What undoing puts in the place of a string of ours that the user has since copied or moved elsewhere.
    substitutes: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class UndoStep:
    path: KeyPath
    previous: Any
    digest: str
    existing_depth: int
    # The text from `start` to `end` took the place of `replaced`.
    start: int
    end: int
    replaced: str


@dataclass(frozen=True)
class Undo:
    """Holds differences and digests and no copy of the file, which may contain keys."""

    steps: list[UndoStep]
    substitutes: dict[str, str]
    digest: str
    created: bool


@dataclass(frozen=True)
class ConfigFile:
    """A configuration file's text, which is None where there is no file."""

    file: Path
    syntax: Syntax
    text: str | None
    # What the text should hold while it is being edited. Parsing JSON5 is too slow to repeat after each value.
    draft: Config | None = field(default=None, compare=False, repr=False)

    @classmethod
    def read(cls, file: Path, syntax: Syntax) -> "ConfigFile":
        return cls(file, syntax, files.read(file))

    def load(self) -> Config:
        if self.draft is not None:
            return self.draft
        try:
            return self.syntax.load(files.plain(self.text or ""))
        except (ValueError, RecursionError) as error:
            raise ConfigError(f"cannot parse {self.file}: {error}") from error

    def save(self) -> None:
        files.put(self.file, self.text)

    def changed(self, changes: Changes) -> tuple["ConfigFile", Undo]:
        document, steps = replace(self, draft=self.load()), []
        for path, value in changes.values.items():
            config, before = document.load(), document.text or ""
            depth = next((n for n in range(len(path)) if lookup(config, path[: n + 1]) is None), len(path))
            document = document._with(path, value)
            steps.append(
                UndoStep(path, lookup(config, path), text_digest(value), depth, *_splice(before, document.text or ""))
            )
        return document._checked(), Undo(
            steps, changes.substitutes, text_digest(document.text), created=self.text is None
        )

    def restored(self, undo: Undo) -> "ConfigFile":
        """The original byte for byte or, if the file was edited since, those edits without ours."""
        if self.text is None:
            return self
        if text_digest(self.text) == undo.digest:
            text = self.text
            for step in reversed(undo.steps):
                text = text[: step.start] + step.replaced + text[step.end :]
            return ConfigFile(self.file, self.syntax, None if undo.created else text)
        document = replace(self, draft=self.load())
        for step in reversed(undo.steps):
            if text_digest(lookup(document.load(), step.path)) == step.digest:
                document = document._without(step)
        for path, value in _leaves(document.load()):
            if value in undo.substitutes:
                document = document._with(path, undo.substitutes[value])
        return document._checked()

    def _without(self, step: UndoStep) -> "ConfigFile":
        document = self._with(step.path, step.previous)
        for depth in range(len(step.path) - 1, step.existing_depth, -1):
            if lookup(document.load(), step.path[:depth]) == {}:
                document = document._with(step.path[:depth], None)
        return document

    def _with(self, path: KeyPath, value: Any) -> "ConfigFile":
        """None removes the key."""

        def edit(text: str) -> str:
            return self.syntax.remove(text, path) if value is None else self.syntax.assign(text, path, value)

        try:
            text = files.edited(self.text or "", edit)
        except ValueError as error:
            raise ConfigError(f"cannot set {dotted(path)} in {self.file}: {error}") from error
        return replace(self, text=text, draft=assigned(self.load(), path, value))

    def _checked(self) -> "ConfigFile":
        """A layout that the editor misjudges must not move the user's other keys."""
        document = replace(self, draft=None)
        if _contents(document.load()) != _contents(self.load()):
            raise ConfigError(f"cannot change {self.file}: its layout does not allow the change")
        return document


def text_digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()


def _splice(before: str, after: str) -> tuple[int, int, str]:
    start = len(os.path.commonprefix([before, after]))  # noqa: RUF071
    kept = len(os.path.commonprefix([before[start:][::-1], after[start:][::-1]]))  # noqa: RUF071
    return start, len(after) - kept, before[start : len(before) - kept]


def _contents(config: Config) -> set[tuple[KeyPath, str]]:
    return {(path, repr(value)) for path, value in _leaves(config)}


def _leaves(value: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(inner, (*path, key))
    else:
        yield path, value
