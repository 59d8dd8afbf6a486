"""JSON that keeps every spelling. A library would turn 1.10 into 1.1, decode escapes and drop repeated keys."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias


@dataclass(slots=True)
class Object:
    keys: tuple[str, ...]  # with their quotes
    values: list["Value"]


Value: TypeAlias = "str | list[Value] | Object"  # a scalar is the text that spelled it

_SPACING_NOTE = "\n[trimtab removed the spacing from the JSON in this copy]"
_MAX_DEPTH = 64
_STRING = r'"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"'
_SPACE = r"[ \t\r\n]*+"
_VALUE = re.compile(
    rf"{_SPACE}({_STRING}|[\[{{]|-?(?:0|[1-9][0-9]*+)(?:\.[0-9]++)?(?:[eE][-+]?[0-9]++)?|true|false|null)"
)
_KEY = re.compile(rf"{_SPACE}({_STRING}){_SPACE}:")
_PUNCTUATION = re.compile(rf"{_SPACE}([,\]}}])")
_OPENING = rf'(?:<output>)?(?=\{{{_SPACE}"|\[{_SPACE}[\[{{"\d-])'
_FIRST_START, _LATER_START = re.compile(_OPENING), re.compile(rf"\n{_OPENING}")
_END = re.compile(r"[ \t\r]*+(?:\n|\Z|</output>)")


class _NotJsonError(Exception):
    def __init__(self, at: int) -> None:
        self.at = at


def documents(text: str) -> Iterator[tuple[int, int, Value]]:
    """The start, end and value of each array or object that has its lines to itself."""
    start = _FIRST_START.match(text) or _LATER_START.search(text)
    while start:
        try:
            value, end = _parse(text, start.end(), 0)
        except _NotJsonError as error:
            end = error.at  # never going back keeps the scan linear
        else:
            if _END.match(text, end):
                yield start.end(), end, value
        start = _LATER_START.search(text, end)


def rewrite_documents(text: str, rewrite: Callable[[int, int, Value], str | None]) -> str:
    """The text with each document replaced by what `rewrite` makes of it, if anything."""
    pieces, at = [], 0
    for start, end, value in documents(text):
        if (written := rewrite(start, end, value)) is not None:
            pieces += [text[at:start], written]
            at = end
    return "".join([*pieces, text[at:]]) if pieces else text


def with_spacing_note(text: str) -> str:
    """The spacing may be what the agent is checking, so it never goes without a word."""
    return text if text.endswith(_SPACING_NOTE) else text.removesuffix("\n") + _SPACING_NOTE


def children(value: Value) -> list[Value]:
    return [] if isinstance(value, str) else value if isinstance(value, list) else value.values


def with_children(value: "list[Value] | Object", values: list[Value]) -> Value:
    return values if isinstance(value, list) else Object(value.keys, values)


def write(value: Value) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, list):
        return f"[{','.join(map(write, value))}]"
    return f"{{{','.join([f'{key}:{write(item)}' for key, item in zip(value.keys, value.values, strict=True)])}}}"


def _parse(text: str, at: int, depth: int) -> tuple[Value, int]:
    token = _VALUE.match(text, at)
    if not token or depth > _MAX_DEPTH:
        raise _NotJsonError(at)
    spelling, at = token[1], token.end()
    if spelling != "[" and spelling != "{":
        return spelling, at
    closing = "]" if spelling == "[" else "}"
    keys: list[str] = []
    values: list[Value] = []
    mark = _PUNCTUATION.match(text, at)
    while not mark or mark[1] != closing:
        if closing == "}":
            if not (key := _KEY.match(text, at)):
                raise _NotJsonError(at)
            keys.append(key[1])
            at = key.end()
        value, at = _parse(text, at, depth + 1)
        values.append(value)
        mark = _PUNCTUATION.match(text, at)
        if not mark or mark[1] not in (",", closing):
            raise _NotJsonError(at)
        at = mark.end()
    return (values if closing == "]" else Object(tuple(keys), values)), mark.end()
