"""Orders what the retrievers found, and decides what is relevant enough to attach unasked."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from trimtab.policies.memory.cues import Span, asks_when, tells_when
from trimtab.policies.memory.model import STATEMENTS, Entry, Hit
from trimtab.policies.memory.terms import terms, weight

QUERY_TERMS = 64
# How much of a term's weight a turn takes from the turn at each offset: an answer seldom repeats its question.
NEIGHBOURS = {-2: 0.5, -1: 0.7, 1: 0.5, 2: 0.4}

# The weight of each piece of evidence, which itself lies between 0 and 1.
KEYWORDS = 4.0
MEANING = 2.5
MEANING_NEARBY = 1.0
KEYWORDS_THAT_DAY = 1.0
MEANING_THAT_DAY = 1.5
ANSWERS_A_MATCH = 1.0
NAMED_SPEAKER = 2.5
NAMED_DATE = 3.5
TELLS_WHEN = 1.5
# What an entry loses for each e-fold of its length, and for being reached only by a link.
LENGTH = 0.4
HOP = 4.0

_QUESTION = re.compile("[?？]")
_WORDS = re.compile(r"\w+")


@dataclass(frozen=True, slots=True)
class Query:
    text: str
    rarities: Mapping[str, float]
    spans: Sequence[Span] = ()


@dataclass(frozen=True, slots=True)
class Candidate:
    entry: Entry
    terms: Sequence[str]


def query_terms(text: str) -> list[str]:
    """A long message says what it wants at its start or its end."""
    distinct = list(dict.fromkeys(terms(text)))
    half = QUERY_TERMS // 2
    return distinct if len(distinct) <= QUERY_TERMS else distinct[:half] + distinct[-half:]


def rank(query: Query, candidates: Sequence[Candidate], cosines: Mapping[int, float]) -> list[Hit]:
    """Best first. Facts that were replaced are left out."""
    entries = [candidate.entry for candidate in candidates]
    matches = _matches(query, candidates)
    meaning = _stretched(cosines)
    turns = {(entry.space, entry.position): entry for entry in entries if entry.position}
    day_keywords, day_meaning = _by_day(entries, matches, meaning)
    speaker, wants_time = _named_speaker(query.text, entries), asks_when(query.text)
    hits = []
    for entry in entries:
        if entry.is_history:
            continue
        day, pooled, nearby, answers = _day(entry), dict(matches[entry.id]), 0.0, 0.0
        for offset, share in NEIGHBOURS.items() if entry.position else ():
            other = turns.get((entry.space, entry.position + offset))
            if other is None or _day(other) != day:
                continue
            for term, value in matches[other.id].items():
                pooled[term] = max(pooled.get(term, 0), share * value)
            nearby = max(nearby, share * meaning.get(other.id, 0))
            if offset == -1 and _asks(other):
                answers = (sum(matches[other.id].values()) + meaning.get(other.id, 0)) / 2
        score = (
            KEYWORDS * sum(pooled.values())
            + MEANING * meaning.get(entry.id, 0)
            + MEANING_NEARBY * nearby
            + KEYWORDS_THAT_DAY * day_keywords[day]
            + MEANING_THAT_DAY * day_meaning[day]
            + ANSWERS_A_MATCH * answers
            + NAMED_SPEAKER * (entry.speaker == speaker)
            + NAMED_DATE * any(start <= entry.time < end for start, end in query.spans)
            + TELLS_WHEN * (wants_time and tells_when(entry.text))
            - LENGTH * math.log(max(len(entry.text), 100) / 100)
        )
        hits.append(Hit(entry, score))
    return _best_first(hits)


def with_links(hits: Sequence[Hit], links: Iterable[tuple[int, Entry]]) -> list[Hit]:
    """One hop: `links` pairs the id of a hit with an entry that it leads to."""
    found = {hit.entry.id: hit for hit in hits}
    starts = dict(found)
    for origin, entry in links:
        start = starts[origin]
        # What corrects a hit goes before it.
        corrects = start.entry.superseded_by is not None and entry.kind in STATEMENTS
        score = start.score + 0.01 if corrects else start.score - HOP
        if not entry.is_history and (entry.id not in found or found[entry.id].score < score):
            found[entry.id] = Hit(entry, score)
    return _best_first(found.values())


def relevant(query: Query, candidates: Sequence[Candidate], cosines: Mapping[int, float], least: float) -> set[int]:
    """The entries worth attaching to a message, judged one by one: the best of a bad lot is not enough."""
    asked = set(terms(query.text))
    is_question = bool(_QUESTION.search(query.text))
    total = sum(query.rarities.values())
    # Half of a short message's terms, and a falling share of a longer one's.
    needed = total * min(0.45, max(0.3, 1 / math.sqrt(len(query.rarities) or 1)))
    following = {(one.entry.space, one.entry.position - 1): one.entry.id for one in candidates if one.entry.position}
    chosen = set()
    for candidate in candidates:
        entry, held = candidate.entry, set(candidate.terms)
        shared = held & query.rarities.keys()
        by_words = len(shared) >= 2 - is_question and sum(query.rarities[term] for term in shared) >= needed
        by_meaning = cosines.get(entry.id, 0) >= least and len(asked) >= 2 - is_question
        if not (by_words or by_meaning):
            continue
        # An earlier copy of the same request or boilerplate matches best of all, and tells nothing new.
        if len(held - asked) > 0.25 * len(held):
            chosen.add(entry.id)
        if entry.position and _asks(entry) and (answer := following.get((entry.space, entry.position))):
            chosen.add(answer)
    return chosen


def _matches(query: Query, candidates: Sequence[Candidate]) -> dict[int, dict[str, float]]:
    """Each entry's BM25 score term by term, scaled so that the best entry's sum is 1."""
    wanted = set(query.rarities)
    matches = {
        one.entry.id: {
            term: query.rarities[term] * weight(one.terms.count(term), len(one.terms))
            for term in sorted(wanted.intersection(one.terms))
        }
        for one in candidates
    }
    best = max((sum(match.values()) for match in matches.values()), default=0) or 1
    return {entry: {term: value / best for term, value in match.items()} for entry, match in matches.items()}


def _stretched(cosines: Mapping[int, float]) -> dict[int, float]:
    """From 0 to 1, since each embedding model uses a range of its own."""
    best = max(cosines.values(), default=0)
    spread = max(best - min(cosines.values(), default=0), 0.1)
    return {entry: 1 - (best - cosine) / spread for entry, cosine in cosines.items()}


def _by_day(
    entries: Sequence[Entry], matches: Mapping[int, Mapping[str, float]], meaning: Mapping[int, float]
) -> tuple[dict[int, float], dict[int, float]]:
    """How well each day matches as a whole, by keywords and by meaning."""
    pooled: dict[int, dict[str, float]] = defaultdict(dict)
    nearest: dict[int, float] = defaultdict(float)
    for entry in entries:
        day = _day(entry)
        nearest[day] = max(nearest[day], meaning.get(entry.id, 0))
        of_day = pooled[day]
        for term, value in matches[entry.id].items():
            of_day[term] = max(of_day.get(term, 0), value)
    best = max((sum(match.values()) for match in pooled.values()), default=0) or 1
    return {day: sum(match.values()) / best for day, match in pooled.items()}, nearest


def _named_speaker(query: str, entries: Sequence[Entry]) -> str | None:
    words = set(_WORDS.findall(query.casefold()))
    speakers = {entry.speaker for entry in entries if entry.speaker and entry.role != "tool"}
    named = [speaker for speaker in speakers if words.intersection(_WORDS.findall(speaker.casefold())[:1])]
    return named[0] if len(named) == 1 else None


def _asks(entry: Entry) -> bool:
    return entry.role != "tool" and bool(_QUESTION.search(entry.text[-120:]))


def _day(entry: Entry) -> int:
    return int(entry.time // 86_400)


def _best_first(hits: Iterable[Hit]) -> list[Hit]:
    return sorted(hits, key=lambda hit: (-hit.score, -hit.entry.time, -hit.entry.id))
