"""Turns, what an estimator says of them, and the estimator that needs no model."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol

from trimtab.policies.conversation import BY_MODEL, Item, Kind
from trimtab.policies.terms import excerpt
from trimtab.policies.wrappers import is_host_instruction

NEW_SUBJECT_WORDS = 6
TAKEN_UP_WORDS = 3

_NO_ANSWER = Item(Kind.ASSISTANT)
_REQUEST = re.compile(r"Please (?!let|note|feel)")
_SENTENCE_START = re.compile(r"[.!?] |[。\n]")


class State(StrEnum):
    ACTIVE = "active"
    BLOCKED = "blocked"
    COMPLETED = "completed"
    EVICTABLE = "evictable"


@dataclass(frozen=True)
class Turn:
    """The user's messages from `first` to `reply`, and all that follows until the user speaks again."""

    first: int
    reply: int
    end: int


@dataclass(frozen=True)
class Verdict:
    starts_task: bool
    objective: str
    evidence: str = ""  # that the work was finished
    open_question: str = ""
    summary: str = ""  # a model's, where one was worth its cost


class Estimator(Protocol):
    def judge(self, items: Sequence[Item], turns: Sequence[Turn]) -> list[Verdict]:
        """One verdict for each of these consecutive turns, without waiting for anything."""


def split_turns(items: Sequence[Item], span: range) -> list[Turn]:
    bounds: list[list[int]] = []
    for at in span:
        kind = items[at].kind
        answered = not bounds or len(bounds[-1]) == 2
        if kind is Kind.USER and answered:
            bounds.append([at])
        elif kind in BY_MODEL and not answered:
            bounds[-1].append(at)
    ends = [*(bound[0] for bound in bounds[1:]), span.stop]
    return [Turn(bound[0], [*bound, end][1], end) for bound, end in zip(bounds, ends, strict=False)]


def request_of(items: Sequence[Item], turn: Turn) -> Item:
    """The message that says what the user wants: agents put their own context before it."""
    said = [item for item in items[turn.first : turn.reply] if item.kind is Kind.USER and item.text]
    own = [item for item in said if not is_host_instruction(item.text) and not item.text.startswith("<system-")]
    return (own or said or [items[turn.first]])[-1]


def answer_of(items: Sequence[Item], turn: Turn) -> Item:
    """The final answer, which is empty if the turn was cut off among its tool calls."""
    for at in reversed(range(turn.reply, turn.end)):
        if items[at].kind in (Kind.ASSISTANT, Kind.CALL, Kind.RESULT):
            return items[at] if items[at].kind is Kind.ASSISTANT else _NO_ANSWER
    return _NO_ANSWER


class StructuralEstimator:
    """A task starts where the user brings up a new subject, and is finished by a final answer that asks nothing."""

    def judge(self, items: Sequence[Item], turns: Sequence[Turn]) -> list[Verdict]:
        verdicts: list[Verdict] = []
        subject: set[str] = set()
        previous = _NO_ANSWER
        for turn in turns:
            request, answer = request_of(items, turn), answer_of(items, turn)
            # What the model asked for may be full of new words, and is still the same task.
            supplies = _asks(previous) and len(request.words & previous.words) >= TAKEN_UP_WORDS
            starts_task = not verdicts or (len(request.words - subject) >= NEW_SUBJECT_WORDS and not supplies)
            if starts_task:
                subject = set()
            subject.update(request.words, answer.words)
            verdicts.append(
                Verdict(starts_task, excerpt(request.text, 200), excerpt(answer.text, 300), _question(answer))
            )
            previous = answer
        return verdicts


def _question(answer: Item) -> str:
    ending = answer.text[-300:].rstrip(" \n*_)")
    return _SENTENCE_START.split(ending)[-1].strip() if ending.endswith(("?", "？")) else ""


def _asks(answer: Item) -> bool:
    return bool(_question(answer) or _REQUEST.search(answer.text[-1_000:]))
