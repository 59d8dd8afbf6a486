"""Text as search terms: stemmed words, identifiers and their pieces, and pairs of characters in unspaced scripts."""

import math
import re
import unicodedata
from collections.abc import Set
from functools import lru_cache

from Stemmer import Stemmer  # type: ignore[import-not-found]

MAX_TERM = 48
TYPICAL_LENGTH = 30

_UNSPACED = r"\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_WORD = re.compile(rf"[{_UNSPACED}]+|(?:[^\W{_UNSPACED}]|[\u0900-\u0963\u0966-\u0dff])+(?:['’]t\b)?")
_IS_UNSPACED = re.compile(f"[{_UNSPACED}]")
_PIECE = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_ACCENT = re.compile(r"[\u0300-\u036f]")

_FUNCTION_WORDS = """
    a about after again all also am an and any are as at be because been before being both but by can could d did do
    does doing during each for from had has have having he her here hers herself him himself his how i if in into is it
    its itself just ll m me might more most much my myself no nor not of off on once only or other our ours out over re
    s shall she should so some such than that the their theirs them themselves then there these they this those through
    to too up us ve very was we were what when where which while who whom whose why will with would you your yours
"""
# A stemmer strips suffixes, so it cannot tell that a question's "buy" is an answer's "bought".
_IRREGULAR_FORMS = """
    became:become began:begin begun:begin bought:buy broke:break broken:break brought:bring built:build came:come
    caught:catch children:child chose:choose chosen:choose drank:drink drawn:draw drew:draw driven:drive drove:drive
    ate:eat eaten:eat fed:feed feet:foot fell:fall felt:feel flew:fly flown:fly forgot:forget forgotten:forget
    fought:fight found:find gave:give given:give gone:go got:get gotten:get grew:grow grown:grow heard:hear held:hold
    hid:hide hidden:hide kept:keep knew:know known:know led:lead lost:lose made:make meant:mean men:man met:meet
    paid:pay ran:run ridden:ride rode:ride said:say sang:sing sat:sit saw:see seen:see sent:send shot:shoot
    shown:show slept:sleep sold:sell spent:spend spoke:speak spoken:speak stole:steal stolen:steal stood:stand
    sung:sing swam:swim taken:take taught:teach thought:think threw:throw thrown:throw told:tell took:take
    understood:understand went:go woke:wake women:woman won:win wore:wear worn:wear written:write wrote:write
"""
_STOP = frozenset(_FUNCTION_WORDS.split())
_BASE = {form: base for form, _, base in (pair.partition(":") for pair in _IRREGULAR_FORMS.split())}


def terms(text: str) -> list[str]:
    return [term for word in _WORD.findall(unicodedata.normalize("NFKC", text)) for term in _analyse(word)]


def _analyse(word: str) -> tuple[str, ...]:
    if word.isascii() or not _IS_UNSPACED.match(word):
        return _spaced(word[: MAX_TERM + 1])
    return tuple(word[start : start + 2] for start in range(max(1, len(word) - 1)))


@lru_cache(maxsize=20_000)
def _spaced(word: str) -> tuple[str, ...]:
    if len(word) > MAX_TERM:
        return (word[:MAX_TERM].lower(),)
    if word[-2:] in ("'t", "’t"):
        return ()
    word = _ACCENT.sub("", unicodedata.normalize("NFD", word))
    pieces = _PIECE.findall(word) if word.isascii() else []
    forms = [word, *(piece for piece in pieces if len(piece) > 2 and piece != word)]
    # A stemmer must not be shared between threads, and without its cache it costs nothing to make.
    stem = Stemmer("english", 0).stemWord
    return tuple(stem(_BASE.get(form, form)) for form in map(str.casefold, forms) if form not in _STOP)


def weight(count: int, length: int) -> float:
    """BM25's term weight. Lengths are compared with a constant, so a weight can be stored and never goes stale."""
    return count * 2.2 / (count + 1.2 * (0.7 + 0.3 * length / TYPICAL_LENGTH))


def rarity(holders: int, entries: int) -> float:
    """BM25's inverse document frequency. In a store of a few entries, no term counts as common."""
    entries = max(entries, holders, 50)
    return math.log(1 + (entries - holders + 0.5) / (holders + 0.5))


def overlap(first: Set[str], second: Set[str]) -> float:
    """The cosine of two sets of terms."""
    return len(first & second) / math.sqrt(len(first) * len(second) or 1)
