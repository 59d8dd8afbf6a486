"""Reading a request body into a conversation. A message that was seen before is not parsed again."""

import re
import threading
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from trimtab.adapters.dialects import content, jsontext
from trimtab.adapters.dialects.base import Dialect
from trimtab.adapters.dialects.document import Document, Element, Elements
from trimtab.adapters.dialects.jsontext import Encoded, Json
from trimtab.adapters.dialects.shapes import fits
from trimtab.policies.authors import asks_for_summary, is_transient
from trimtab.policies.conversation import IMAGE_TOKENS, Conversation, CountTokens, Kind, Tools, digest
from trimtab.policies.markers import RECALL_TOOL

KEPT_BYTES, KEPT_BODIES = 4 * 2**20, 256
SMALLEST_BYTES = 16_384
RESTLESS_ENTRIES = 3  # clients move breakpoints and context messages among their last few
_PROBE_BYTES = 64


@dataclass(frozen=True, slots=True, eq=False)
class Prefix:
    start: memoryview  # of a body, up to where an entry of its history begins
    opening: int  # where the history's first entry begins
    count: int  # entries in `start`
    entries: Elements
    probe: bytes
    size: int  # of the whole body, which `start` keeps alive

    def shorten(self, body: bytes) -> bytes:
        """The same request without the known entries."""
        return body[: self.opening] + body[len(self.start) :]


class Prefixes:
    def __init__(self) -> None:
        self._recent: tuple[Prefix, ...] = ()  # newest first
        self._lock = threading.Lock()

    def find(self, body: bytes) -> Prefix | None:
        for prefix in self._recent if len(body) >= SMALLEST_BYTES else ():
            if body.startswith(prefix.probe, len(prefix.start) - _PROBE_BYTES) and body.startswith(prefix.start):
                return prefix
        return None

    def keep(self, body: bytes, opening: int, closing: int, entries: Elements, superseded: Prefix | None) -> None:
        """The history's entries lie in `body[opening:closing]`."""
        count = len(entries.all) - RESTLESS_ENTRIES
        if count < 1 or len(body) < SMALLEST_BYTES:
            return
        cut = closing
        for entry in reversed(entries.all[count:]):
            cut = body.rfind(entry.raw, opening, cut)
            if cut < _PROBE_BYTES:
                return
        prefix = Prefix(memoryview(body)[:cut], opening, count, entries, body[cut - _PROBE_BYTES : cut], len(body))
        with self._lock:
            kept, size = [prefix], len(body)
            for other in self._recent[:KEPT_BODIES]:
                if other is not superseded and (size := size + other.size) <= KEPT_BYTES:
                    kept.append(other)
            self._recent = tuple(kept)


FRAMING_TOKENS = 4
MEMO_BYTES = 2 * 2**20
ENTRY_OVERHEAD_BYTES = 300
_NO_ENTRY = Element(b"")
_SECONDS = {"m": 60, "h": 3600}
_LIFETIME = re.compile(r"(\d{1,4})([mh])")


