"""Applying the policies' edits to a request. Whatever is not edited keeps the client's own bytes."""

import json
import sys
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from functools import lru_cache

from trimtab.adapters.dialects import content, jsontext
from trimtab.adapters.dialects.base import Dialect
from trimtab.adapters.dialects.document import Document, Element
from trimtab.adapters.dialects.jsontext import Encoded, Json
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
    if document.system_entry and dialect.system_field:
        changes = _changes(document, outbound, document.system_entry, -len(document.conversation.system))
        if any(change != _NO_CHANGE for change in changes):
            fields[dialect.system_field] = _system_field(document, document.system_entry, changes)
    history = _history(document, outbound)
    if outbound.recall or outbound.tools_text is not None:
        text = outbound.tools_text or document.conversation.tools.text
        if document.tools_entry:
            history[0] = _tools(dialect, text, outbound.recall, document.tools_entry.raw)
        else:
            fields["tools"] = _tools(dialect, text, outbound.recall, None)
    fields[dialect.history_field] = jsontext.join_array(filter(None, history))
    extra = dialect.usage_fields(document.options.get) if ask_usage else {}
    if outbound.cache_key:
        extra["prompt_cache_key"] = outbound.cache_key
    if outbound.forbid_tools:
        extra["tool_choice"] = dialect.no_tools
    return jsontext.join_object(fields | {name: jsontext.dumps(value) for name, value in extra.items()})


def _history(document: Document, outbound: Outbound) -> list[bytes]:
    """The entries, of which a dropped one is empty. Those that the last request wrote the same way are reused."""
    entries = document.entries
    opening = len(entries.items) - len(document.conversation.items)  # system items among them
    body_start = bisect_left(entries.starts, opening, hi=len(entries.all))
    earlier, earlier_opening, written = entries.written or (UNTOUCHED, -1, [])
    same_until = opening + _first_difference(earlier, outbound) if earlier_opening == opening else 0
    written = written[: bisect_right(entries.starts, same_until) - 1]

    def entry_at(at: int) -> bytes:
        entry = entries.all[at]
        changes = _changes(document, outbound, entry, entries.starts[at] - opening)
        return entry.raw if changes.count(_NO_CHANGE) == len(changes) else _render(document, entry, changes)

    written += map(entry_at, range(len(written), len(entries.all)))
    # The system prompt's edits, and the lifetimes of breakpoints, depend on the request in hand.
    marked = (bisect_right(entries.starts, opening + at) - 1 for at in outbound.marks)
    for at in (*range(body_start), *marked):
        written[at] = entry_at(at)
    entries.written = (outbound, opening, written)
    history = list(written)
    if outbound.behind_system and outbound.behind_system.kind is Kind.USER:
        at = body_start + (body_start == 0 and document.tools_entry is not None)
        history.insert(at, _encode(document.dialect, [_added(document, outbound.behind_system)]))
    return [*history, _encode(document.dialect, [_added(document, addition) for addition in outbound.tail])]


def _first_difference(one: Outbound, other: Outbound) -> int:
    """The first item that the two treat differently."""
    differing = [
        at
        for old, new in ((one.edits, other.edits), (one.additions, other.additions))
        if old != new
        for at in old.keys() | new.keys()
        if old.get(at) is not new.get(at)
    ]
    return min([*differing, *(one.marks ^ other.marks)], default=sys.maxsize)


def _changes(document: Document, outbound: Outbound, entry: Element, first: int) -> tuple[Change, ...]:
    """`first` is the position of the entry's first item in the history; the system's items have negative ones."""
    changes = []
    system = len(document.conversation.system)
    behind = outbound.behind_system
    for at in range(first, first + len(entry.items)):
        if at >= 0:
            edit, added, marked = outbound.edits.get(at), outbound.additions.get(at, ()), at in outbound.marks
        else:
            edit, marked = outbound.system_edits.get(system + at), system + at in outbound.system_marks
            added = (behind,) if at == -1 and behind and behind.kind is Kind.SYSTEM else ()
        changes.append((edit, added, _lifetime_at(document, entry) if marked else None))
    return tuple(changes)


def _lifetime_at(document: Document, entry: Element) -> str:
    """Longer lifetimes have to come first, so a new breakpoint takes that of the client's next one."""
    if document.conversation.cache_lifetime is None:
        return ""
    entries = document.entries.all
    later = entries[entries.index(entry) :] if entry in entries else [entry, *entries]
    mark = next((other.marks[0] for other in later if other.marks), document.options.get("cache_control"))
    return str(mark.get("ttl") or "") if isinstance(mark, dict) else ""


def _render(document: Document, entry: Element, changes: tuple[Change, ...]) -> bytes:
    memo = entry.rendered
    if memo and memo[0] == changes:
        return memo[1]
    rendered = _encode(document.dialect, _edited(document, entry, changes))
    # Recalled images come from the conversation in hand, and the entry is shared with others.
    if not any(addition.images_of is not None for _, additions, _ in changes for addition in additions):
        entry.rendered = (changes, rendered)
    return rendered


def _edited(document: Document, entry: Element, changes: tuple[Change, ...]) -> Iterator[Json]:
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
    entry = next(entry for entry in document.entries.all if item in entry.items)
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


def _system_field(document: Document, entry: Element, changes: tuple[Change, ...]) -> Encoded:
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
