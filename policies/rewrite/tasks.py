"""Tasks: what each part of a conversation was for, and whether it is over."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from trimtab.policies.authors import request_of
from trimtab.policies.conversation import Item, Kind
from trimtab.policies.rewrite.history import History, Removal
from trimtab.policies.steps import Turn, split_turns
from trimtab.policies.terms import excerpt, is_path

RECORD_TOKENS = 100  # about what one more task adds to the records
RETURN_TERMS = 3  # how many of a task's names show that the user is back on it; one file is enough
BLOCKED_TASKS = 1  # a question counts as waiting until this many further tasks have come and gone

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
class Verdict:
    starts_task: bool
    objective: str
    evidence: str = ""  # that the work was finished
    open_question: str = ""
    summary: str = ""  # a model's, where one was worth its cost


Verdicts = Mapping[int, Verdict]  # the helper model's, by the end of the turn


def answer_of(items: Sequence[Item], turn: Turn) -> Item:
    """The final answer, which is empty if the turn was cut off among its tool calls."""
    for at in reversed(range(turn.reply, turn.end)):
        if items[at].kind in (Kind.ASSISTANT, Kind.CALL, Kind.RESULT):
            return items[at] if items[at].kind is Kind.ASSISTANT else _NO_ANSWER
    return _NO_ANSWER


def judge(items: Sequence[Item], turns: Sequence[Turn], known: Verdicts) -> list[Verdict]:
    """The helper model's verdict on each of these consecutive turns, where it has arrived.

    Otherwise a task starts where the user brings up a new subject, and is finished by an answer that asks nothing.
    """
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
        own = Verdict(starts_task, excerpt(request.text, 200), excerpt(answer.text, 300), _question(answer))
        verdicts.append(known.get(turn.end, own))
        previous = answer
    return verdicts


def _question(answer: Item) -> str:
    ending = answer.text[-300:].rstrip(" \n*_)")
    return _SENTENCE_START.split(ending)[-1].strip() if ending.endswith(("?", "？")) else ""


def _asks(answer: Item) -> bool:
    return bool(_question(answer) or _REQUEST.search(answer.text[-1_000:]))


@dataclass(frozen=True)
class Task:
    turns: tuple[Turn, ...]
    objective: str
    state: State
    evidence: str = ""
    open_question: str = ""
    summary: str = ""
    phase: bool = False  # an earlier part of the task in progress

    @property
    def first(self) -> int:
        return self.turns[0].first

    @property
    def end(self) -> int:
        return self.turns[-1].end


def tasks_in(items: Sequence[Item], span: range, verdicts: Verdicts) -> list[Task]:
    """Turns grouped into tasks, each as its last turn left it."""
    turns = split_turns(items, span)
    tasks: list[Task] = []
    for turn, verdict in zip(turns, judge(items, turns, verdicts), strict=True):
        earlier = None if verdict.starts_task or not tasks else tasks.pop()
        finished = verdict.evidence and not verdict.open_question
        tasks.append(
            Task(
                (*earlier.turns, turn) if earlier else (turn,),
                earlier.objective if earlier else verdict.objective,
                State.COMPLETED if finished else State.BLOCKED,
                verdict.evidence,
                verdict.open_question,
                verdict.summary,
            )
        )
    return tasks


def task_states(
    history: History, verdicts: Verdicts, window_start: int, working: set[int], only_finished: bool
) -> list[Task]:
    """The tasks that are still in the prompt, with their states."""
    items = history.items
    tasks = list(_live_tasks(history, verdicts))
    if not tasks:
        return []
    current = tasks[-1]
    asked = set(request_of(items, current.turns[0]).terms) | set(request_of(items, current.turns[-1]).terms)
    judged = []
    for later, task in zip(range(len(tasks) - 1, 0, -1), tasks, strict=False):
        state = task.state
        left_behind = task.end <= history.decision.work_start
        if state is State.BLOCKED and (later > BLOCKED_TASKS or left_behind):
            state = State.COMPLETED
        if not only_finished:
            state = State.EVICTABLE
        elif _returned_to(items, task, asked):
            state = State.ACTIVE
        elif state is State.COMPLETED and _is_cold(task, window_start, working):
            state = State.EVICTABLE
        judged.append(replace(task, state=state))
    # The task in progress keeps its opening and its latest turn. What lies between can leave as phases do.
    for turn in current.turns[1:-1]:
        part = Task((turn,), current.objective, State.COMPLETED, "later turns followed", phase=True)
        judged.append(replace(part, state=State.EVICTABLE) if _is_cold(part, window_start, working) else part)
    return [*judged, replace(current, state=State.ACTIVE)]


def phases(history: History, task: Task, length: int, removed: set[int]) -> Iterator[Task]:
    """A long run of tool steps in parts. They leave with the steps that keep-last-N removes."""
    steps = [step for step in history.steps if task.first <= step.first < task.end]
    for number, at in enumerate(range(0, len(steps) - length, length), 1):
        part = steps[at : at + length]
        gone = all(history.folded[step.first] or step.first in removed or not step.uses_tools for step in part)
        turn = Turn(part[0].first, part[0].first, part[-1].end)
        state = State.EVICTABLE if gone else State.COMPLETED
        yield Task((turn,), f"phase {number} of: {task.objective}", state, "later steps followed", phase=True)


def evictions(history: History, tasks: Sequence[Task], window: int, step_removals: Sequence[Removal]) -> list[Removal]:
    """What evicting each run of evictable tasks saves beyond the removal of its steps.

    A run joins the evicted turns before it, so that their records are written anew as one and stay bounded.
    """
    joins = {fold.end: fold.first for fold in history.decision.folds if fold.evicted}
    starts = [step.first for step in history.steps]
    runs: list[Removal] = []
    for task in tasks:
        if task.state is not State.EVICTABLE:
            continue
        inner = sum(removal.saving for removal in step_removals if task.first <= removal.first < task.end)
        size = history.size(task.first, task.end) - inner
        # The index moves to another note. Only after a break with the earlier work does it shrink.
        if task.first <= (history.decision.index_at or -1) < task.end and task.end > history.decision.work_start:
            size = max(size - history.decision.index_tokens, 0)
        saving = size - min(RECORD_TOKENS, size // 2)
        idle = max(len(starts) - bisect_left(starts, task.end) - window + 1, 1)
        first = joins.get(task.first, task.first)
        if runs and runs[-1].end == first:
            run = runs.pop()
            total = run.saving + saving
            first, saving, idle = run.first, total, round((run.saving * run.idle + saving * idle) / (total or 1))
        runs.append(Removal(first, task.end, saving, idle, evicts=True))
    return runs


def _live_tasks(history: History, verdicts: Verdicts) -> Iterator[Task]:
    """With only those of their turns that are still in the prompt."""
    evicted = [fold for fold in history.decision.folds if fold.evicted]
    opening = next((at for at, item in enumerate(history.items) if item.kind is Kind.USER), 0)
    start = evicted[0].end if evicted and evicted[0].first <= opening else 0
    for task in tasks_in(history.items, range(start, len(history.items)), verdicts):
        if live := tuple(turn for turn in task.turns if not history.folded[turn.first]):
            yield replace(task, turns=live)


def _is_cold(task: Task, window_start: int, working: set[int]) -> bool:
    return task.end <= window_start and not any(task.first <= first < task.end for first in working)


def _returned_to(items: Sequence[Item], task: Task, asked: set[str]) -> bool:
    # Only the model's own words count: an agent's template makes all requests look alike.
    spoken = (item for item in items[task.first : task.end] if item.kind in (Kind.CALL, Kind.ASSISTANT))
    shared = {term for item in spoken for term in item.terms if term in asked}
    shared.difference_update(request_of(items, task.turns[0]).terms if len(asked) > 4 * RETURN_TERMS else ())
    return len(shared) >= RETURN_TERMS or any(map(is_path, shared))
