"""Reading a request body into a conversation. A message that was seen before is not parsed again."""

import re
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain
from typing import Any

from trimtab.adapters.dialects import content, jsontext
from trimtab.adapters.dialects.base import Dialect
from trimtab.adapters.dialects.jsontext import Encoded, Json
from trimtab.adapters.dialects.shapes import fits
from trimtab.policies.conversation import Conversation, Item, Kind, Tools, digest
from trimtab.policies.markers import RECALL_TOOL
from trimtab.policies.tokens import IMAGE_TOKENS, CountTokens
from trimtab.policies.wrappers import asks_for_summary, is_transient

FRAMING_TOKENS = 4
MEMO_BYTES = 8 * 2**20
ENTRY_OVERHEAD_BYTES = 300
_SECONDS = {"m": 60, "h": 3600}
_LIFETIME = re.compile(r"(\d{1,4})([mh])")


@dataclass(slots=True, eq=False)
class Entry:
    """One element of a request's history. Transient messages and tool declarations have no items."""

    raw: bytes
    items: tuple[Item, ...] = ()
    marks: tuple[Json, ...] = ()
    kind: str = ""  # its `type`, or "transient"
    tools: bytes = b""
    rendered: tuple[object, bytes] | None = None  # the edits last applied, and their result


@dataclass(frozen=True)
class Document:
    """A request: the conversation for the policies, and the client's own bytes to apply their edits to."""

    dialect: Dialect
    body: bytes
    fields: dict[str, Encoded]
    options: Json  # the fields other than history, system prompt and tools
    system_entry: Entry | None  # for a system prompt that has a field of its own
    tools_entry: Entry | None
    entries: list[Entry]
    conversation: Conversation = field(repr=False)


class Reader:
    def __init__(self, dialect: Dialect, count: CountTokens) -> None:
        self._dialect, self._count = dialect, count
        self._young: dict[bytes, Entry] = {}
        self._old: dict[bytes, Entry] = {}
        self._young_bytes = 0

    def read(self, body: bytes, compacting: bool = False) -> Document:
        """ValueError for a body that is not a request of this dialect; TooDeepError past the nesting limit."""
        dialect = self._dialect
        fields = jsontext.split_object(body)
        large = (dialect.history_field, dialect.system_field, "tools")
        options = {name: jsontext.loads(value) for name, value in fields.items() if name not in large}
        system_entry, entries = self._entries(fields, len(body))
        tools_entry = entries[0] if entries and entries[0].tools and "tools" not in fields else None
        tools, tool_marks = _read_tools(
            tools_entry.tools if tools_entry else bytes(fields.get("tools", b"")), self._count
        )

        every = [system_entry, *entries] if system_entry else entries
        items = list(chain.from_iterable(entry.items for entry in every))
        opening = next((at for at, item in enumerate(items) if item.kind is not Kind.SYSTEM), len(items))
        marks = [*tool_marks, *chain.from_iterable(entry.marks for entry in every if entry.marks)]
        last = entries[-1] if entries else Entry(b"")
        traits = dialect.traits(options.get)
        remote_compaction = last.kind == "compaction_trigger"
        prefilled = bool(items) and items[-1].kind is Kind.ASSISTANT
        if f'"{RECALL_TOOL}"' in tools.text or remote_compaction or prefilled:
            traits["may_declare_recall"] = False
        conversation = Conversation(
            str(options.get("model") or ""),
            tools,
            items[:opening],
            items[opening:],
            compacting=compacting or remote_compaction or any(asks_for_summary(item.text) for item in last.items),
            has_cache_key="prompt_cache_key" in options,
            client_marks=len(marks),
            cache_lifetime=_lifetime(options, marks),
            has_transient_tail=last.kind == "transient",
            **traits,
        )
        return Document(dialect, body, fields, options, system_entry, tools_entry, entries, conversation)

    def _entries(self, fields: dict[str, Encoded], size: int) -> tuple[Entry | None, list[Entry]]:
        # Two generations: what is still in use is carried over, and the rest goes, at no cost per lookup.
        if self._young_bytes > max(MEMO_BYTES, 2 * size):
            self._old, self._young, self._young_bytes = self._young, {}, 0
        history = fields.get(self._dialect.history_field, b"[]")
        is_string = bytes(memoryview(history)[:1]) == b'"'
        raws = [_message(b"user", history)] if is_string else jsontext.split_array(history)
        system = bytes(fields.get(self._dialect.system_field or "", b"null"))
        known = self._young.get
        system_entry = None if system in (b"null", b'""', b"[]") else self._entry(_message(b"system", system))
        return system_entry, [known(raw) or self._entry(raw) for raw in raws]

    def _entry(self, raw: bytes) -> Entry:
        entry = self._young.get(raw)
        if entry is None:
            entry = self._old.pop(raw, None) or self._parse(raw)
            self._young[entry.raw] = entry
            self._young_bytes += len(raw) + ENTRY_OVERHEAD_BYTES
        return entry

    def _parse(self, raw: bytes) -> Entry:
        message = jsontext.loads(raw)
        if not fits(message, self._dialect.message_shape):
            raise ValueError("a message does not have this format's shape")
        kind = str(message.get("type") or "")
        if kind == "additional_tools":
            return Entry(raw, kind=kind, tools=jsontext.dumps(message.get("tools")))
        pieces = self._dialect.split(message)
        marks: list[Json] = []
        for item, single in pieces:
            item.tokens += self._count(item.text) + IMAGE_TOKENS * item.images + FRAMING_TOKENS
            own = [mark for part in self._dialect.contents(single) if (mark := content.mark_of(part))]
            item.marked = bool(own)
            marks += own
        if all(item.kind is Kind.USER and is_transient(item.text) for item, _ in pieces):
            return Entry(raw, marks=tuple(marks), kind="transient")
        return Entry(raw, tuple(item for item, _ in pieces), tuple(marks), kind)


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
    return Tools(raw.decode(errors="surrogatepass"), key, count(jsontext.text(tools))), marks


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
