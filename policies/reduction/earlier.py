"""The results that a prompt already shows, and which of them hold a run of lines."""

from array import array
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from trimtab.policies.conversation import lazy
from trimtab.policies.reduction.margins import split_margins

SEED_LINES = 4  # a run is found by the hash of this many lines, its seed, and then followed

# For the forms that one result takes. Many requests look into a result, and its seeds are much smaller than its lines.
SeedsByText = dict[str, Sequence[int]]


@dataclass(eq=False)
class EarlierResult:
    """As it was sent."""

    at: int
    call: str  # as a pointer names it
    text: str
    place: int  # the tokens of history in front of it
    known: SeedsByText = field(default_factory=dict)

    @lazy
    def lines(self) -> tuple[list[int | None], list[str]]:
        return split_margins(self.text.split("\n"))

    @lazy
    def counts(self) -> Counter[str]:
        return Counter(self.lines[1])

    @lazy
    def starts(self) -> dict[int, int]:
        """The last line at which each seed begins."""
        return {seed: at for at, seed in enumerate(seeds_in(self.lines[1]))}


class Earlier:
    """Only results within `reach` tokens are searched."""

    def __init__(self, reach: int) -> None:
        self._reach, self._place = reach, 0
        self._known: SeedsByText = {}
        self._latest: dict[str, EarlierResult] = {}
        self._waiting: list[EarlierResult] = []
        self._searched: list[tuple[EarlierResult, Sequence[int]]] = []

    def add(self, result: EarlierResult) -> None:
        """A pointer names the latest result of a call, so this one hides any other of the same call."""
        self._latest[result.call] = result
        self._waiting.append(result)

    def move_to(self, place: int, known: SeedsByText) -> None:
        """To the new result that is to be looked up."""
        self._place, self._known = place, known

    def holders(self, text: str) -> dict[int, EarlierResult]:
        """For those seeds of a new result that were shown before, the latest result that has each."""
        usable = (result for result in self._waiting if result.text and self._is_usable(result))
        self._searched += [(result, seeds) for result in usable if (seeds := _seeds(result.text, result.known))]
        self._waiting.clear()
        wanted = set(_seeds(text, self._known))
        found: dict[int, EarlierResult] = {}
        for result, seeds in reversed(self._searched):
            if not wanted or self._place - result.place > self._reach:
                break
            if shared := wanted.intersection(seeds):
                wanted -= shared
                found |= dict.fromkeys(shared if self._is_usable(result) else (), result)
        return found

    def _is_usable(self, result: EarlierResult) -> bool:
        return self._latest[result.call] is result and self._place - result.place <= self._reach


def seeds_in(lines: list[str]) -> list[int]:
    return list(map(hash, zip(*(lines[skip:] for skip in range(SEED_LINES)), strict=False)))


def _seeds(text: str, known: SeedsByText) -> Sequence[int]:
    if (seeds := known.get(text)) is None:
        seeds = known[text] = array("q", seeds_in(split_margins(text.split("\n"))[1]))
    return seeds
