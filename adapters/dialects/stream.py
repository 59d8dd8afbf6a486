"""Streams: server-sent events with their original bytes, and objects put together from their fragments."""

import re
from dataclasses import dataclass
from typing import Any

from trimtab.adapters.dialects.jsontext import Json, dumps, parse

MAX_EVENT_BYTES = 64 * 2**20

# Two line ends in a row. The possessive keeps a CRLF from counting as two.
_BLANK_LINE = re.compile(rb"(?:\r\n?+|\n){2}")
_PLAIN_BLANK_LINE = re.compile(rb"\n\n")  # found many times faster


class OversizedEventError(Exception):
    pass


@dataclass(slots=True)
class Event:
    raw: bytes

    @property
    def data(self) -> bytes:
        # bytes.splitlines knows only CR and LF, so a Unicode separator inside a string stays there.
        return b"\n".join([line[5:].removeprefix(b" ") for line in self.raw.splitlines() if line.startswith(b"data:")])

    def json(self) -> Json:
        """The event's object; empty for a comment or for anything else that is not one."""
        return object_in(self.data)


class Decoder:
    """The events' bytes, joined, are the stream's bytes."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, chunk: bytes) -> list[Event]:
        buffer = self._buffer
        searched = max(len(buffer) - 3, 0)
        buffer += chunk
        events, start = [], 0
        for blank in (_PLAIN_BLANK_LINE if buffer.find(b"\r", searched) < 0 else _BLANK_LINE).finditer(
            buffer, searched
        ):
            # A CRLF cut in two: its second half comes with the next chunk.
            if blank.end() == len(buffer) and blank[0] == b"\r\n\r":
                break
            events.append(Event(bytes(buffer[start : blank.end()])))
            start = blank.end()
        self._buffer = buffer[start:] if start else buffer
        if len(self._buffer) > MAX_EVENT_BYTES:
            raise OversizedEventError(f"an event is larger than {MAX_EVENT_BYTES} bytes")
        return events

    def flush(self) -> list[Event]:
        """What followed the last blank line, unless it is an event cut short."""
        event, self._buffer = Event(bytes(self._buffer)), bytearray()
        whole = not event.raw.strip() or event.data.strip() == b"[DONE]" or event.json()
        return [event] if event.raw and whole else []


def object_in(data: bytes) -> Json:
    try:
        value = parse(data)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def data_event(value: Any) -> bytes:
    return b"data: %b\n\n" % dumps(value)


def named_event(value: Json) -> bytes:
    return b"event: %b\n%b" % (dumps(value["type"])[1:-1], data_event(value))


_SAID_ONCE = ("role", "id", "type", "index", "format")  # some servers repeat these in every fragment
_SAID_WHOLE = ("signature", "thought_signature")  # never in fragments, so the last one holds


class _Text(list[str]):
    """A string that is still arriving. Joining once keeps a long reply linear."""


def accumulate(whole: Json, delta: Json) -> None:
    for name, value in settled(delta).items():
        known = whole.get(name)
        if name in _SAID_WHOLE:
            whole[name] = value or known or value
        elif isinstance(value, str) and name not in _SAID_ONCE:
            if not isinstance(known, _Text):
                whole[name] = known = _Text([known] if isinstance(known, str) else [])
            known.append(value)
        elif isinstance(value, dict):
            whole[name] = known = known if isinstance(known, dict) else {}
            accumulate(known, value)
        elif isinstance(value, list):
            whole[name] = known = known if type(known) is list else []
            _extend(known, value)
        elif known is None or known == "":
            whole[name] = value


def _extend(known: list[Any], more: list[Any]) -> None:
    """Entries with an index continue the entry that has the same one."""
    for entry in more:
        if not isinstance(entry, dict):
            known.append(entry)
            continue
        earlier = (one for one in reversed(known) if isinstance(one, dict)) if "index" in entry else ()
        same = (one for one in earlier if one.get("index") == entry["index"])
        last = next((one for one in same if entry.get("type") in (None, one.get("type"))), None)
        if last is None:
            known.append(last := {})
        accumulate(last, entry)


def settled(value: Any) -> Any:
    if isinstance(value, _Text):
        return "".join(value)
    if isinstance(value, dict):
        return {name: settled(inner) for name, inner in value.items()}
    return list(map(settled, value)) if isinstance(value, list) else value
