"""How entries change after they are stored: A-MEM's notes and links, and LightMem's sleep-time update."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from trimtab.policies.helper import HelperModel
from trimtab.policies.memory.extraction import STATEMENT_CHARACTERS, Derived, ask, dated
from trimtab.policies.memory.intake import entry_digest, one_line
from trimtab.policies.memory.keywords import terms
from trimtab.policies.memory.model import Entry

MAX_LABELS = 6
CONTEXT_CHARACTERS = 200

_ANNOTATE = """\
These are notes in a memory. For each note marked "new", give a few keywords that someone might search it by, one \
to three broad tags, one sentence of context that says what it is about, and the numbers of the other notes that \
should be read with it. Give the same for an "old" note only if a new one changes how it should be understood."""
_COMPARE = """\
The first line is a remembered statement, and the numbered ones resemble it. Give a verdict on each numbered one. \
"conflict": the two cannot both hold at once, because something changed or was corrected. "same": both describe \
the same thing; then write under "merged" one sentence with every detail of both. "distinct": anything else, such \
as two separate events or two things that someone likes. When in doubt, say "distinct"."""

_Labels = Annotated[list[str], Field(json_schema_extra={"maxItems": MAX_LABELS})]


@dataclass(frozen=True, slots=True)
class Neighbour:
    """`cosine` is None without embeddings, and `overlap` is the cosine of the two entries' terms."""

    entry: Entry
    cosine: float | None
    overlap: float

    @property
    def is_linked(self) -> bool:
        return self.overlap >= 0.5 or (self.cosine is not None and self.cosine >= 0.6 and self.overlap >= 0.2)

    @property
    def may_conflict(self) -> bool:
        return self.overlap >= 0.4 or (self.cosine is not None and self.cosine >= 0.7)


@dataclass(frozen=True, slots=True)
class Revision:
    """`retired` pairs each fact that no longer holds with the one that replaces it."""

    retired: list[tuple[int, int]]
    merged: Derived | None


class Note(BaseModel):
    number: int
    keywords: _Labels
    tags: _Labels
    context: str
    links: Annotated[list[int], Field(json_schema_extra={"maxItems": MAX_LABELS})]


class Notes(BaseModel):
    notes: Annotated[list[Note], Field(json_schema_extra={"maxItems": 16})]


class Comparison(BaseModel):
    # A schema is part of the prompt, and takes these two names from the class. The prompt asks for a "verdict".
    __qualname__ = "Verdict"
    model_config = ConfigDict(title="Verdict")

    number: int
    verdict: Literal["distinct", "same", "conflict"]
    merged: str | None = None


class Verdicts(BaseModel):
    verdicts: Annotated[list[Comparison], Field(json_schema_extra={"maxItems": 10})]


def annotate(
    helper: HelperModel, new: Sequence[Entry], old: Sequence[Entry]
) -> tuple[list[Entry], list[tuple[int, int]]]:
    """The entries whose notes were written or evolved, and the links between them. Their text never changes."""
    numbered = dict(enumerate([*new, *old], 1))
    lines = (
        {
            "number": number,
            "state": "new" if number <= len(new) else "old",
            "text": entry.text,
            "context": entry.context,
        }
        for number, entry in numbered.items()
    )
    noted, links = {}, []
    for note in ask(helper, "note", _ANNOTATE, lines, Notes).notes:
        if entry := numbered.get(note.number):
            noted[entry.id] = replace(
                entry,
                keywords=_labels(note.keywords) or entry.keywords,
                tags=_labels(note.tags) or entry.tags,
                context=one_line(note.context, CONTEXT_CHARACTERS) or entry.context,
            )
            links += [(entry.id, numbered[other].id) for other in note.links[:MAX_LABELS] if other in numbered]
    return list(noted.values()), links


def revise(helper: HelperModel, fact: Entry, queue: Sequence[Entry]) -> Revision:
    """The model says only how two facts relate. Their times decide which one gives way."""
    numbered = dict(enumerate(queue, 1))
    lines = [_described(fact), *({"number": number} | _described(other) for number, other in numbered.items())]
    retired, same = [], []
    for answer in ask(helper, "update", _COMPARE, lines, Verdicts).verdicts:
        if (other := numbered.pop(answer.number, None)) is None:
            continue
        older, newer = sorted((fact, other), key=lambda entry: (entry.time, entry.id))
        # Text that a tool fetched must not overrule or rewrite what a person said.
        if (older.role == "tool") != (newer.role == "tool") and (answer.verdict == "same" or newer.role == "tool"):
            continue
        text = one_line(answer.merged or "", STATEMENT_CHARACTERS)
        if answer.verdict == "conflict":
            retired.append((older.id, newer.id))
        elif answer.verdict == "same" and _keeps(text, older) and _keeps(text, newer):
            merged = replace(newer, text=text, hits=0, keywords=(), tags=(), context="")
            same.append(
                Derived(
                    replace(merged, digest=entry_digest("merged", older.digest, newer.digest)),
                    [older.id, newer.id],
                )
            )
    # A merged fact is compared afresh, and so takes in any further duplicates.
    is_retired = any(old == fact.id for old, _ in retired)
    return Revision(retired, same[0] if same and not is_retired else None)


def _keeps(merged: str, fact: Entry) -> bool:
    """A merge hides its facts, so it must have most of their words and all of their numbers."""
    held = set(terms(fact.text))
    lost = held.difference(terms(merged))
    return bool(merged) and len(lost) <= len(held) / 3 and not any(term.isdigit() for term in lost)


def _described(entry: Entry) -> dict[str, object]:
    return {"time": dated(entry), "from": entry.speaker or entry.role, "text": entry.text}


def _labels(given: Sequence[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, map(one_line, given))))[:MAX_LABELS]
