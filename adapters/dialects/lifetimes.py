"""Asking for the longer lifetime in a request that is otherwise written."""

from collections.abc import Iterable
from typing import Any

from trimtab.adapters.dialects import jsontext
from trimtab.adapters.dialects.document import Document
from trimtab.adapters.dialects.jsontext import Encoded

_MARK, _OPTIONS = "cache_control", "prompt_cache_options"


def lengthened(
    document: Document, fields: dict[str, Encoded], history: list[bytes], seconds: int
) -> tuple[dict[str, Encoded], list[bytes]]:
    """The request's fields, and the elements of its history.

    Claude has a lifetime on each breakpoint. Longer ones must come first, so all of them get it.
    """
    dialect, ttl = document.dialect, f"{seconds // 60}m" if seconds % 3600 else f"{seconds // 3600}h"
    if document.rules.breakpoint_field != _MARK:
        options = document.options.get(_OPTIONS)
        options = options if isinstance(options, dict) else {}
        return fields | {_OPTIONS: jsontext.dumps(options | {"ttl": ttl})}, history

    def element(raw: bytes) -> bytes:
        messages = jsontext.loads(b"[%b]" % raw)
        for message in messages:
            _set_on([message, *dialect.contents(message)], ttl)
        return b",".join(map(jsontext.dumps, messages))

    changed: dict[str, Encoded] = {}
    for name in ("tools", dialect.system_field or ""):
        if _has_mark(raw := bytes(fields.get(name, b""))) and isinstance(parts := jsontext.loads(raw), list):
            _set_on(parts, ttl)
            changed[name] = jsontext.dumps(parts)
    if isinstance(automatic := document.options.get(_MARK), dict):
        changed[_MARK] = jsontext.dumps(automatic | {"ttl": ttl})
    return fields | changed, [element(raw) if _has_mark(raw) else raw for raw in history]


def _has_mark(raw: bytes) -> bool:
    return b'"cache_control"' in raw


def _set_on(holders: Iterable[Any], ttl: str) -> None:
    for holder in holders:
        if isinstance(holder, dict) and isinstance(holder.get(_MARK), dict):
            holder[_MARK]["ttl"] = ttl
