"""Which old results and arguments the work still draws on, and which could go."""

from collections import Counter
from dataclasses import dataclass
from itertools import zip_longest

from trimtab.policies.commands import file_name
from trimtab.policies.conversation import Item, Kind
from trimtab.policies.reduction import is_file_read
from trimtab.policies.reduction.purpose import ToolOutput
from trimtab.policies.rewrite.history import History, Removal
from trimtab.policies.rewrite.options import KeepOptions

NOTE_TOKENS = 35  # about what stands for a result
SHORT_CALL_TOKENS = 120  # and about what is left of a long call
SMALLEST_TOKENS = 120  # a shorter result says more than its note would, for little more
SERIES = 3  # so many later images make one a screenshot in a series, and not something that a person showed

# How likely the next steps are to want an item. Only the proportions between these weights matter.
HALF_LIFE_STEPS = 15  # interest falls with the inverse of age, and has halved by then
UNDER_EDIT = 2.0  # a file that the model has changed, where one that it has only read is 1
OTHER_OUTPUT = 0.3
UNRESOLVED_ERROR = 1.0
SOURCE_OF_NAME = 0.25  # for each name that the latest calls took from a result
LATEST_CALLS = 6
TYPICAL_TOKENS = 1_000
LEAST_DEMAND = 0.4  # a read of 4,000 tokens stays for some 30 steps if the file is under edit, and 10 if not


@dataclass(frozen=True)
class Selection:
    removals: list[Removal]
    working: set[int]  # old items that stay for now
    window_start: int  # from here on, all stays


def select(history: History, options: KeepOptions, kept: set[int], factor: float = 1.0) -> Selection:
    """`kept` stays in any case. `factor` widens the window and the room for older items."""
    start = _window_start(history, options.steps, factor * options.tokens)
    in_window, working, removals, room = history.age(start), set(), [], factor * options.working_tokens
    for demand, at in sorted(_demands(history, start, kept), reverse=True):
        size = history.own_size(at)
        if demand >= LEAST_DEMAND and size <= room:
            room -= size
            working.add(at)
        else:
            left = SHORT_CALL_TOKENS if history.items[at].kind is Kind.CALL else NOTE_TOKENS
            removals.append(Removal(at, at + 1, size - left, max(history.age(at) - in_window, 1)))
    return Selection(removals, working, start)


def _window_start(history: History, steps: int, tokens: float) -> int:
    if len(history.steps) <= steps:
        return 0
    newest, shown = history.steps[-steps].first, 0
    for at in reversed(range(len(history.items))):
        if at < newest and shown >= tokens:
            return at + 1
        shown += history.own_size(at) if history.items[at].kind is not Kind.REASONING else 0
    return 0


def _demands(history: History, end: int, kept: set[int]) -> list[tuple[float, int]]:
    """For each token of the items before `end` that could go. A long item is wanted more, but not in proportion."""
    items, found = history.items, [(0.0, at) for at in _screenshots(history) if at < end]
    sources, later = _sources(history), _Later()
    for action in reversed(history.actions):
        call, result = items[action.call], items[action.result]
        later.name(call, action.age)
        if action.result < end and action.step.whole:
            of_files = later.interest(call)
            of_result = (of_files if is_file_read(ToolOutput("", call.name, call.text)) else 0) + _fading(
                action.age
            ) * (OTHER_OUTPUT + UNRESOLVED_ERROR * (result.failed and call.text not in later.calls))
            of_result += SOURCE_OF_NAME * min(sources[action.result], 4)
            wanted = {action.result: 0 if later.replaces(call, result) else of_result}
            if call.kind is Kind.CALL and call.tokens > 2 * SHORT_CALL_TOKENS:
                own = of_files if call.changed_files else OTHER_OUTPUT
                wanted[action.call] = own * _fading(action.age) + SOURCE_OF_NAME * min(sources[action.call], 4)
            for at, interest in wanted.items():
                if at not in kept and not history.has_left(at) and (size := history.own_size(at)) > SMALLEST_TOKENS:
                    found.append((interest * (TYPICAL_TOKENS / size) ** 0.5 * (not items[at].images), at))
        later.add(call, result)
    return found


def _fading(age: int) -> float:
    return HALF_LIFE_STEPS / (age + HALF_LIFE_STEPS)


class _Later:
    """What newer steps hold, as the history is read backwards."""

    def __init__(self) -> None:
        self.calls: set[str] = set()
        self._results: set[str] = set()
        self._named: dict[str, int] = {}  # in steps ago
        self._changed: set[str] = set()
        self._written: Counter[str] = Counter()  # the largest write to each file

    def name(self, call: Item, age: int) -> None:
        for name in map(file_name, call.files):
            self._named.setdefault(name, age)
        self._changed.update(map(file_name, call.changed_files))

    def add(self, call: Item, result: Item) -> None:
        self.calls.add(call.text)
        self._results.add(result.text)
        if len(call.changed_files) == 1:
            name = file_name(call.changed_files[0])
            self._written[name] = max(self._written[name], call.tokens)

    def interest(self, call: Item) -> float:
        names = map(file_name, call.files)
        return max(
            (_fading(self._named[name]) * (UNDER_EDIT if name in self._changed else 1) for name in names), default=0
        )

    def replaces(self, call: Item, result: Item) -> bool:
        overwritten = call.files and all(self._written[file_name(path)] > result.tokens for path in call.files)
        return result.text in self._results or bool(overwritten) or (call.text in self.calls and bool(call.files))


def _sources(history: History) -> Counter[int]:
    """For each item, how many names in the latest calls it was the last to show."""
    items, latest = history.items, history.steps[-LATEST_CALLS:]
    calls = (item for step in latest for item in items[step.first : step.results] if item.kind is Kind.CALL)
    wanted = {term for item in calls for term in item.terms}
    sources: Counter[int] = Counter()
    for action in reversed(history.actions):
        if wanted and not history.has_left(action.result):
            found = wanted.intersection(items[action.result].terms)
            sources[action.result] += len(found)
            wanted -= found
    return sources


def _screenshots(history: History) -> list[int]:
    """Images that an agent sends in user messages: behind a tool's result, or one after another with no words."""
    items, found = history.items, []
    for step, following in zip_longest(history.steps, history.steps[1:]):
        between = range(step.end, following.first if following else len(items))
        images = [at for at in between if items[at].kind is Kind.USER and items[at].images and not items[at].text]
        if step.uses_tools or not any(items[at].text for at in between):
            found += images
    return [at for at in found[:-SERIES] if not history.has_left(at)]
