"""TOML, edited in place."""

import re
import tomllib
from functools import reduce
from typing import Any

import tomlkit

from trimtab.adapters.agents.edits import Config, KeyPath

_DIRECTIVES = re.compile(r"(?:#:.*\n)*")


class TomlSyntax:
    def load(self, text: str) -> Config:
        return tomllib.loads(text)

    def assign(self, text: str, path: KeyPath, value: Any) -> str:
        document = tomlkit.parse(text)
        if len(path) == 1 and path[0] not in document:
            # tomlkit would put the key between the first table and the comment above that table.
            line = tomlkit.dumps({str(path[0]): value})
            return _DIRECTIVES.sub(lambda directives: directives[0] + line, text, count=1)
        _parent(document, path)[path[-1]] = value
        return document.as_string()

    def remove(self, text: str, path: KeyPath) -> str:
        document = tomlkit.parse(text)
        del _parent(document, path)[path[-1]]
        return document.as_string()


def _parent(document: Any, path: KeyPath) -> Any:
    return reduce(_child, path[:-1], document)


def _child(parent: Any, key: str | int) -> Any:
    if isinstance(key, str) and key not in parent:
        parent[key] = {}
    return parent[key]
