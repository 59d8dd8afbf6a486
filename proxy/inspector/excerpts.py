"""Small copies of what the gateway changed in a request. None of them refers to the request."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from trimtab.policies.authors import request_of
from trimtab.policies.conversation import Item, Kind
from trimtab.policies.decision import Cause, Decision, Edit, Fold
from trimtab.policies.rewrite.tasks import Task
from trimtab.policies.steps import call_of, split_turns

HEAD_CHARACTERS, TAIL_CHARACTERS = 8_000, 4_000
LINE_CHARACTERS = 200
OUTLINE_ITEMS = 60
OPENING_ITEMS = 20
EVICTED = "evicted"

_FOLDING = (Cause.KEEP_LAST, Cause.EVICTION, Cause.THINKING)


@dataclass(frozen=True, slots=True)
class Excerpt:
    head: str
    skipped: int = 0  # characters between the two
    tail: str = ""

    @classmethod
    def of(cls, text: str) -> "Excerpt":
        skipped = len(text) - HEAD_CHARACTERS - TAIL_CHARACTERS
        return cls(text[:HEAD_CHARACTERS], skipped, text[-TAIL_CHARACTERS:]) if skipped > 0 else cls(text)


@dataclass(frozen=True, slots=True)
class Change:
    """A shortened result, or a run of items and the note that stands for it."""

    first: int
    end: int
    label: str
    causes: tuple[str, ...]
    folded: bool
    recallable: bool
    tokens_before: int
    tokens_after: int
    before: Excerpt
    after: Excerpt


@dataclass(frozen=True, slots=True)
class TaskNote:
    first: int
    end: int
    objective: str
    state: str
    detail: str
    phase: bool
    tokens: int


def title_of(items: Sequence[Item]) -> str:
    turns = split_turns(items, range(min(len(items), OPENING_ITEMS)))
    return _line(request_of(items, turns[0]).text) if turns else ""


def is_shortening(edit: Edit) -> bool:
    return edit.text is not None and edit.cause not in _FOLDING


def shortening(items: Sequence[Item], at: int, edit: Edit) -> Change:
    item = items[at]
    call = call_of(items, at) if item.kind is Kind.RESULT else None
    causes = tuple(name for name, _ in edit.passes) or (edit.cause.value,)
    before, after = Excerpt.of(item.text), Excerpt.of(edit.text or "")
    label = _described(call or item)
    return Change(at, at + 1, label, causes, False, edit.omits, item.tokens, edit.tokens, before, after)


def folding(items: Sequence[Item], decision: Decision, fold: Fold) -> Change:
    span = range(fold.first, fold.end)
    outline = [f"{items[at].kind}: {_described(items[at])}" for at in span[:OUTLINE_ITEMS]]
    if rest := len(span[OUTLINE_ITEMS:]):
        outline.append(f"and {rest:,} more")
    left = list(_left(items, decision, span))
    return Change(
        fold.first,
        fold.end,
        f"Items {fold.first + 1:,} to {fold.end:,} of the history",
        (Cause.EVICTION.value if fold.evicted else Cause.KEEP_LAST.value,),
        True,
        True,
        sum(items[at].tokens for at in span),
        sum(tokens for _, tokens in left),
        Excerpt.of("\n".join(outline)),
        Excerpt.of("\n".join(text for text, _ in left if text)),
    )


def task_note(items: Sequence[Item], task: Task) -> TaskNote:
    tokens = sum(item.tokens for item in items[task.first : task.end])
    detail = _line(task.open_question or task.summary or task.evidence)
    return TaskNote(task.first, task.end, _line(task.objective), task.state.value, detail, task.phase, tokens)


def _left(items: Sequence[Item], decision: Decision, span: range) -> Iterator[tuple[str, int]]:
    for at in span:
        edit = decision.edits.get(at)
        yield (items[at].text, items[at].tokens) if edit is None else (edit.text or "", edit.tokens)
        yield from ((addition.text, addition.tokens) for addition in decision.additions.get(at, ()))


def _described(item: Item) -> str:
    return _line(f"{item.name} {item.readable[: 4 * LINE_CHARACTERS]}")


def _line(text: str) -> str:
    line = " ".join(text[: 4 * LINE_CHARACTERS].split())
    return line if len(line) <= LINE_CHARACTERS else f"{line[:LINE_CHARACTERS]}…"
