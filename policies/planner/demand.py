"""How likely the next steps are to want something older. Only the proportions between these weights matter."""

from dataclasses import dataclass, field
from typing import Self

from trimtab.policies.conversation import Item
from trimtab.policies.planner.history import History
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
