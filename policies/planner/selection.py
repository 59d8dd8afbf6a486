"""Which old steps the work still draws on, and which could go."""

from collections import Counter
from dataclasses import dataclass, field

from trimtab.policies.conversation import Kind
from trimtab.policies.planner.demand import EARLIER_WORK, HALF_LIFE_STEPS, Files, files_of, is_writing, recency
from trimtab.policies.planner.history import History, Removal
from trimtab.policies.planner.options import KeepOptions
from trimtab.policies.steps import Step
from trimtab.policies.tokens import IMAGE_TOKENS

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
    return interest * max(1 - IMAGE_TOKENS * sum(item.images for item in results) / max(size, 1), 0)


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
