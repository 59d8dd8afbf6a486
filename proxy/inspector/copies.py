"""Copies of what the gateway changed, which refer to no request.

A text is kept whole and compressed, and masked when it is shown. A label is masked first, and then cut.
"""

import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from trimtab.policies.authors import request_of
from trimtab.policies.conversation import Item, Kind
from trimtab.policies.decision import Cause, Decision, Edit, Fold
from trimtab.policies.markers import RECALL_TOOL, resolve
from trimtab.policies.recall.tool import parsed_arguments
from trimtab.policies.redaction import redact
from trimtab.policies.redaction.colours import CODE
from trimtab.policies.redaction.masking import Mask, secrets_of
from trimtab.policies.rewrite.tasks import Task
from trimtab.policies.steps import call_of, split_turns
from trimtab.policies.terms import excerpt

MOST_CHARACTERS, MOST_PACKED_BYTES = 2_000_000, 1_000_000  # of a change's two texts
LINE_CHARACTERS = 200
OPENING_ITEMS = 20

_SHORTENING = (Cause.REDUCTION, Cause.PROSE, Cause.OVERFLOW)


@dataclass(frozen=True, slots=True)
class Texts:
    packed: bytes
    split: int  # the length of the first
    secrets: tuple[str, ...]  # of the other texts that these quote

    @classmethod
    def of(cls, before: str, after: str, quoted: Iterable[str] = ()) -> "Texts | None":
        """None for texts that would push too much else out of the buffer."""
        if len(before) + len(after) > MOST_CHARACTERS:
            return None
        packed = zlib.compress((before + after).encode(errors="surrogatepass"), 1)
        return cls(packed, len(before), tuple(secrets_of(quoted))) if len(packed) <= MOST_PACKED_BYTES else None

    def masked(self) -> tuple[str, str]:
        both = zlib.decompress(self.packed).decode(errors="surrogatepass")
        before, after = both[: self.split], both[self.split :]
        mask = Mask([before, after], self.secrets)  # a pass may bring a secret and its label together
        return mask(before), mask(after)


@dataclass(frozen=True, slots=True)
class Change:
    """A shortened result, an item and its note, or a run of items and their record."""

    first: int
    end: int
    label: str
    causes: tuple[str, ...]
    omitted: bool  # a note or a record stands for it
    folded: bool  # it is a run of items
    recallable: bool
    tokens_before: int
    tokens_after: int
    texts: Texts | None
    saved_earlier: int = 0  # by passes, before it was omitted. `tokens_before` is what they left

    def less(self, saved: int) -> "Change":
        return replace(self, tokens_before=self.tokens_before - saved, saved_earlier=saved)


@dataclass(frozen=True, slots=True)
class TaskNote:
    first: int
    end: int
    objective: str
    state: str
    detail: str
    part: bool  # an earlier turn of the task in progress
    tokens: int


def title_of(items: Sequence[Item]) -> str:
    turns = split_turns(items, range(min(len(items), OPENING_ITEMS)))
    return _line(request_of(items, turns[0]).text) if turns else ""


def is_shortening(edit: Edit) -> bool:
    return edit.text is not None and edit.cause in _SHORTENING


def is_note(edit: Edit) -> bool:
    return edit.text is not None and edit.cause is Cause.KEEP_LAST and edit.omits


def shortening(items: Sequence[Item], at: int, edit: Edit, calls: Mapping[int, Item]) -> Change:
    item = items[at]
    causes = tuple(name for name, _ in edit.passes) or (edit.cause.value,)
    # A pointer quotes the start of the call whose result it points into.
    quoted = filter(None, map(calls.get, edit.sources))
    texts = Texts.of(item.text, edit.text or "", (form for call in quoted for form in (call.text, call.readable)))
    label = label_of(calls.get(at, item))
    return Change(at, at + 1, label, causes, False, False, edit.omits, item.tokens, edit.tokens, texts)


def omission(items: Sequence[Item], at: int, edit: Edit, calls: Mapping[int, Item]) -> Change:
    """A result or a screenshot and its note, or a call and its short form."""
    change, item = shortening(items, at, edit, calls), items[at]
    part = "Arguments" if item.kind is Kind.CALL else "Result" if item.text or item.call_id else "Image"
    return replace(change, label=f"{part} of {change.label}" if change.label else part, omitted=True)


def folding(items: Sequence[Item], decision: Decision, fold: Fold) -> Change:
    """The record of a run of steps stands in the result in front of it."""
    span = range(min(fold.note, fold.first), fold.end)
    transcript = "\n".join(f"--- {item.kind} {item.name}\n{item.text}" for item in items[span.start : span.stop])
    left = list(_left(items, decision, span))
    return Change(
        span.start,
        span.stop,
        f"Items {span.start + 1:,} to {fold.end:,} of the history",
        (Cause.EVICTION.value if fold.evicted else Cause.KEEP_LAST.value,),
        True,
        True,
        True,
        sum(items[at].tokens for at in span),
        sum(tokens for _, tokens in left),
        Texts.of(transcript, "\n".join(text for text, _ in left if text)),
    )


def task_notes(items: Sequence[Item], tasks: Sequence[Task]) -> Iterator[TaskNote]:
    """A task's words were cut from what was said, so that is where their secrets are looked for."""
    mask = Mask(item.text for item in items if tasks and item.kind in (Kind.USER, Kind.ASSISTANT))
    for task in tasks:
        tokens = sum(item.tokens for item in items[task.first : task.end])
        words = task.objective, task.open_question or task.summary or task.evidence
        objective, detail = (excerpt(mask(text), LINE_CHARACTERS) for text in words)
        yield TaskNote(task.first, task.end, objective, task.state.value, detail, task.phase, tokens)


def label_of(item: Item) -> str:
    """A result goes by the label of its call."""
    # A call's values are shown without the names that may mark them as secrets.
    shown = Mask([item.text])(item.readable) if item.kind is Kind.CALL else redact(CODE.sub("", item.text))
    return excerpt(f"{item.name} {shown}", LINE_CHARACTERS)


def recall_label(items: Sequence[Item], name: str, arguments: str) -> str:
    """Of a call that the gateway answered."""
    if name != RECALL_TOOL:
        return _line(f"Stopped a call of {name}, which had copied a marker")
    if not (asked := parsed_arguments(arguments)):
        return "A recall that could not be read"
    if not asked.ref:
        return _line(f"Searched for {asked.query}")
    if not (span := resolve(items, asked.ref)):
        return "A recall of something unknown"
    lines = f"lines {asked.start:,} to {asked.end:,} of " if asked.end else ""
    first = call_of(items, span.start) or items[span.start]
    what = label_of(first) if len(span) == 1 else f"items {span.start + 1:,} to {span.stop:,}"
    return f"Recalled {lines}{what}"


def _left(items: Sequence[Item], decision: Decision, span: range) -> Iterator[tuple[str, int]]:
    for at in span:
        edit = decision.edits.get(at)
        yield (items[at].text, items[at].tokens) if edit is None else (edit.text or "", edit.tokens)
        yield from ((addition.text, addition.tokens) for addition in decision.additions.get(at, ()))


def _line(text: str) -> str:
    return excerpt(redact(CODE.sub("", text)), LINE_CHARACTERS)
