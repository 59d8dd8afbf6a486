"""Turns become entries: cleaned, redacted, and cut into parts that fit an embedding model and a small budget."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from trimtab.policies.memory.block import without_blocks
from trimtab.policies.memory.model import TURN_DIGITS, Entry, MemoryTurn
from trimtab.policies.memory.repeats import Saying, marked
from trimtab.policies.redaction import redact

PART_CHARACTERS = 800
CALL_CHARACTERS = 100
NAME_CHARACTERS = 64

_INVALID = re.compile("[\0\ud800-\udfff]")
_BREAKS = ("\n\n", "\n", ". ", "。", ", ", " ")


def valid_text(text: str) -> str:
    """PostgreSQL takes no NUL, and UTF-8 no lone surrogate."""
    return _INVALID.sub("\ufffd", text)


def cleaned(text: str) -> str:
    return redact(without_blocks(valid_text(text))).strip()


def one_line(text: str, limit: int = NAME_CHARACTERS) -> str:
    return " ".join(cleaned(text).split())[:limit]


def entry_digest(*fields: object) -> str:
    return hashlib.blake2b(repr(fields).encode(), digest_size=16).hexdigest()


def sayings_of(turns: Sequence[MemoryTurn], now: float, conversation: str = "") -> Iterator[tuple[int, Saying]]:
    """Each turn that says anything, after its index, with the digests that it has when it is first said."""
    if any(turn.marks is None and turn.role != "tool" for turn in turns):
        turns = marked(turns)
    said: Counter[str] = Counter()
    for at, turn in enumerate(turns):
        text, speaker = cleaned(turn.text), one_line(turn.name)
        if not text:
            continue
        is_tool, is_dated = turn.role == "tool", turn.time is not None
        identity = entry_digest(turn.role, speaker, text, None if turn.time is None else float(turn.time))
        # The same output again adds nothing. Messages of one date are told apart by their order, others by their marks.
        said[identity] = 0 if is_tool else said[identity] * is_dated + 1
        prefix = entry_digest(identity, said[identity])[:TURN_DIGITS]
        call = " ".join(text[:CALL_CHARACTERS].partition("\n")[0].split())
        parts = [
            Entry(
                kind="turn",
                text=piece,
                time=now if turn.time is None else turn.time,
                role=turn.role,
                speaker=speaker,
                category="tool" if is_tool else "message",
                context=call if is_tool and part else "",
                part=part,
                conversation=conversation,
                digest=f"{prefix}{part:08x}",
            )
            for part, piece in enumerate(_parts(text))
        ]
        yield at, Saying(parts, None if is_tool or is_dated else turn.marks)


def wordings_now(stored: Sequence[Entry]) -> dict[int, str]:
    """By id, the wording under which each would be stored today. Turns must come whole.

    It differs for a turn from before conversations were recorded, if that holds a secret that was not yet recognised.
    """
    wordings = {entry.id: entry.wording for entry in stored}
    early = defaultdict(list)
    for entry in sorted(stored, key=lambda entry: entry.part):
        if entry.kind == "turn" and not entry.conversation:
            early[entry.digest[:TURN_DIGITS]].append(entry)
    for parts in early.values():
        if redact(text := "".join(part.text for part in parts)) != text:
            for _, saying in sayings_of([MemoryTurn(parts[0].role, text, parts[0].speaker)], 0):
                wordings |= dict.fromkeys((part.id for part in parts), saying.parts[0].wording)
    return wordings


def _parts(text: str) -> Iterator[str]:
    start = 0
    while len(text) - start > PART_CHARACTERS:
        limit = start + PART_CHARACTERS
        found = ((text.rfind(gap, start + PART_CHARACTERS // 2, limit), gap) for gap in _BREAKS)
        end = next((at + len(gap) for at, gap in found if at >= 0), limit)
        yield text[start:end]
        start = end
    yield text[start:]