class BodyReader:
    def __init__(self, dialect: Dialect, count: CountTokens) -> None:
        self._dialect, self._count = dialect, count
        self._prefixes = Prefixes()
        self._young: dict[bytes, Element] = {}
        self._old: dict[bytes, Element] = {}
        self._young_bytes = 0

    def read(self, body: bytes, compacting: bool = False) -> Document:
        """ValueError for a body that is not a request of this dialect; TooDeepError past the nesting limit."""
        dialect = self._dialect
        fields, entries = self._split(body)
        large = (dialect.history_field, dialect.system_field, "tools")
        options = {name: jsontext.loads(value) for name, value in fields.items() if name not in large}
        system = bytes(fields.get(dialect.system_field or "", b"null"))
        system_entry = None if system in (b"null", b'""', b"[]") else self._entry(_message(b"system", system))
        first, last = (entries.all[0], entries.all[-1]) if entries.all else (_NO_ENTRY, _NO_ENTRY)
        tools_entry = first if first.tools and "tools" not in fields else None
        tools, tool_marks = _read_tools(first.tools if tools_entry else bytes(fields.get("tools", b"")), self._count)

        own = system_entry or _NO_ENTRY
        if any(item.kind is not Kind.SYSTEM for item in own.items):
            raise ValueError("the system prompt holds something other than text")
        items = entries.items
        opening = next((at for at, item in enumerate(items) if item.kind is not Kind.SYSTEM), len(items))
        marks = [*tool_marks, *own.marks, *(mark for at in entries.notable for mark in entries.all[at].marks)]
        transients = (entries.starts[at] for at in entries.notable if entries.all[at].kind == "transient")
        traits = dialect.traits(options.get)
        remote_compaction = last.kind == "compaction_trigger"
        prefilled = bool(items) and items[-1].kind is Kind.ASSISTANT
        if tools.has_recall or remote_compaction or prefilled:
            traits["may_declare_recall"] = False
        asked = (item.text for item in last.items if item.kind is Kind.USER)
        conversation = Conversation(
            str(options.get("model") or ""),
            tools,
            [*own.items, *items[:opening]],
            items[opening:],
            compacting=compacting or remote_compaction or any(map(asks_for_summary, asked)),
            has_cache_key="prompt_cache_key" in options,
            client_marks=len(marks),
            cache_lifetime=_lifetime(options, marks),
            transients=tuple(max(start - opening, 0) for start in transients),
            **traits,
        )
        return Document(dialect, body, fields, options, system_entry, tools_entry, entries, conversation)

    def _split(self, body: bytes) -> tuple[dict[str, Encoded], Elements]:
        # Two generations: what is still in use is carried over, and the rest goes, at no cost per lookup.
        if self._young_bytes > max(MEMO_BYTES, 2 * len(body)):
            self._old, self._young, self._young_bytes = self._young, {}, 0
        known = self._prefixes.find(body)
        rest = known.shorten(body) if known else body
        fields = jsontext.split_object(rest)
        history = bytes(fields.get(self._dialect.history_field, b"[]"))
        place = rest.find(history)
        place = place if rest.find(history, place + 1) < 0 else -1
        if known and (place + 1 != known.opening or not history[1:-1].strip()):
            # The bytes matched and the structure does not: a field is given twice, or the array is broken.
            known, rest, fields = None, body, jsontext.split_object(body)
            history, place = bytes(fields.get(self._dialect.history_field, b"[]")), -1
        entries = known.entries.first(known.count) if known else Elements()
        is_string = history.startswith(b'"')
        for raw in [_message(b"user", history)] if is_string else jsontext.split_array(history):
            entries.append(self._entry(raw))
        if place >= 0 and not is_string:
            self._prefixes.keep(body, place + 1, place + len(history) + len(body) - len(rest), entries, known)
        return fields, entries

    def _entry(self, raw: bytes) -> Element:
        entry = self._young.get(raw)
        if entry is None:
            entry = self._old.pop(raw, None) or self._parse(raw)
            self._young[entry.raw] = entry
            self._young_bytes += len(raw) + ENTRY_OVERHEAD_BYTES
        return entry

    def _parse(self, raw: bytes) -> Element:
        message = jsontext.loads(raw)
        if not fits(message, self._dialect.message_shape):
            raise ValueError("a message does not have this format's shape")
        kind = str(message.get("type") or "")
        if kind == "additional_tools":
            return Element(raw, kind=kind, tools=jsontext.dumps(message.get("tools")))
        pieces = self._dialect.split(message)
        marks: list[Json] = []
        for item, single in pieces:
            item.tokens += self._count(item.text) + IMAGE_TOKENS * item.images + FRAMING_TOKENS
            own = [mark for part in self._dialect.contents(single) if (mark := content.mark_of(part))]
            item.marked = bool(own)
            marks += own
        if all(item.kind is Kind.USER and is_transient(item.text) for item, _ in pieces):
            return Element(raw, marks=tuple(marks), kind="transient")
        return Element(raw, tuple(item for item, _ in pieces), tuple(marks), kind)


def _message(role: bytes, encoded_content: Encoded) -> bytes:
    return b'{"role":"%b","content":%b}' % (role, bytes(encoded_content))


@lru_cache(maxsize=32)
def _read_tools(raw: bytes, count: CountTokens) -> tuple[Tools, list[Json]]:
    tools = jsontext.loads(raw) if raw else None
    if not tools:
        return Tools(), []
    if not isinstance(tools, list):
        raise ValueError("`tools` is not a JSON array")
    marks = [mark for tool in tools if (mark := content.mark_of(tool))]
    key = digest(*_canonical(tools), jsontext.text(marks))
    loaded = jsontext.text([tool for tool in tools if not (isinstance(tool, dict) and tool.get("defer_loading"))])
    has_recall = f'"name":"{RECALL_TOOL}"' in loaded
    return Tools(raw.decode(errors="surrogatepass"), key, digest(loaded), count(loaded), has_recall), marks


def _canonical(tools: list[Any]) -> list[str]:
    forms = []
    for tool in tools:
        if isinstance(tool, dict):
            tool = {name: value for name, value in tool.items() if name not in content.MARK_FIELDS}
            if isinstance(tool.get("tools"), list):
                tool["tools"] = _canonical(tool["tools"])
        forms.append(jsontext.text(tool, sort_keys=True))
    return sorted(forms)


def _lifetime(options: Json, marks: list[Json]) -> int | None:
    """The longest cache lifetime that the request asks for."""
    holders = [*marks, options.get("cache_control"), options.get("prompt_cache_options")]
    asked = [
        options.get("prompt_cache_retention"),
        *(holder.get("ttl") for holder in holders if isinstance(holder, dict)),
    ]
    matches = (_LIFETIME.fullmatch(value) for value in asked if isinstance(value, str))
    return max((int(match[1]) * _SECONDS[match[2]] for match in matches if match), default=None)
