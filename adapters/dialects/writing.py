"""Applying the policies' edits to a request. Whatever is not edited keeps the client's own bytes."""

import json
import sys
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import groupby

from msgspec.structs import replace

from trimtab.adapters.dialects import content, jsontext
from trimtab.adapters.dialects.base import Dialect
from trimtab.adapters.dialects.document import Document, Element
from trimtab.adapters.dialects.jsontext import Json
from trimtab.adapters.dialects.lifetimes import lengthened
from trimtab.policies.conversation import Kind
from trimtab.policies.decision import Addition, Edit, Outbound

UNTOUCHED = Outbound()

# For one item: its edit, what is added beside it, and its new breakpoint.
Change = tuple[Edit | None, tuple[Addition, ...], Json | None]
_NO_CHANGE: Change = (None, (), None)


def write(document: Document, outbound: Outbound, ask_usage: bool = False) -> bytes:
    if outbound == UNTOUCHED and not (ask_usage and document.dialect.usage_fields(document.options.get)):
        return document.body
    dialect, fields = document.dialect, dict(document.fields)
    if document.system_element and dialect.system_field:
        changes = _changes(document, outbound, document.system_element, -len(document.conversation.system))
        if any(change != _NO_CHANGE for change in changes):
            fields[dialect.system_field] = _system_field(document, document.system_element, changes)
    history = _history(document, _with_closing(document, outbound))
    if outbound.recall or outbound.tools_text is not None:
        text = outbound.tools_text or document.conversation.tools.text
        if document.tools_element:
            history[0] = _tools(dialect, text, outbound.recall, document.tools_element.raw)
        else:
            fields["tools"] = _tools(dialect, text, outbound.recall, None)
    if outbound.lifetime:
        fields, history = lengthened(document, fields, history, outbound.lifetime)
    elements = {dialect.history_field: list(filter(None, history))}
    extra = dialect.usage_fields(document.options.get) if ask_usage else {}
    extra |= dialect.added_fields(document.options.get, outbound)
    return jsontext.join_object(
        {**fields, **elements, **{name: jsontext.dumps(value) for name, value in extra.items()}}
    )


def _with_closing(document: Document, outbound: Outbound) -> Outbound:
    """A system note is written as an addition to the last item, which is how it comes back if it has to stay."""
    note, conversation = outbound.closing, document.conversation
    if note is None:
        return outbound
    if note.kind is not Kind.SYSTEM or conversation.transients:
        return replace(outbound, tail=(note, *outbound.tail))
    last = len(conversation.items) - 1
    return replace(outbound, additions=outbound.additions | {last: (*outbound.additions.get(last, ()), note)})


def _history(document: Document, outbound: Outbound) -> list[bytes]:
    """The elements, of which a dropped one is empty. Those that the last request wrote the same way are reused."""
    elements = document.elements
    opening = len(elements.items) - len(document.conversation.items)  # system items among them
    body_start = bisect_left(elements.starts, opening, hi=len(elements.all))
    earlier, earlier_opening, written = elements.written or (UNTOUCHED, -1, [])
    same_until = opening + _first_difference(earlier, outbound) if earlier_opening == opening else 0
    written = written[: bisect_right(elements.starts, same_until) - 1]

    def element_at(at: int) -> bytes:
        element = elements.all[at]
        changes = _changes(document, outbound, element, elements.starts[at] - opening)
        return element.raw if changes.count(_NO_CHANGE) == len(changes) else _render(document, element, changes)

    written += map(element_at, range(len(written), len(elements.all)))
    # The system prompt's edits, and the lifetimes of breakpoints, depend on the request in hand.
    wanted = (bisect_right(elements.starts, opening + at) - 1 for at in outbound.breakpoints)
    for at in (*range(body_start), *wanted):
        written[at] = element_at(at)
    elements.written = (outbound, opening, written)
    history = list(written)
    if outbound.behind_system and outbound.behind_system.kind is Kind.USER:
        at = body_start + (body_start == 0 and document.tools_element is not None)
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
    return min([*differing, *(one.breakpoints ^ other.breakpoints)], default=sys.maxsize)


