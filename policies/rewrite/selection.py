"""Which old steps the work still draws on, and which could go. Only the proportions between the weights matter."""

from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass, field
from typing import Self

from trimtab.policies.conversation import Item, Kind
from trimtab.policies.rewrite.history import History, Removal
from trimtab.policies.rewrite.options import KeepOptions
from trimtab.policies.steps import Step

LOOKBACK_STEPS = 150
HALF_LIFE_STEPS = 10  # demand falls with the inverse of age, and has halved by then
FILE_HALF_LIFE_STEPS = 15
OTHER_WORK = 0.15  # the interest in a step that touches no file in use, where 1 is a file just read
EARLIER_WORK = 0.05  # the share of its demand that remains for anything before a break
WRITING_TOKENS, WRITING_LINES = 100, 5


def recency(age: int) -> float:
    return HALF_LIFE_STEPS / (age + HALF_LIFE_STEPS)


def is_writing(item: Item) -> bool:
    return item.tokens > WRITING_TOKENS and item.lines > WRITING_LINES


@dataclass
class Files:
    """The files that the model has named lately."""

    last_named: dict[str, int] = field(default_factory=dict)  # in steps ago
    written: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, history: History) -> Self:
        files = cls()
        for age, step in enumerate(reversed(history.steps[-LOOKBACK_STEPS:])):
            for item in history.items[step.first : step.results]:
                for name in item.files:
                    files.last_named.setdefault(name, age)
                    if name not in files.written and is_writing(item):
                        files.written.add(name)
        return files

    def interest(self, names: list[str]) -> float:
        """A file under edit counts double, and any file for less the longer it has gone unnamed."""
        shares = (
            (2 if name in self.written else 1) * FILE_HALF_LIFE_STEPS / (self.last_named[name] + FILE_HALF_LIFE_STEPS)
            for name in names
            if name in self.last_named
        )
        return max(shares, default=0) + OTHER_WORK


def files_of(history: History, step: Step) -> list[str]:
    return [name for item in history.items[step.first : step.results] for name in item.files]


OWN_WRITING = 4  # a model quotes what it wrote to a file this much more often than what it read
UNRESOLVED_ERROR = 2.0
SOURCE_OF_TERM = 0.25  # interest for each name that the latest calls took from a step
LATEST_CALLS = 4


def window_steps(history: History, options: KeepOptions) -> int:
    """How many of the newest steps stay whatever they hold."""
    count = len(history.items)
    for age, step in history.live_steps:
        beyond = step.first < history.decision.work_start or history.size(step.first, count) > options.tokens
        if age >= options.steps and beyond:
            return age
    return len(history.steps)


def select(history: History, window: int, options: KeepOptions) -> tuple[set[int], list[Removal]]:
    """The steps outside the window that stay, by their first item, and those that could go."""
    files, later, sources = Files.of(history), _Later(), _sources(history)
    ranked = []
    for age, step in history.live_steps:
        if age >= window and step.uses_tools and step.whole:
            interest = files.interest(files_of(history, step)) + SOURCE_OF_TERM * min(sources[step.first], 4)
            interest *= EARLIER_WORK if step.first < history.decision.work_start else 1
            ranked.append((_demand(history, step, later, interest) * recency(age), age, step))
        later.add(history, step)

    working, removals, room = set(), [], options.working_tokens
    for demand, age, step in sorted(ranked, key=lambda entry: (-entry[0], entry[1])):
        size = history.size(step.first, step.end)
        if demand >= options.least_demand and size <= room:
            room -= size
            working.add(step.first)
        else:
            # Rent is due only since its demand fell below the bar.
            cooled = round((age + HALF_LIFE_STEPS) * (1 - demand / options.least_demand))
            removals.append(Removal(step.first, step.end, size, max(min(age - window + 1, cooled), 1)))
    return working, removals


@dataclass
class _Later:
    """What newer steps hold, so that an older copy can be told."""

    calls: set[str] = field(default_factory=set)
    results: set[str] = field(default_factory=set)
    written: Counter[str] = field(default_factory=Counter)  # the largest write to each file
    successes: int = 0

    def add(self, history: History, step: Step) -> None:
        for item in history.items[step.first : step.end]:
            if item.kind is Kind.RESULT:
                self.results.add(item.text)
                self.successes += not item.failed
                continue
            if item.kind is Kind.CALL:
                self.calls.add(item.text)
            if item.files and is_writing(item):
                self.written[item.files[0]] = max(self.written[item.files[0]], item.tokens)


