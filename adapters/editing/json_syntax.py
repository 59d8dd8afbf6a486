"""JSON and JSON5, edited in place. Libraries parse the text; the scanner here only finds where values lie."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import json5

from trimtab.adapters.nested import Config, KeyPath, dotted, holding

INDENT = "  "
_TOKEN = re.compile(
    r"""(?P<comment>//[^\n\r\u2028\u2029]*|/\*.*?\*/)
    |"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|[{}\[\]:,]|[^\s{}\[\]:,/]+""",
    re.DOTALL | re.VERBOSE,
)


@dataclass
class _Value:
    start: int
    end: int
    members: list["_Member"] = field(default_factory=list)


@dataclass
class _Member:
    key: str | int
    start: int
    value: _Value
    comma: int | None = None


@dataclass(frozen=True)
class JsonSyntax:
    parse: Callable[[str], Any] = json.loads

    def load(self, text: str) -> Config:
        config = self.parse(text) if text.strip() else {}
        if not isinstance(config, dict):
            raise ValueError("line 1: expected an object")
        return config

    def assign(self, text: str, path: KeyPath, value: Any) -> str:
        """Missing objects on the way are made. An index past the end of an array appends."""
        text = text if text.strip() else "{}\n"
        parent = _scan(text)
        for depth, key in enumerate(path):
            if text[parent.start] != ("[" if isinstance(key, int) else "{"):
                raise ValueError(f"line {text.count(chr(10), 0, parent.start) + 1}: {dotted(path[:depth])} is no table")
            member = _member(parent, key)
            if member is None:
                return _append(text, parent, key, holding(path[depth + 1 :], value))
            parent = member.value
        return text[: parent.start] + _render(value, _indent_at(text, parent.start)) + text[parent.end :]

    def remove(self, text: str, path: KeyPath) -> str:
        parent = child = _scan(text)
        for key in path:
            member = _member(child, key)
            if member is None:
                return text
            parent, child = child, member.value
        assert member
        head, tail = text[: member.start], text[child.end :]
        if member.comma is not None:
            tail = text[child.end : member.comma] + text[member.comma + 1 :]
        elif len(parent.members) > 1 and (comma := parent.members[-2].comma):
            head = head[:comma] + head[comma + 1 :]
        if head.rstrip(" \t").endswith("\n") and tail.startswith(("\n", "\r\n")):
            return head.rstrip(" \t") + tail.partition("\n")[2]
        return head.rstrip(" ") + tail


def parse_json5(text: str) -> Any:
    value, error, position = json5.parse(text)
    if error:
        raise ValueError(f"line {text.count(chr(10), 0, position) + 1}: {error.partition(' ')[2]}")
    return value


def _scan(text: str) -> _Value:
    tokens = (token for token in _TOKEN.finditer(text) if not token["comment"])
    return _value(next(tokens), tokens)


def _value(first: re.Match[str], tokens: Iterator[re.Match[str]]) -> _Value:
    if first[0] not in ("{", "["):
        return _Value(*first.span())
    members: list[_Member] = []
    while (token := next(tokens))[0] not in ("}", "]"):
        if token[0] == ",":
            members[-1].comma = token.start()
        elif first[0] == "[":
            members.append(_Member(len(members), token.start(), _value(token, tokens)))
        else:
            next(tokens)
            members.append(_Member(_key(token[0]), token.start(), _value(next(tokens), tokens)))
    return _Value(first.start(), token.end(), members)


def _key(token: str) -> str:
    if "\\" in token:
        return str(next(iter(parse_json5(f"{{{token}:0}}"))))
    return token[1:-1] if token[0] in "\"'" else token


def _member(parent: _Value, key: str | int) -> _Member | None:
    """Of two members with one key, parsers keep the later."""
    return next((member for member in reversed(parent.members) if member.key == key), None)


def _append(text: str, parent: _Value, key: str | int, value: Any) -> str:
    last = parent.members[-1] if parent.members else None
    close = parent.end - 1
    point = len(text[:close].rstrip())
    outer = _indent_at(text, parent.start)
    label = f"{json.dumps(key, ensure_ascii=False)}: " if isinstance(key, str) else ""
    if last and "\n" not in text[parent.start : close]:
        entry, gap = f" {label}{json.dumps(value, ensure_ascii=False)}", text[point:close]
    else:
        on_own_line = last and "\n" in text[parent.start : last.start]
        indent = _indent_at(text, last.start) if last and on_own_line else outer + INDENT
        entry = f"\n{indent}{label}{_render(value, indent)}"
        gap = text[point:close] if last or "\n" in text[point:close] else f"\n{outer}"
    if last and last.comma is None:
        return f"{text[: last.value.end]},{text[last.value.end : point]}{entry}{gap}{text[close:]}"
    return f"{text[:point]}{entry}{',' if last else ''}{gap}{text[close:]}"


def _indent_at(text: str, position: int) -> str:
    line = text[text.rfind("\n", 0, position) + 1 : position]
    return line[: len(line) - len(line.lstrip())]


def _render(value: Any, indent: str) -> str:
    return json.dumps(value, ensure_ascii=False, indent=INDENT).replace("\n", f"\n{indent}")
