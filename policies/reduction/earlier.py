"""The results that a prompt already shows, indexed so that a run of lines is found in one look-up."""

from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass

from trimtab.policies.conversation import lazy
from trimtab.policies.reduction.margins import split_margins

SEED_LINES = 4  # a run is found by this many lines, and then followed

Seed = tuple[str, ...]


@dataclass(eq=False)
class Shown:
    """An earlier result, as it was sent."""

    at: int
    call: str  # as a pointer names it
    text: str
    place: int  # the tokens of history in front of it

    @lazy
    def lines(self) -> tuple[list[int | None], list[str]]:
        return split_margins(self.text.split("\n"))

    @lazy
    def counts(self) -> Counter[str]:
        return Counter(self.lines[1])


class Earlier:
    """Only results within `reach` tokens are indexed, and only once a new result is worth looking up."""

    def __init__(self, reach: int) -> None:
        self._reach, self._place = reach, 0
        self._latest: dict[str, Shown] = {}
        self._waiting: deque[Shown] = deque()
        self._seeds: dict[Seed, tuple[Shown, int]] = {}

    def add(self, shown: Shown) -> None:
        """A pointer names the latest result of a call, so this one hides any other of the same call."""
        self._latest[shown.call] = shown
        self._waiting.append(shown)

    def move_to(self, place: int) -> None:
        self._place = place

    def find(self, seed: Seed) -> tuple[Shown, int] | None:
        """The latest result that holds these lines, and where."""
        while self._waiting:
            if self._is_usable(shown := self._waiting.popleft()):
                self._seeds.update((each, (shown, at)) for at, each in enumerate(_seeds(shown.lines[1])))
        found = self._seeds.get(seed)
        return found if found and self._is_usable(found[0]) else None

    def _is_usable(self, shown: Shown) -> bool:
        return self._latest[shown.call] is shown and self._place - shown.place <= self._reach


def _seeds(lines: list[str]) -> Iterator[Seed]:
    return zip(*(lines[skip:] for skip in range(SEED_LINES)), strict=False)