def _demand(history: History, step: Step, later: _Later, interest: float) -> float:
    """For each token of the step."""
    said, results = history.items[step.first : step.results], history.items[step.results : step.end]
    size, names = history.size(step.first, step.end), files_of(history, step)
    if names and any(map(is_writing, said)):
        return interest * (1 + (OWN_WRITING - 1) * history.size(step.first, step.results) / max(size, 1))
    calls = [item.text for item in said if item.kind is Kind.CALL]
    repeated = (calls and later.calls.issuperset(calls)) or later.results.issuperset(item.text for item in results)
    overwritten = names and all(2 * later.written[name] > size for name in names)
    if repeated or overwritten:
        return 0
    # An error counts as unresolved until its call is repeated or the work has plainly moved on.
    if later.successes < HALF_LIFE_STEPS and any(item.failed for item in results):
        interest += UNRESOLVED_ERROR
    return interest * max(1 - sum(item.image_tokens for item in results) / max(size, 1), 0)


def _sources(history: History) -> Counter[int]:
    """For each step, how many names in the latest calls were last shown by its results."""
    items = history.items
    latest = (item for step in history.steps[-LATEST_CALLS:] for item in items[step.first : step.results])
    wanted = {term for item in latest if item.kind is Kind.CALL for term in item.terms}
    sources: Counter[int] = Counter()
    for _, step in history.live_steps:
        for item in items[step.results : step.end] if wanted else ():
            found = wanted.intersection(item.terms)
            sources[step.first] += len(found)
            wanted -= found
    return sources


BREAK_LOOKBACK_STEPS = 80
EVIDENCE_STEPS, EVIDENCE_TERMS = 3, 2  # the least work after a message from which independence can be told
TOLERATED_TERMS = 1


def latest_break(history: History) -> int:
    """The position of the newest such message, or 0. One that is too old to examine again stays as it was found."""
    items, steps = history.items, history.steps[-BREAK_LOOKBACK_STEPS:]
    judged = steps[: max(len(steps) - EVIDENCE_STEPS, 0)]
    candidates = [step.end for step in judged if items[step.end].kind is Kind.USER]
    borrowed, used = _borrowings(history, steps[0].first, candidates) if candidates else ([], [])
    for position, terms, own in reversed(list(zip(candidates, borrowed, used, strict=True))):
        independent = len(terms) <= TOLERATED_TERMS and own >= EVIDENCE_TERMS
        worked = sum(step.uses_tools for step in steps if step.first > position) >= EVIDENCE_STEPS
        if independent and worked and not _shares_files(history, steps[0].first, position):
            return position
    return history.decision.work_start if steps and history.decision.work_start < steps[0].first else 0


def _shares_files(history: History, start: int, position: int) -> bool:
    before, after = (
        {name for item in part if item.kind is Kind.CALL for name in item.files}
        for part in (history.items[start:position], history.items[position:])
    )
    return not before.isdisjoint(after)


def _borrowings(history: History, start: int, candidates: list[int]) -> tuple[list[set[str]], list[int]]:
    """For each candidate, the names that the model took from before it, and how many it has used after it."""
    borrowed: list[set[str]] = [set() for _ in candidates]
    used = [0] * len(candidates)
    shown: dict[str, int] = {}
    habits: set[str] = set()  # names that the model wrote before anything showed them to it
    for at in range(start, len(history.items)):
        item = history.items[at]
        if item.kind in (Kind.CALL, Kind.ASSISTANT):
            passed = bisect_right(candidates, at)
            habits.update(term for term in item.terms if term not in shown)
            for term in item.terms:
                if term not in habits:
                    for crossed in range(bisect_right(candidates, shown[term]), passed):
                        borrowed[crossed].add(term)
            for index in range(passed):
                used[index] += len(item.terms)
        shown |= dict.fromkeys(item.terms, at)
    return borrowed, used
