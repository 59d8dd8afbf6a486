"""What the inspector knows beyond the ledger: recent text, in this process's memory alone and within a bound."""

import sys
import threading
import zlib
from collections import OrderedDict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, Generic, TypeVar

from trimtab.adapters.store.ledger import Row
from trimtab.policies.conversation import Conversation, Item
from trimtab.policies.decision import Decision
from trimtab.policies.worksheet import Outcome
from trimtab.proxy.gateway.flight import Flight
from trimtab.proxy.inspector import excerpts
from trimtab.proxy.inspector.excerpts import Change, TaskNote

MOST_BYTES = 8_000_000
OUTLINE_SHARE = 0.2  # kept apart, so that a flood of large results does not take the titles with it
MOST_TASKS = 100
# Of a history that this process has not seen before, only the end is looked at.
CATCH_UP_ITEMS = 200
_ENTRY_BYTES = 200  # what a mapping spends on each entry

Value = TypeVar("Value")


@dataclass(frozen=True, slots=True)
class Outline:
    title: str = ""
    seen: int = 0
    tasks: tuple[TaskNote, ...] = ()


class Shelf(Generic[Value]):
    """A mapping that drops what was put longest ago once it holds too many bytes."""

    def __init__(self, most_bytes: float) -> None:
        self._most_bytes, self._bytes = most_bytes, 0
        self._entries: OrderedDict[Hashable, tuple[Value, int]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> Value | None:
        with self._lock:
            return self._entries[key][0] if key in self._entries else None

    def put(self, key: Hashable, value: Value, size: int) -> None:
        with self._lock:
            self._bytes += size - (self._entries.pop(key)[1] if key in self._entries else 0)
            self._entries[key] = value, size
            while self._bytes > self._most_bytes:
                self._bytes -= self._entries.popitem(last=False)[1][1]

    def size(self, key: Hashable) -> int:
        with self._lock:
            return self._entries[key][1]

    def newest_first(self) -> list[tuple[Any, Value]]:
        with self._lock:
            return [(key, value) for key, (value, _) in reversed(self._entries.items())]


class Buffer:
    """One thread observes, and any may read."""

    def __init__(self, most_bytes: int = MOST_BYTES) -> None:
        self._outlines: Shelf[Outline] = Shelf(most_bytes * OUTLINE_SHARE)
        self._changes: Shelf[Change] = Shelf(most_bytes * (1 - OUTLINE_SHARE))

    def outline(self, conversation: str) -> Outline:
        return self._outlines.get(conversation) or Outline()

    def changes(self, conversation: str) -> dict[int, Change]:
        """Newest first, under numbers that every process gives alike. A later note replaces those that it covers."""
        found: dict[int, Change] = {}
        notes: list[Change] = []
        for key, change in self._changes.newest_first():
            if key[0] != conversation:
                continue
            if change.folded:
                if any(note.first <= change.first and change.end <= note.end for note in notes):
                    continue
                notes.append(change)
            found[zlib.crc32(repr(key).encode())] = change
        return found

    def observe(self, flight: Flight, row: Row) -> None:
        if not flight.plan:
            return
        name, conversation, outcome = row.conversation, flight.plan.conversation, flight.plan.outcome
        known = self._outlines.get(name)
        outline = known or Outline(excerpts.title_of(conversation.items))
        for key, change in self._new_changes(name, conversation, outcome, outline.seen):
            self._changes.put(key, change, _size((key, change)) + _ENTRY_BYTES)
        outline = replace(outline, seen=conversation.length)
        if outcome.tasks or outcome.rewrite:
            outline = replace(outline, tasks=_tasks(outline.tasks, conversation.items, outcome))
        elif known:
            self._outlines.put(name, outline, self._outlines.size(name))
            return
        self._outlines.put(name, outline, _size((name, outline)) + _ENTRY_BYTES)

    def _new_changes(
        self, name: str, conversation: Conversation, outcome: Outcome, seen: int
    ) -> Iterator[tuple[Hashable, Change]]:
        """Outside a rewrite, only a request's new items can have changed."""
        items, decision = conversation.items, outcome.decision
        # A fork can be shorter than what was seen, and its newest results are new all the same.
        start = max(min(seen, conversation.reply_end), conversation.length - CATCH_UP_ITEMS)
        if outcome.rewrite:
            start = min(start, max(outcome.rewrite.start, 0))
        for fold in decision.folds if outcome.rewrite or not seen else ():
            if fold.note >= start:
                yield (name, fold.first), excerpts.folding(items, decision, fold)
        for at in range(start, conversation.length):
            if (edit := decision.edits.get(at)) and excerpts.is_shortening(edit):
                key = name, at, edit.tokens, items[at].key
                if self._changes.get(key) is None:
                    yield key, excerpts.shortening(items, at, edit)


def _tasks(earlier: Sequence[TaskNote], items: Sequence[Item], outcome: Outcome) -> tuple[TaskNote, ...]:
    """The registry lists only what is still in the prompt, so evicted tasks are carried over."""
    current = [excerpts.task_note(items, task) for task in outcome.tasks[-MOST_TASKS:]]
    notes = {}
    for note in (*earlier, *current):
        gone = _has_left(note, outcome.decision)
        if gone or not current or note in current:
            notes[note.first, note.phase] = replace(note, state=excerpts.EVICTED) if gone else note
    return tuple(notes[key] for key in sorted(notes)[-MOST_TASKS:])


def _has_left(note: TaskNote, decision: Decision) -> bool:
    return any(
        (fold.evicted or note.phase) and fold.first <= note.first and note.end <= fold.end for fold in decision.folds
    )


def _size(value: Any) -> int:
    parts = [getattr(value, field.name) for field in fields(value)] if is_dataclass(value) else value
    return sys.getsizeof(value) + (sum(map(_size, parts)) if isinstance(parts, list | tuple) else 0)
