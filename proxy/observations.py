"""What the gateway learns about an upstream from its answers, beyond the rules in config/providers.toml."""

import time
from collections import Counter

from trimtab.adapters.dialects.base import Dialect
from trimtab.policies.conversation import digest
from trimtab.policies.provider import Feature
from trimtab.proxy.configuration import Configuration

EMPTY_CACHE_STREAK = 5
REFUSAL_SECONDS = 30 * 86_400  # upstreams gain features, so a refused one is tried again after this long
MOST_TRACKED = 1_000


def endpoint_of(base_url: str, dialect: Dialect, model: str) -> str:
    """The name under which it is remembered."""
    return digest(base_url, dialect.name, model).hex()[:24]


class Observations:
    """Refusals are stored, for all processes. The event loop alone counts cache misses, and any thread reads them."""

    def __init__(self, configuration: Configuration) -> None:
        self._configuration = configuration
        self._streaks: Counter[str] = Counter()

    def refused(self, endpoint: str) -> frozenset[Feature]:
        facts, oldest = self._configuration.facts, time.time() - REFUSAL_SECONDS
        return frozenset(feature for feature in Feature if float(facts.get(_fact(endpoint, feature), 0)) > oldest)

    def note_refusal(self, endpoint: str, feature: Feature) -> None:
        """Blocks."""
        self._configuration.learn(_fact(endpoint, feature), str(time.time()))

    def never_caches(self, endpoint: str) -> bool:
        return self._streaks[endpoint] >= EMPTY_CACHE_STREAK

    def note_cache(self, endpoint: str, expected_hit: bool, cached: int | None) -> None:
        """Only a reported zero counts, since some upstreams cache without saying so."""
        if cached:
            self._streaks.pop(endpoint, None)
        elif cached == 0 and expected_hit and (endpoint in self._streaks or len(self._streaks) < MOST_TRACKED):
            self._streaks[endpoint] += 1


def _fact(endpoint: str, feature: Feature) -> str:
    return f"refused {endpoint} {feature}"
