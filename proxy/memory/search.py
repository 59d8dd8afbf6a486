"""Gathers candidates from both retrievers, and has them ranked."""

import time
from collections.abc import Mapping, Sequence

from trimtab.adapters.memory.reader import MemoryReader, StoredSpace
from trimtab.adapters.memory.store import MemoryStore
from trimtab.policies.memory import ranking, relevance
from trimtab.policies.memory.block import without_blocks
from trimtab.policies.memory.envelopes import ends, unwrapped
from trimtab.policies.memory.evolution import Neighbour
from trimtab.policies.memory.intake import valid_text
from trimtab.policies.memory.keywords import are_forms, is_english, overlap, rarity, root, terms
from trimtab.policies.memory.model import ANY, Entry, Filters, Hit
from trimtab.policies.memory.options import MemoryOptions, Retriever
from trimtab.policies.memory.ranking import Candidate, Query
from trimtab.policies.memory.segmentation import cosine
from trimtab.proxy.memory.semantic import SemanticSearch

QUERY_CHARACTERS = 8_000
EMBEDDED_CHARACTERS = 1_000
# The fewest entries that each retriever offers. The best of them bring the turns around them.
CANDIDATES = 64
WITH_LINKS = 5
# A word that this many entries hold finds enough without its other forms.
COMMON = 1_000
# An entry's rarest terms are enough to find those like it.
TELLING_TERMS = 16


class Search:
    def __init__(self, store: MemoryStore, semantic: SemanticSearch, options: MemoryOptions) -> None:
        self._store = store
        self._semantic = semantic
        self._options = options

    def find(
        self,
        spaces: Sequence[StoredSpace],
        text: str,
        wanted: int,
        filters: Filters = ANY,
        strict: bool = False,
        retriever: Retriever | None = None,
    ) -> list[Hit]:
        """Best first, and `wanted` if there are as many. `strict` keeps only the relevant, and waits for no model."""
        text = without_blocks(text)
        text = valid_text(ends(unwrapped(text) or ("" if strict else text), QUERY_CHARACTERS)).strip()
        if not text or not any(space.entries for space in spaces) or (strict and not relevance.may_need_memory(text)):
            return []
        retriever = retriever or self._options.retriever
        limit = max(wanted, CANDIDATES)
        with self._store.read(spaces, filters) as reader:
            rarities, matching = _by_keywords(reader, text, limit)
            candidates = reader.candidates(matching)
        subject = ranking.without_speakers(ends(text, EMBEDDED_CHARACTERS), candidates)
        found = None if retriever == "bm25" else self._semantic.search(spaces, subject, filters, limit, wait=not strict)
        if retriever == "embedding" and found is not None:
            rarities, matching, candidates = {}, [], []
        cosines = found or {}
        query = Query(text, rarities, ranking.spans(text, time.time()))
        with self._store.read(spaces, filters) as reader:
            candidates += reader.candidates({*cosines, *reader.during(query.spans, 2 * limit)}.difference(matching))
            candidates += _around(reader, candidates, {*matching[: limit // 4], *list(cosines)[: limit // 16]})
            hits = ranking.rank(query, candidates, cosines)
            if strict:
                hits = relevance.relevant(query, hits, candidates, cosines, self._options.min_similarity)
            return ranking.with_links(hits, _leads(reader, hits, follow_links=not strict))

    def neighbours(self, space: StoredSpace, entry: Entry, filters: Filters, limit: int) -> list[Neighbour]:
        """The current entries that are most like this one, nearest first."""
        own = set(terms(entry.text))
        vector = self._semantic.vectors(space, [entry.id]).get(entry.id)
        cosines = (vector and self._semantic.search([space], vector, filters, 2 * limit)) or {}
        with self._store.read([space], filters) as reader:
            matching = _by_rarest_terms(reader, entry, 2 * limit)
            others = [one for one in reader.get({*matching, *cosines} - {entry.id}) if not one.is_history]
            if vector:
                rest = reader.vectors(self._semantic.name, set(matching) - cosines.keys())
                cosines |= {other: cosine(vector, theirs) for other, theirs in rest.items()}
        found = [Neighbour(one, cosines.get(one.id), overlap(own, set(terms(one.text)))) for one in others]
        return sorted(found, key=lambda one: -one.overlap - (one.cosine or 0))[:limit]


def _other_forms(reader: MemoryReader, holders: Mapping[str, int]) -> list[str]:
    wanted = [term for term, count in holders.items() if count < COMMON]
    stored = reader.terms_from({root(term) for term in wanted} - {""})
    return [form for form in stored if form not in holders and any(are_forms(form, term) for term in wanted)]


def _by_keywords(reader: MemoryReader, text: str, limit: int) -> tuple[dict[str, float], list[int]]:
    holders = reader.holders(ranking.query_terms(text))
    forms = [] if is_english(text) else _other_forms(reader, holders)
    holders |= reader.holders(forms) if forms else {}
    rarities = ranking.weighed(_rarities(reader, holders), forms)
    return rarities, reader.matching(holders, rarities, limit)


def _by_rarest_terms(reader: MemoryReader, entry: Entry, limit: int) -> list[int]:
    holders = reader.holders(ranking.query_terms(entry.text))
    shared = sorted((count, term) for term, count in holders.items() if count > 1)
    rarest = {term: count for count, term in shared[:TELLING_TERMS]}
    return reader.matching(rarest, _rarities(reader, rarest), limit)


def _rarities(reader: MemoryReader, holders: Mapping[str, int]) -> dict[str, float]:
    total = sum(space.entries for space in reader.spaces)
    return {term: rarity(count, total) for term, count in holders.items()}


def _around(reader: MemoryReader, candidates: Sequence[Candidate], seeds: set[int]) -> list[Candidate]:
    """The turns just before and after the seeds, on the same day."""
    turns = [candidate.entry for candidate in candidates if candidate.entry.position]
    near = {
        (one.space, one.position + step, one.day) for one in turns if one.id in seeds for step in ranking.NEIGHBOURS
    }
    near -= {(one.space, one.position, one.day) for one in turns}
    found = reader.at_positions((space, position) for space, position, _ in near if position > 0)
    return [one for one in found if (one.entry.space, one.entry.position, one.entry.day) in near]


def _leads(reader: MemoryReader, hits: Sequence[Hit], follow_links: bool) -> list[tuple[int, Entry]]:
    """What the best hits link to, and what corrects any hit."""
    pairs = reader.edges("link", (hit.entry.id for hit in hits[:WITH_LINKS])) if follow_links and hits else []
    pairs += [(hit.entry.id, hit.entry.superseded_by) for hit in hits if hit.entry.superseded_by]
    leads: list[tuple[int, Entry]] = []
    followed: set[tuple[int, int]] = set()
    while pairs := sorted(set(pairs) - followed):
        followed.update(pairs)
        targets = {entry.id: entry for entry in reader.get(target for _, target in pairs)}
        reached = [(origin, targets[target]) for origin, target in pairs if target in targets]
        leads += reached
        pairs = [(origin, one.superseded_by) for origin, one in reached if one.is_history and one.superseded_by]
    return leads
