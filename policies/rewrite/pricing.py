"""The ski-rental rule: rewrite once the rent paid for removable tokens has reached the price of removing them."""

from collections.abc import Sequence
from dataclasses import dataclass

from trimtab.policies.cache import CacheHit
from trimtab.policies.rewrite.history import History, Removal
from trimtab.policies.rewrite.options import KeepOptions


@dataclass(frozen=True)
class Offer:
    start: int  # everything removable from here on is taken
    saving: int
    rent: float
    price: float


def best_offer(
    history: History, removals: Sequence[Removal], hit: CacheHit, options: KeepOptions, latest_change: int, notes: int
) -> Offer | None:
    """The rewrite whose rent exceeds its price by most, if any does.

    Starting earlier removes more and spoils more of the cache, so old leftovers are taken only now and then.
    `latest_change` is where the prompt changes in any case, and `notes` the tokens that a rewrite adds.
    """
    best: Offer | None = None
    saving, cached_saving, rent = -notes, -notes, 0.0
    for removal in sorted(removals, key=lambda removal: -removal.first):
        saving += removal.saving
        cached_saving += removal.saving if removal.first < hit.end else 0
        rent += hit.rules.read * removal.saving * removal.idle
        # What the provider does not hold yet would have been paid for in full on this very request.
        at_once = hit.rules.write * (saving - cached_saving)
        spoilt = hit.price(history.totals, min(removal.first, latest_change), cached_saving)
        price = max(spoilt + options.recall_risk * saving - at_once, 0)
        offer = Offer(removal.first, saving, rent, price)
        if saving >= options.least_saving and _surplus(offer, options) >= (_surplus(best, options) if best else 0):
            best = offer
    return best


def _surplus(offer: Offer, options: KeepOptions) -> float:
    return offer.rent - options.patience * offer.price
