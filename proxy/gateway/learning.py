"""What the gateway learns about an upstream from its answers."""

import re
import time
from collections import Counter

from trimtab.policies.conversation import digest
from trimtab.policies.inputs import BREAKPOINTS, CACHE_KEY, LATE_SYSTEM, USAGE

EMPTY_CACHE_STREAK = 5
REFUSAL_SECONDS = 30 * 86_400  # upstreams gain features, so a refused one is tried again after this long
MOST_TRACKED = 1_000

_NAMED = {
    CACHE_KEY: re.compile(rb"prompt_cache_key"),
    BREAKPOINTS: re.compile(rb"prompt_cache_breakpoint|cache_control"),
    USAGE: re.compile(rb"stream_options|include_usage"),
    LATE_SYSTEM: re.compile(rb"(?:system|developer)\W+(?:message|role)|role\W+(?:system|developer)", re.IGNORECASE),
}
_BINDING = re.compile(rb"signature|prefix|modified|bound")
_OVERFLOW = re.compile(
    rb"context_length_exceeded|exceed_context_size|prompt is too long|maximum context length"
    rb"|exceeds? (?:the )?(?:available )?context (?:window|size|limit)",
    re.IGNORECASE,
)


def is_overflow(error: bytes) -> bool:
    return _OVERFLOW.search(error) is not None


def blames_thinking(error: bytes) -> bool:
    return b"thinking" in error and _BINDING.search(error) is not None


def blamed_feature(error: bytes, added: set[str]) -> str | None:
    """The one of the gateway's additions that an error names."""
    return next((feature for feature in sorted(added) if _NAMED[feature].search(error)), None)


def subject_of(base_url: str, dialect: str, model: str) -> str:
    return digest(base_url, dialect, model).hex()[:24]


def refusal_fact(subject: str, feature: str) -> str:
    return f"refused {subject} {feature}"


def refused_features(facts: dict[str, str], subject: str) -> frozenset[str]:
    oldest = time.time() - REFUSAL_SECONDS
    return frozenset(feature for feature in _NAMED if float(facts.get(refusal_fact(subject, feature), 0)) > oldest)


class CacheWatch:
    """Notices an upstream that does not cache. Only a reported zero counts, since some cache without saying so."""

    def __init__(self) -> None:
        self._streaks: Counter[str] = Counter()

    def observe(self, subject: str, expected_hit: bool, cached: int | None) -> None:
        if cached:
            self._streaks.pop(subject, None)
        elif cached == 0 and expected_hit and (subject in self._streaks or len(self._streaks) < MOST_TRACKED):
            self._streaks[subject] += 1

    def never_caches(self, subject: str) -> bool:
        return self._streaks[subject] >= EMPTY_CACHE_STREAK
