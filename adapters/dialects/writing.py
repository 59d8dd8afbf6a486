"""Applying the policies' edits to a request. Whatever is not edited keeps the client's own bytes."""

import json
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache

from trimtab.adapters.dialects import content, jsontext
from trimtab.adapters.dialects.base import Dialect
from trimtab.adapters.dialects.jsontext import Encoded, Json
from trimtab.adapters.dialects.reading import Document, Entry
from trimtab.policies.conversation import Kind
from trimtab.policies.decision import Addition, Edit, Outbound

UNTOUCHED = Outbound()

# For one item: its edit, what follows it, and the lifetime of its new breakpoint ("" for the default).
Change = tuple[Edit | None, tuple[Addition, ...], str | None]
_NO_CHANGE: Change = (None, (), None)


def write(document: Document, outbound: Outbound, ask_usage: bool = False) -> bytes:
    if outbound == UNTOUCHED:
        return document.body
    dialect, fields = document.dialect, dict(document.fields)
    changes = _changes(document, outbound)
    start = 0
    if document.system_entry and dialect.system_field:
        start = len(document.system_entry.items)
        if any(at in changes for at in range(start)):
            own = tuple(changes.get(at, _NO_CHANGE) for at in range(start))
            fields[dialect.system_field] = _system_field(document, document.system_entry, own)
    history = list(_history(document, outbound, changes, start))
    if outbound.recall or outbound.tools_text is not None:
        text = outbound.tools_text or document.conversation.tools.text
        if document.tools_entry:
            history[0] = _tools(dialect, text, outbound.recall, document.tools_entry.raw)
        else:
            fields["tools"] = _tools(dialect, text, outbound.recall, None)
    fields[dialect.history_field] = jsontext.join_array(history)
    extra = dialect.usage_fields(document.options.get) if ask_usage else {}
    if outbound.cache_key:
        extra["prompt_cache_key"] = outbound.cache_key
    if outbound.forbid_tools:
        extra["tool_choice"] = dialect.no_tools
    return jsontext.join_object(fields | {name: jsontext.dumps(value) for name, value in extra.items()})


def _changes(document: Document, outbound: Outbound) -> dict[int, Change]:
    """By position among all items, the system's first."""
    offset = len(document.conversation.system)
    edits, additions = outbound.edits, outbound.additions
    changes: dict[int, Change] = {
        offset + at: (edits.get(at), additions.get(at, ()), None) for at in edits.keys() | additions.keys()
    }
    behind = (outbound.behind_system,) if outbound.behind_system and outbound.behind_system.kind is Kind.SYSTEM else ()
    for at in outbound.system_edits.keys() | ({offset - 1} if behind else set()):
        changes[at] = (outbound.system_edits.get(at), behind if at == offset - 1 else (), None)
    for at in (*outbound.system_marks, *(offset + at for at in outbound.marks)):
        changes[at] = (*changes.get(at, _NO_CHANGE)[:2], _lifetime_at(document, at))
    return changes


def _lifetime_at(document: Document, position: int) -> str:
    """Longer lifetimes have to come first, so a new breakpoint takes that of the client's next one."""
    if document.conversation.cache_lifetime is None:
        return ""
    end = 0
    for entry in filter(None, (document.system_entry, *document.entries)):
        end += len(entry.items)
        if entry.marks and end > position:
            return str(entry.marks[0].get("ttl") or "")
    return str((document.options.get("cache_control") or {}).get("ttl") or "")


def _history(document: Document, outbound: Outbound, changes: Mapping[int, Change], at: int) -> Iterator[bytes]:
    note = outbound.behind_system if outbound.behind_system and outbound.behind_system.kind is Kind.USER else None
    opening = len(document.conversation.system)
    for entry in document.entries:
        count = len(entry.items)
        if note and count and at >= opening:
            yield _encode(document.dialect, [_added(document, note)])
            note = None
        own = (
            (changes.get(at, _NO_CHANGE),)
            if count == 1
            else tuple(changes.get(at + n, _NO_CHANGE) for n in range(count))
        )
        at += count
        if own.count(_NO_CHANGE) == count:
            yield entry.raw
        elif rendered := _render(document, entry, own):
            yield rendered
    if outbound.tail:
        yield _encode(document.dialect, [_added(document, addition) for addition in outbound.tail])


def _render(document: Document, entry: Entry, changes: tuple[Change, ...]) -> bytes:
    memo = entry.rendered
    if memo and memo[0] == changes:
        return memo[1]
    rendered = _encode(document.dialect, _edited(document, entry, changes))
    # Recalled images come from the conversation in hand, and the entry is shared with others.
    if not any(addition.images_of is not None for _, additions, _ in changes for addition in additions):
        entry.rendered = (changes, rendered)
    return rendered


def _edited(document: Document, entry: Entry, changes: tuple[Change, ...]) -> Iterator[Json]:
    dialect = document.dialect
    survives = any(edit is None or edit.text is not None for edit, _, _ in changes)
    pieces = dialect.split(jsontext.loads(entry.raw)) if survives else []
    for position, (edit, additions, lifetime) in enumerate(changes):
        if edit is None or edit.text is not None:
            message = pieces[position][1]
            if edit and edit.text is not None:
                message = dialect.with_text(pieces[position], edit.text, keep_media=not edit.omits)
            yield message if lifetime is None else dialect.with_mark(message, lifetime)
        yield from (_added(document, addition) for addition in additions)


def _added(document: Document, addition: Addition) -> Json:
    if addition.wire:
        message: Json = json.loads(addition.wire)
        return message
    media = [] if addition.images_of is None else _media(document, addition.images_of)
    return document.dialect.message_for(addition, media)


def _media(document: Document, position: int) -> list[Json]:
    item = document.conversation.items[position]
    entry = next(entry for entry in document.entries if item in entry.items)
    _, message = document.dialect.split(jsontext.loads(entry.raw))[entry.items.index(item)]
    return content.media_of(document.dialect.contents(message))


def _joined(dialect: Dialect, messages: Iterable[Json]) -> list[Json]:
    joined: list[Json] = []
    for message in messages:
        if joined and (both := dialect.join(joined[-1], message)):
            joined[-1] = both
        else:
            joined.append(message)
    return joined


def _encode(dialect: Dialect, messages: Iterable[Json]) -> bytes:
    return b",".join(map(jsontext.dumps, _joined(dialect, messages)))


def _system_field(document: Document, entry: Entry, changes: tuple[Change, ...]) -> Encoded:
    dialect = document.dialect
    if dialect.system_field == "instructions":  # a plain string, which takes no breakpoint
        texts = (part["text"] for message in _edited(document, entry, changes) for part in dialect.contents(message))
        return jsontext.dumps("\n\n".join(texts))
    return jsontext.split_object(_render(document, entry, changes))["content"]


@lru_cache(maxsize=32)
def _tools(dialect: Dialect, text: str, recall: bool, holder: bytes | None) -> bytes:
    tools = json.loads(text or "[]")
    tools = dialect.with_recall(tools) if recall else tools
    return jsontext.dumps(jsontext.loads(holder) | {"tools": tools} if holder else tools)
