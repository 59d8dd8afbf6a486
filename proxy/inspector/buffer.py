"""What the inspector knows beyond the ledger: recent text, in this process's memory alone and within a bound."""

import sys
import threading
import zlib
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

from cachetools import FIFOCache
from msgspec import msgpack

from trimtab.adapters.store.ledger import Row
from trimtab.policies.conversation import Conversation, Item
from trimtab.policies.steps import calls_of
from trimtab.policies.worksheet import Outcome
from trimtab.proxy.gateway.flight import Flight
from trimtab.proxy.inspector.copies import (
    Change,
    TaskNote,
    folding,
    is_note,
    is_shortening,
    label_of,
    omission,
    recall_label,
    shortening,
    task_notes,
    title_of,
)

MOST_BYTES = 8_000_000
OUTLINE_SHARE = 0.2  # kept apart, so that a flood of large results does not take the titles with it
MOST_TASKS, MOST_FETCHES, MOST_SHORTENED = 100, 50, 1_000
KEY_BYTES = 6  # tell the items of one conversation apart
# Of a history that this process has not seen before, only the end is looked at.
CATCH_UP_ITEMS = 200
ENTRY_BYTES = 600  # what a cache spends on each entry and its key
EVICTED = "evicted"

ChangeKey = tuple[Hashable, ...]  # it begins with the conversation


@dataclass(frozen=True, slots=True)
class Outline:
    title: str = ""
    settled: bool = False  # the title is of a history that went on, and not of one of the agent's side questions
    seen: int = 0
    tasks: tuple[TaskNote, ...] = ()
    since: float = 0.0  # the time of the first request that this process saw
    oldest: ChangeKey = ()  # its first change, which the buffer drops first
    shortened: bytes = b""  # what passes saved by the key of each item, as MessagePack. An omission does not say
    fetches: tuple[tuple[float, tuple[str, ...]], ...] = ()  # what was asked for again, by the time of the request


