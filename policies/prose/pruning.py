"""A model only ranks. What is kept is cut from the original, so no model can respell it."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable
from statistics import fmean
from typing import NamedTuple, Protocol

from trimtab.policies.prose.options import ProseOptions
from trimtab.policies.prose.protection import Span, droppable_words, may_drop_sentence
from trimtab.policies.prose.sentences import is_long_prose, sentences

_MIN_GAIN = 0.05


class ScoredToken(NamedTuple):
    start: int
    end: int
    score: float


class TokenScorer(Protocol):
    def score(self, text: str) -> list[ScoredToken]:
        """The tokens of a text of any length, in order. The higher the score, the more is lost with the token."""


def compress_prose(text: str, scorer: TokenScorer, options: ProseOptions) -> str | None:
    """The shorter text, without a marker, or None where too little would be gained."""
    if not is_long_prose(text, options):
        return None
    drop = drop_words if options.method == "llmlingua2" else drop_sentences
    shorter = drop(text, scorer, options.rate)
    return shorter if len(shorter) <= (1 - _MIN_GAIN) * len(text) else None


def drop_words(text: str, scorer: TokenScorer, rate: float) -> str:
    return _drop(text, scorer, rate, lambda start, end: droppable_words(text, start, end))


def drop_sentences(text: str, scorer: TokenScorer, rate: float) -> str:
    def droppable(start: int, end: int) -> list[Span]:
        is_sentence = text[end - 1] in ".!?"  # and not a heading, or the lead-in of a list
        return [(start, end)] if is_sentence and may_drop_sentence(text[start:end]) else []

    return _drop(text, scorer, rate, droppable)


def _drop(text: str, scorer: TokenScorer, rate: float, droppable: Callable[[int, int], list[Span]]) -> str:
    """The model reads the prose alone, as one text, so that it notices what was said before."""
    prose: list[str] = []
    shifts: dict[Span, int] = {}  # from a place in the text to the same place in the prose
    length = 0
    for start, end in sentences(text):
        shifts |= dict.fromkeys(droppable(start, end), length - start)
        prose.append(text[start:end])
        length += end - start + 1
    if not shifts:
        return text
    tokens = scorer.score(" ".join(prose))
    starts, ends = [token.start for token in tokens], [token.end for token in tokens]

    def worth(span: Span) -> float:
        within = tokens[bisect_right(ends, span[0] + shifts[span]) : bisect_left(starts, span[1] + shifts[span])]
        return fmean(token.score for token in within) if within else float("inf")

    allowance = (1 - rate) * sum(end - start for start, end in shifts)
    dropped = []
    for start, end in sorted(shifts, key=worth):
        if (allowance := allowance - (end - start)) < 0:
            break
        dropped.append((start, end))
    return _without(text, sorted(dropped))


def _without(text: str, spans: list[Span]) -> str:
    kept, at = [], 0
    for start, end in spans:
        kept.append(text[at:start])
        at = end + text.startswith(" ", end)
    return "".join([*kept, text[at:]])
