"""Nested dictionaries, as TOML and JSON give them."""

from collections.abc import Sequence
from typing import Any

Config = dict[str, Any]


KeyPath = tuple[str | int, ...]


def lookup(config: Any, path: Sequence[str | int]) -> Any:
    """The value at `path`, or None."""
    for key in path:
        if isinstance(config, dict):
            config = config.get(key)
        elif isinstance(config, list) and isinstance(key, int) and key < len(config):
            config = config[key]
        else:
            return None
    return config


def text_at(config: Any, *path: str) -> str | None:
    value = lookup(config, path)
    return value if value and isinstance(value, str) else None


def table_at(config: Any, *path: str) -> Config:
    value = lookup(config, path)
    return value if isinstance(value, dict) else {}


def merged(*configs: Config) -> Config:
    """Later ones win, table by table."""
    result: Config = {}
    for config in configs:
        for key, value in config.items():
            result[key] = merged(table_at(result, key), value) if isinstance(value, dict) else value
    return result


def assigned(config: Any, path: Sequence[str | int], value: Any) -> Any:
    """A copy with `value` at `path`. None removes the entry, and an index past the end of a list appends."""
    if not path:
        return value
    key, inner = path[0], assigned(lookup(config, path[:1]), path[1:], value)
    if isinstance(key, int):
        return [*config[:key], *([] if inner is None else [inner]), *config[key + 1 :]]
    table = {**(config or {}), key: inner}
    if inner is None:
        del table[key]
    return table


def dotted(path: KeyPath) -> str:
    return ".".join(map(str, path))


def holding(path: Sequence[str | int], value: Any) -> Any:
    """The tables that lead to `value` at `path`, with nothing else in them."""
    for key in reversed(path):
        value = {key: value}
    return value
