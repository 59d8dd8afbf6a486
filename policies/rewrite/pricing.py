"""The ski-rental rule: rewrite once the rent paid for removable tokens has reached the price of removing them."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass

from trimtab.policies.provider import Rules
from trimtab.policies.rewrite.history import History, Removal
from trimtab.policies.rewrite.options import KeepOptions

HEAD = -1  # a position before the first item, in the tools


@dataclass(frozen=True)
class Cache:
    """What the provider holds of this prompt."""

    rules: Rules
    head: int  # tokens of tools and system prompt
    end: int  # items
    boundaries: Sequence[int] = ()  # item positions at which a read can end, where it matches by breakpoints

    def kept_until(self, change: int) -> int:
        """How far the cache is still read when the prompt first differs at `change`."""
        if self.rules.matching == "prefix" or change >= self.end:
            return change
        known = sorted([HEAD, 0, *self.boundaries])
        return known[bisect_right(known, change) - 1]

    def price(self, history: History, change: int, removed: int) -> float:
        """The extra cost of this request, if `removed` cached tokens go and the prompt first differs at `change`."""
        kept = self.kept_until(change)
        lost = history.size(min(max(kept, 0), self.end), self.end) + (self.head if kept == HEAD else 0)
        return (self.rules.write - self.rules.read) * max(lost - removed, 0)


@dataclass(frozen=True)
class Offer:
    start: int  # everything removable from here on is taken
    saving: int
    rent: float
    price: float


def best_offer(
    history: History, removals: Sequence[Removal], cache: Cache, options: KeepOptions, latest_change: int, notes: int
) -> Offer | None:
    """The rewrite whose rent exceeds its price by most, if any does.

    Starting earlier removes more and spoils more of the cache, so old leftovers are taken only now and then.
    `latest_change` is where the prompt changes in any case, and `notes` the tokens that a rewrite adds.
    """
    best: Offer | None = None
    saving, cached_saving, rent = -notes, -notes, 0.0
    for removal in sorted(removals, key=lambda removal: -removal.first):
        saving += removal.saving
        cached_saving += removal.saving if removal.first < cache.end else 0
        rent += cache.rules.read * removal.saving * removal.idle
        # What the provider does not hold yet would have been paid for in full on this very request.
        at_once = cache.rules.write * (saving - cached_saving)
        spoilt = cache.price(history, min(removal.first, latest_change), cached_saving)
        price = max(spoilt + options.recall_risk * saving - at_once, 0)
        offer = Offer(removal.first, saving, rent, price)
        if saving >= options.least_saving and _surplus(offer, options) >= (_surplus(best, options) if best else 0):
            best = offer
    return best


def _surplus(offer: Offer, options: KeepOptions) -> float:
    return offer.rent - options.patience * offer.price