def _changes(document: Document, outbound: Outbound, element: Element, first: int) -> tuple[Change, ...]:
    """`first` is the position of the element's first item in the history; the system's items have negative ones."""
    changes = []
    system = len(document.conversation.system)
    behind = outbound.behind_system
    for at in range(first, first + len(element.items)):
        if at >= 0:
            edit, added, wanted = outbound.edits.get(at), outbound.additions.get(at, ()), at in outbound.breakpoints
        else:
            edit, wanted = outbound.system_edits.get(system + at), system + at in outbound.system_breakpoints
            added = (behind,) if at == -1 and behind and behind.kind is Kind.SYSTEM else ()
        changes.append((edit, added, _breakpoint_at(document, at) if wanted else None))
    return tuple(changes)


def _breakpoint_at(document: Document, position: int) -> Json:
    """Longer lifetimes have to come first, so a new breakpoint takes that of the client's next one."""
    conversation = document.conversation
    later = [*conversation.system[position:], *conversation.items] if position < 0 else conversation.items[position:]
    automatic = document.options.get("cache_control")
    last = str(automatic.get("ttl") or "") if isinstance(automatic, dict) else ""
    moving = (one for one in document.elements.all[-1:] if one.transient and one.breakpoints)
    last = next((str(one.breakpoints[0].get("ttl") or "") for one in moving), last)
    lifetime = next((item.breakpoint for item in later if item.breakpoint is not None), last)
    return content.breakpoint_for(document.rules.breakpoint_field or document.dialect.breakpoint_fields[0], lifetime)


def _render(document: Document, element: Element, changes: tuple[Change, ...]) -> bytes:
    memo = element.rendered
    if memo and memo[0] == changes:
        return memo[1]
    rendered = _encode(document.dialect, _edited(document, element, changes))
    # Recalled images come from the conversation in hand, and the element is shared with others.
    if not any(addition.images_of is not None for _, additions, _ in changes for addition in additions):
        element.rendered = (changes, rendered)
    return rendered


def _edited(document: Document, element: Element, changes: tuple[Change, ...]) -> Iterator[Json]:
    dialect = document.dialect
    survives = any(edit is None or edit.text is not None for edit, _, _ in changes)
    pieces = dialect.split(jsontext.loads(element.raw)) if survives else []
    for position, (edit, additions, point) in enumerate(changes):
        yield from (_added(document, addition) for addition in additions if addition.leads)
        if edit is None or edit.text is not None:
            message = pieces[position][1]
            if edit and edit.text is not None:
                message = dialect.with_text(pieces[position], edit.text, keep_media=not edit.omits)
            yield message if point is None else dialect.with_breakpoint(message, point)
        yield from (_added(document, addition) for addition in additions if not addition.leads)


def _added(document: Document, addition: Addition) -> Json:
    if addition.wire:
        message: Json = json.loads(addition.wire)
        return message
    media = [] if addition.images_of is None else _media(document, addition.images_of)
    return document.dialect.message_for(addition, media)


def _media(document: Document, position: int) -> list[Json]:
    item = document.conversation.items[position]
    element = next(element for element in document.elements.all if item in element.items)
    _, message = document.dialect.split(jsontext.loads(element.raw))[element.items.index(item)]
    return content.media_of(document.dialect.contents(message))


def _joined(dialect: Dialect, messages: Iterable[Json]) -> list[Json]:
    joined: list[Json] = []
    for _, run in groupby(messages, lambda message: message.get("role")):
        pieces = list(run)
        joined += [whole] if len(pieces) > 1 and (whole := dialect.join(pieces)) else pieces
    return joined


def _encode(dialect: Dialect, messages: Iterable[Json]) -> bytes:
    return b",".join(map(jsontext.dumps, _joined(dialect, messages)))


def _system_field(document: Document, element: Element, changes: tuple[Change, ...]) -> bytes:
    messages = jsontext.loads(b"[%b]" % _render(document, element, changes))
    return jsontext.dumps(document.dialect.system_value(messages))


@lru_cache(maxsize=32)
def _tools(dialect: Dialect, text: str, recall: bool, holder: bytes | None) -> bytes:
    tools = json.loads(text or "[]")
    tools = dialect.with_recall(tools) if recall else tools
    return jsontext.dumps(jsontext.loads(holder) | {"tools": tools} if holder else tools)