class TextBuffer:
    """Two caches, each of which drops what was put longest ago once it holds too many bytes.

    The ledger thread observes, and any thread may read. The caches are touched under one lock, and hold frozen values.
    """

    def __init__(self, most_bytes: int = MOST_BYTES) -> None:
        self._outlines: FIFOCache[str, Outline] = FIFOCache(most_bytes * OUTLINE_SHARE, _entry_size)
        self._changes: FIFOCache[ChangeKey, Change] = FIFOCache(most_bytes * (1 - OUTLINE_SHARE), _entry_size)
        self._lock = threading.Lock()

    def outline(self, conversation: str) -> Outline:
        with self._lock:
            return self._outlines.get(conversation) or Outline()

    def has_all_since(self, conversation: str, time: float) -> bool:
        with self._lock:
            outline = self._outlines.get(conversation)
            return bool(outline and outline.since <= time and (not outline.oldest or outline.oldest in self._changes))

    def titled(self, word: str) -> list[str]:
        """The conversations whose title holds this word, in whichever case."""
        with self._lock:
            return [name for name, outline in self._outlines.items() if word.casefold() in outline.title.casefold()]

    def changes(self, conversation: str) -> dict[int, Change]:
        """Newest first, under numbers that every process gives alike. A record replaces what it covers."""
        found: dict[int, Change] = {}
        records: list[Change] = []
        with self._lock:
            held = [(key, change) for key, change in self._changes.items() if key[0] == conversation]
        for key, change in reversed(held):
            if change.omitted and any(one.first <= change.first and change.end <= one.end for one in records):
                continue
            if change.folded:
                records.append(change)
            found[zlib.crc32(repr(key).encode())] = change
        return found

    def observe(self, flight: Flight, row: Row) -> None:
        if not (flight.parsed and (flight.plan or row.arm == "holdout")):
            return
        name, conversation = row.conversation, flight.parsed.document.conversation
        items = conversation.items
        with self._lock:
            outline = self._outlines.get(name) or Outline(since=row.time)
        if not outline.settled:
            outline = replace(outline, title=title_of(items), settled=conversation.reply_end > 0)
        recalled = (recall_label(items, call.name, call.text) for call in flight.recalled)
        if fetched := (*(f"Repeated {label_of(items[at])}" for at in flight.repeated), *recalled):
            outline = replace(outline, fetches=(*outline.fetches, (row.time, fetched))[-MOST_FETCHES:])
        if flight.plan:
            outline = self._copy_changes(name, outline, conversation, flight.plan.outcome)
        self._put(self._outlines, name, outline)

    def _copy_changes(self, name: str, outline: Outline, conversation: Conversation, outcome: Outcome) -> Outline:
        items, oldest = conversation.items, outline.oldest
        shortened: dict[bytes, int] = msgpack.decode(outline.shortened) if outline.shortened else {}
        for key, change in self._new_changes(name, conversation, outcome, outline.seen):
            gone = items[change.first : change.end] if change.omitted else ()
            self._put(self._changes, key, change.less(sum(shortened.get(item.key[:KEY_BYTES], 0) for item in gone)))
            oldest = oldest or key
        for at, edit in outcome.decision.edits.items():
            if edit.passes:
                shortened[items[at].key[:KEY_BYTES]] = items[at].tokens - edit.tokens
        latest = msgpack.encode(dict(list(shortened.items())[-MOST_SHORTENED:]))
        tasks = _tasks(outline.tasks, items, outcome) if outcome.tasks or outcome.rewrite else outline.tasks
        return replace(outline, seen=conversation.length, oldest=oldest, shortened=latest, tasks=tasks)

    def _put(self, cache: FIFOCache[Any, Any], key: Hashable, value: object) -> None:
        # The cache raises ValueError for a value that is larger than all of it.
        with self._lock, suppress(ValueError):
            cache.pop(key, None)  # so that it is listed as the newest
            cache[key] = value

    def _new_changes(
        self, name: str, conversation: Conversation, outcome: Outcome, seen: int
    ) -> Iterator[tuple[ChangeKey, Change]]:
        """Outside a rewrite, only a request's new items can have changed."""
        items, decision = conversation.items, outcome.decision
        # A fork can be shorter than what was seen, and its newest results are new all the same.
        start = max(min(seen, conversation.reply_end), conversation.length - CATCH_UP_ITEMS)
        if outcome.rewrite:
            start = min(start, max(outcome.rewrite.start, 0))
        edits = [decision.edits[at] for at in range(start, conversation.length) if at in decision.edits]
        first = min([start, *(source for edit in edits for source in edit.sources)])
        calls = calls_of(items, range(first, conversation.length)) if edits else {}
        for at in range(start, conversation.length):
            if (edit := decision.edits.get(at)) and (is_shortening(edit) or is_note(edit)):
                key = name, at, edit.cause.value, edit.tokens, items[at].key
                with self._lock:
                    is_new = key not in self._changes
                if is_new:
                    yield key, (omission if is_note(edit) else shortening)(items, at, edit, calls)
        for fold in decision.folds if outcome.rewrite or not seen else ():
            if fold.note >= start:
                yield (name, fold.first), folding(items, decision, fold)


def _tasks(earlier: Sequence[TaskNote], items: Sequence[Item], outcome: Outcome) -> tuple[TaskNote, ...]:
    """The registry lists only what is still in the prompt, so evicted tasks are carried over."""
    current = list(task_notes(items, outcome.tasks[-MOST_TASKS:]))
    evicted = {at for fold in outcome.decision.folds if fold.evicted for at in range(fold.first, fold.end)}
    notes = {}
    for note in (*earlier, *current):
        gone = evicted.issuperset(range(note.first, note.end))
        if gone or not current or note in current:
            notes[note.first, note.part] = replace(note, state=EVICTED) if gone else note
    return tuple(notes[key] for key in sorted(notes)[-MOST_TASKS:])


def _entry_size(value: object) -> int:
    return _size(value) + ENTRY_BYTES


def _size(value: Any) -> int:
    parts = [getattr(value, field.name) for field in fields(value)] if is_dataclass(value) else value
    return sys.getsizeof(value) + (sum(map(_size, parts)) if isinstance(parts, list | tuple) else 0)
