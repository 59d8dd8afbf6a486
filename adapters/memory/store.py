"""Memory's SQL store, which is the source of truth. Reads and writes stay within the spaces that they are given."""

import secrets
import time
from array import array
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from itertools import count
from typing import Any, Literal

import sqlalchemy as sql

from trimtab.adapters.memory.jobs import Stage
from trimtab.adapters.memory.tables import among, edges, entries, forgotten, jobs, one_of, postings, spaces, vectors
from trimtab.adapters.memory.vectors import IndexChanges, Point
from trimtab.adapters.store.database import Database
from trimtab.policies.memory.intake import one_line, storable
from trimtab.policies.memory.keywords import terms, weight
from trimtab.policies.memory.model import ANY, STATEMENTS, TURN_DIGITS, Entry, Filters, Owner, Scope, Space
from trimtab.policies.memory.ranking import Candidate, Span

EdgeKind = Literal["source", "link", "seen"]

# A keyword search reads its rarest terms' postings up to this many. Commoner terms only reorder what those find.
MAX_POSTINGS = 6_000

_ENTRY = sql.select(*(entries.c["space_id" if field.name == "space" else field.name] for field in fields(Entry)))
_KEYWORDS, _TAGS, _SPACE = map([field.name for field in fields(Entry)].index, ("keywords", "tags", "space"))
# An entry's postings travel as one JSON object, which both databases unpack far faster than they take single rows.
_POST = sql.text(
    "INSERT INTO memory_postings (space_id, term, entry_id, weight) "
    "SELECT :space, key, :entry, CAST(CAST(value AS TEXT) AS INTEGER) FROM json_each(:weights)"
).bindparams(sql.bindparam("weights", type_=sql.JSON))


class StaleWorkError(Exception):
    """What a job worked on has been forgotten since, or another process has finished the job."""


@dataclass(frozen=True, slots=True)
class StoredSpace(Space):
    id: int
    uid: int
    version: int


class MemoryStore:
    """Any thread may call it, since all its state is in the database."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def spaces(self, scope: Scope) -> list[StoredSpace]:
        if isinstance(scope, Owner):
            return self._find(sql.true() if scope.tenant is None else spaces.c.tenant == scope.tenant)
        if isinstance(scope, str):
            raise TypeError("a scope is a sequence of spaces, not one space")
        return self._find(spaces.c.name.in_([storable(name) for name in scope if name])) if scope else []

    def space(self, space_id: int) -> StoredSpace:
        return self._find(spaces.c.id == space_id)[0]

    def changed_since(self, moment: float) -> list[StoredSpace]:
        return self._find(spaces.c.updated >= moment)

    def embedded_otherwise(self, embedder: str) -> list[StoredSpace]:
        return self._find(spaces.c.embedder != embedder)

    def open_space(self, name: str, tenant: str, label: str) -> StoredSpace:
        """The space of this name, created if it is new."""
        if not name:
            raise ValueError("memory cannot be written without a space")
        if found := self.spaces([name]):
            return found[0]
        named = {"name": storable(name), "tenant": tenant, "label": one_line(label, 200), "embedder": ""}
        counters = {"uid": secrets.randbits(63), "entries": 0, "last_position": 0, "version": 0, "updated": time.time()}
        with self._database.transaction() as connection:
            connection.execute(self._database.insert(spaces).on_conflict_do_nothing(), named | counters)
        return self.spaces([name])[0]

    @contextmanager
    def read(self, within: Sequence[StoredSpace], filters: Filters = ANY) -> Iterator["MemoryReader"]:
        with self._database.transaction() as connection:
            yield MemoryReader(connection, within, filters)

    @contextmanager
    def write(self, space: StoredSpace) -> Iterator["MemoryWriter"]:
        with self._database.transaction() as connection:
            yield MemoryWriter(self._database, connection, space)

    def changes(self, space: StoredSpace, embedder: str, after: int, up_to: int) -> IndexChanges:
        """What happened to a space's vectors between two of its versions."""

        def between(table: sql.Table) -> tuple[sql.ColumnElement[bool], ...]:
            return table.c.space_id == space.id, table.c.version > after, table.c.version <= up_to

        described = (entries.c.time, entries.c.speaker_key, entries.c.category, entries.c.kind)
        added = sql.select(entries.c.id, vectors.c.vector, *described).join(entries, entries.c.id == vectors.c.entry_id)
        with self._database.transaction() as connection:
            rows = connection.execute(added.where(*between(vectors), vectors.c.embedder == embedder))
            points = [Point(entry, array("f", vector).tolist(), *rest) for entry, vector, *rest in rows]
            removed = list(connection.scalars(sql.select(forgotten.c.entry_id).where(*between(forgotten))))
        return IndexChanges(up_to, points, removed)

    def count_hits(self, hits: Mapping[int, int]) -> None:
        counted = entries.update().where(entries.c.id == sql.bindparam("entry"))
        rows = [{"entry": entry, "more": more} for entry, more in sorted(hits.items())]
        with self._database.transaction() as connection:
            connection.execute(counted.values(hits=entries.c.hits + sql.bindparam("more")), rows)

    def _find(self, condition: sql.ColumnElement[bool]) -> list[StoredSpace]:
        """The most recently written first."""
        columns = [spaces.c[field.name] for field in fields(StoredSpace)]
        query = sql.select(*columns).where(condition).order_by(spaces.c.updated.desc())
        with self._database.transaction() as connection:
            return [StoredSpace(*row) for row in connection.execute(query)]


class MemoryReader:
    """Reads within one transaction, and belongs to the thread that opened it."""

    def __init__(self, connection: sql.Connection, spaces: Sequence[StoredSpace], filters: Filters = ANY) -> None:
        self.spaces = spaces
        self.filters = filters
        self._connection = connection
        self._names = {space.id: space.name for space in spaces}
        self._wanted = _conditions(filters)

    def get(self, ids: Iterable[int]) -> list[Entry]:
        return [candidate.entry for candidate in self.candidates(ids)]

    def candidates(self, ids: Iterable[int]) -> list[Candidate]:
        # The spaces are checked in Python. As a condition they would tempt the planner away from the primary key.
        return self._candidates(among(entries.c.id, ids))

    def ids_of(self, digests: Iterable[str]) -> dict[str, int]:
        held = (among(entries.c.space_id, self._names), one_of(entries.c.digest, digests))
        rows = self._connection.execute(sql.select(entries.c.digest, entries.c.id).where(*held))
        return dict(rows.all())

    def at_positions(self, places: Iterable[tuple[str, int]]) -> list[Candidate]:
        positions = defaultdict(list)
        for space, position in places:
            positions[space].append(position)
        return [
            candidate
            for space in self.spaces
            if space.name in positions
            for candidate in self._candidates(
                entries.c.space_id == space.id, among(entries.c.position, positions[space.name])
            )
        ]

    def page(self, limit: int, before: int | None = None) -> list[Entry]:
        """Newest first."""
        older = [] if before is None else [entries.c.id < before]
        return self.get(self._ids(entries.c.id.desc(), limit, *older))[::-1]

    def all_ids(self) -> list[int]:
        return self._ids(entries.c.id.asc(), None)

    def during(self, spans: Sequence[Span], limit: int) -> list[int]:
        ranges = (sql.and_(entries.c.time >= start, entries.c.time < end) for start, end in spans)
        return [entry for within in ranges for entry in self._ids(entries.c.time.asc(), limit, within)][:limit]

    def holders(self, words: Collection[str]) -> dict[str, int]:
        """How many entries hold each term."""
        query = sql.select(postings.c.term, sql.func.count()).where(*self._postings(words)).group_by(postings.c.term)
        return dict.fromkeys(words, 0) | dict(self._connection.execute(query).all())

    def matching(self, holders: Mapping[str, int], rarities: Mapping[str, float], limit: int) -> list[int]:
        """The entries with the best BM25 scores."""
        words: list[str] = []
        read = 0
        for term in sorted(filter(holders.__getitem__, holders), key=holders.__getitem__):
            read += holders[term]
            if words and read > MAX_POSTINGS and not self._wanted:
                break
            words.append(term)
        if not words:
            return []
        score = sql.func.sum(
            sql.case({term: rarities[term] for term in words}, value=postings.c.term) * postings.c.weight
        )
        query = sql.select(postings.c.entry_id).where(*self._postings(words))
        if self._wanted:
            query = query.where(sql.exists().where(entries.c.id == postings.c.entry_id, *self._wanted))
        best = query.group_by(postings.c.entry_id).order_by(score.desc(), postings.c.entry_id.desc()).limit(limit)
        return list(self._connection.scalars(best))

    def edges(self, kind: EdgeKind, ids: Iterable[int]) -> list[tuple[int, int]]:
        query = sql.select(edges.c.entry_id, edges.c.other_id).where(among(edges.c.entry_id, ids), edges.c.kind == kind)
        return [(origin, other) for origin, other in self._connection.execute(query)]

    def replaced_by(self, ids: Iterable[int]) -> list[Entry]:
        found = self._candidates(among(entries.c.space_id, self._names), among(entries.c.superseded_by, ids))
        return [candidate.entry for candidate in found if candidate.entry.is_history]

    def vectors(self, embedder: str, ids: Iterable[int]) -> dict[int, Sequence[float]]:
        stored = vectors.c
        query = sql.select(stored.entry_id, stored.vector).where(
            among(stored.entry_id, ids), stored.embedder == embedder
        )
        return {entry: array("f", vector) for entry, vector in self._connection.execute(query)}

    def _ids(
        self, order: sql.UnaryExpression[Any], limit: int | None, *conditions: sql.ColumnElement[bool]
    ) -> list[int]:
        query = sql.select(entries.c.id).where(among(entries.c.space_id, self._names), *conditions, *self._wanted)
        return list(self._connection.scalars(query.order_by(order).limit(limit)))

    def _postings(self, words: Collection[str]) -> tuple[sql.ColumnElement[bool], ...]:
        return among(postings.c.space_id, self._names), postings.c.term.in_(list(words))

    def _candidates(self, *conditions: sql.ColumnElement[bool]) -> list[Candidate]:
        query = _ENTRY.add_columns(entries.c.terms).where(*conditions, *self._wanted)
        found = []
        for *values, words in self._connection.execute(query).all():
            if values[_SPACE] in self._names:
                values[_SPACE] = self._names[values[_SPACE]]
                values[_KEYWORDS] = tuple(values[_KEYWORDS].splitlines())
                values[_TAGS] = tuple(values[_TAGS].splitlines())
                found.append(Candidate(Entry(*values), words.split()))
        return sorted(found, key=lambda candidate: candidate.entry.id)


def _conditions(filters: Filters) -> list[sql.ColumnElement[bool]]:
    conditions = []
    if filters.since is not None:
        conditions.append(entries.c.time >= filters.since)
    if filters.until is not None:
        conditions.append(entries.c.time < filters.until)
    if filters.speaker:
        conditions.append(entries.c.speaker_key == filters.speaker.casefold())
    if filters.category:
        conditions.append(entries.c.category == filters.category)
    if filters.kinds:
        conditions.append(entries.c.kind.in_(filters.kinds))
    return conditions


def analysed(new: Iterable[Entry]) -> list[Candidate]:
    """Best done before the transaction, so that other writers get in between one batch and the next."""
    return [Candidate(entry, terms(entry.indexed_text)) for entry in new]


class MemoryWriter:
    """Changes one space, in a transaction that holds the space's lock. It belongs to the thread that opened that."""

    def __init__(self, database: Database, connection: sql.Connection, space: StoredSpace) -> None:
        self._insert = database.insert
        self._execute = connection.execute
        self.space = space
        self.reader = MemoryReader(connection, [space])
        # Writers of one space take turns, so that its versions are committed in order.
        self._update_space(version=spaces.c.version)

    def add(self, new: Sequence[Candidate], revive: bool = False) -> list[Entry]:
        """Store and index those that the space does not have, and return them. `revive` admits forgotten ones."""
        unique = {one.entry.digest: one for one in new}
        if revive:
            buried = (forgotten.c.space_id == self.space.id, one_of(forgotten.c.digest, unique))
            self._execute(forgotten.update().where(*buried).values(digest=""))
        known = self.known(unique)
        fresh = [one for digest, one in unique.items() if digest not in known]
        if not fresh:
            return []
        turns = sum(entry.kind == "turn" for entry, _ in fresh)
        last = self._update_space(entries=spaces.c.entries + len(fresh), last_position=spaces.c.last_position + turns)
        positions = count(last.last_position - turns + 1)
        rows = [self._row(*one) | {"position": next(positions) if one.entry.kind == "turn" else 0} for one in fresh]
        self._execute(entries.insert(), rows)
        ids = self.reader.ids_of(entry.digest for entry, _ in fresh)
        self._post({ids[entry.digest]: words for entry, words in fresh})
        return self.reader.get(ids.values())

    def known(self, digests: Collection[str]) -> set[str]:
        """Those that the space holds or has forgotten."""
        buried = (forgotten.c.space_id == self.space.id, one_of(forgotten.c.digest, digests))
        return {*self.reader.ids_of(digests), *self._execute(sql.select(forgotten.c.digest).where(*buried)).scalars()}

    def touch(self) -> None:
        """Note a change by the user, as opposed to background work."""
        self._update_space(updated=time.time())

    def update(self, ids: Iterable[int], **values: Any) -> None:
        """For fields that no index holds."""
        self._execute(entries.update().where(among(entries.c.id, ids)).values(**values))

    def annotate(self, noted: Sequence[Entry]) -> None:
        """Replace keywords, tags and context. The old vectors serve until new ones are ready."""
        ids = [entry.id for entry in noted]
        self._unpost(ids)
        for entry, words in analysed(noted):
            row = self._row(entry, words)
            self.update([entry.id], **{name: row[name] for name in ("keywords", "tags", "context", "terms")})
            self._post({entry.id: words})
        self.enqueue("embed", ids)

    def connect(self, kind: EdgeKind, pairs: Iterable[tuple[int, int]]) -> None:
        """A link goes both ways. Pairs with an end that is not in this space are dropped."""
        wanted = {(entry, other) for entry, other in pairs if entry != other}
        wanted |= {(other, entry) for entry, other in wanted if kind == "link"}
        alive = {entry.id for entry in self.reader.get({end for pair in wanted for end in pair})}
        if rows := [{"entry_id": a, "kind": kind, "other_id": b} for a, b in sorted(wanted) if alive >= {a, b}]:
            self._execute(self._insert(edges).on_conflict_do_nothing(), rows)

    def supersede(self, old: int, new: int) -> None:
        """Retire a fact as no longer true, and flag the turns and summaries that state it."""
        origins, frontier = {old}, {old}
        while frontier := {other for _, other in self.reader.edges("source", frontier)} - origins:
            origins |= frontier
        still_true = self._dependants("source", [new]) | {other for _, other in self.reader.edges("source", [new])}
        stating = self.reader.get((origins | self._dependants("source", origins)) - still_true)
        flagged = [one.id for one in stating if one.kind == "summary" or (one.kind == "turn" and one.id in origins)]
        self.update([old, *flagged], superseded_by=new)

    def put_vectors(self, embedder: str, embedded: Mapping[int, Sequence[float]]) -> None:
        if not embedded:
            return
        shared = {"space_id": self.space.id, "version": self._next_version(), "embedder": embedder}
        self._execute(vectors.delete().where(among(vectors.c.entry_id, embedded)))
        rows = [shared | {"entry_id": one, "vector": array("f", vector).tobytes()} for one, vector in embedded.items()]
        self._execute(vectors.insert(), rows)

    def adopt(self, embedder: str) -> None:
        """Queue every entry that has no vector from this embedder."""
        done = sql.exists().where(vectors.c.entry_id == entries.c.id, vectors.c.embedder == embedder)
        lacking = sql.select(entries.c.id).where(entries.c.space_id == self.space.id, ~done)
        self.enqueue("embed", self._execute(lacking).scalars().all())
        self._update_space(embedder=embedder)

    def enqueue(self, stage: Stage, ids: Iterable[int], delay: float = 0, payload: str = "") -> None:
        shared = {"space_id": self.space.id, "stage": stage, "due": time.time() + delay, "failures": 0}
        if rows := [shared | {"entry_id": entry, "payload": payload} for entry in ids]:
            self._execute(self._insert(jobs).on_conflict_do_nothing(), rows)

    def dequeue(self, stage: Stage, ids: Iterable[int]) -> int:
        queued = (jobs.c.space_id == self.space.id, jobs.c.stage == stage, among(jobs.c.entry_id, ids))
        return self._execute(jobs.delete().where(*queued)).rowcount

    def finish(self, stage: Stage, ids: Collection[int], also_read: Iterable[Entry] = ()) -> None:
        """Take jobs off the queue in the transaction that stores their results, so that each counts once."""
        read = {entry.id for entry in also_read}
        if self.dequeue(stage, ids) != len(ids) or len(self.reader.get(read)) != len(read):
            raise StaleWorkError

    def forget(self, ids: Iterable[int]) -> list[int]:
        """Remove entries, the other parts of their turns, and all that was derived from them."""
        doomed = frontier = self._whole_turns(self.reader.get(ids))
        while frontier := self._dependants("source", frontier) - doomed:
            doomed = doomed | frontier
        if not doomed:
            return []
        # Facts that were merged into a doomed one stand by themselves again.
        for merged, source in self.reader.edges("source", doomed):
            restored = (entries.c.id == source, entries.c.superseded_by == merged, entries.c.kind.in_(STATEMENTS))
            self._execute(entries.update().where(*restored).values(superseded_by=None))
        tainted = self._tainted(doomed)
        self.annotate([replace(entry, keywords=(), tags=(), context="") for entry in self.reader.get(tainted)])
        self._execute(edges.delete().where(among(edges.c.entry_id, tainted), edges.c.kind == "seen"))
        self._erase(doomed)
        return sorted(doomed)

    def _tainted(self, doomed: Collection[int]) -> Collection[int]:
        """The entries whose notes may repeat something from the doomed ones, at first or second hand."""
        reached = frontier = frozenset(doomed)
        while frontier := self._dependants("seen", frontier) - reached:
            reached |= frontier
        return reached.difference(doomed)

    def _erase(self, ids: Collection[int]) -> None:
        version = sql.literal(self._next_version(), sql.BigInteger)
        graves = sql.select(entries.c.id, entries.c.space_id, version, entries.c.digest).where(among(entries.c.id, ids))
        self._execute(forgotten.insert().from_select(["entry_id", "space_id", "version", "digest"], graves))
        self._unpost(ids)
        self._execute(jobs.delete().where(jobs.c.space_id == self.space.id, among(jobs.c.entry_id, ids)))
        for column in (edges.c.entry_id, edges.c.other_id, vectors.c.entry_id, entries.c.id):
            self._execute(column.table.delete().where(among(column, ids)))
        self._update_space(entries=spaces.c.entries - len(ids), updated=time.time())

    def _whole_turns(self, chosen: Sequence[Entry]) -> frozenset[int]:
        turns = {entry.digest[:TURN_DIGITS] for entry in chosen if entry.kind == "turn"}
        of_these = one_of(sql.func.substr(entries.c.digest, 1, TURN_DIGITS), turns)
        parts = sql.select(entries.c.id).where(entries.c.space_id == self.space.id, of_these)
        return frozenset(entry.id for entry in chosen).union(self._execute(parts).scalars())

    def _dependants(self, kind: EdgeKind, ids: Iterable[int]) -> frozenset[int]:
        query = sql.select(edges.c.entry_id).where(among(edges.c.other_id, ids), edges.c.kind == kind)
        return frozenset(self._execute(query).scalars())

    def _row(self, entry: Entry, words: Sequence[str]) -> dict[str, Any]:
        plain = ("digest", "kind", "role", "speaker", "category", "time", "part", "hits", "topic", "text", "compressed")
        return {name: getattr(entry, name) for name in plain} | {
            "space_id": self.space.id,
            "speaker_key": (entry.speaker or entry.role).casefold(),
            "keywords": "\n".join(entry.keywords),
            "tags": "\n".join(entry.tags),
            "context": entry.context,
            "terms": " ".join(words),
        }

    def _post(self, held: Mapping[int, Sequence[str]]) -> None:
        rows = []
        for entry, words in held.items():
            counts = Counter(words)
            weights = {times: round(50 * weight(times, len(words))) for times in set(counts.values())}
            rows.append(
                {
                    "space": self.space.id,
                    "entry": entry,
                    "weights": {term: weights[times] for term, times in counts.items()},
                }
            )
        self._execute(_POST, rows)

    def _unpost(self, ids: Iterable[int]) -> None:
        if rows := [{"t": term, "e": one.entry.id} for one in self.reader.candidates(ids) for term in set(one.terms)]:
            posting = (postings.c.term == sql.bindparam("t"), postings.c.entry_id == sql.bindparam("e"))
            self._execute(postings.delete().where(postings.c.space_id == self.space.id, *posting), rows)

    def _next_version(self) -> int:
        return int(self._update_space(version=spaces.c.version + 1).version)

    def _update_space(self, **values: Any) -> sql.Row[Any]:
        return self._execute(
            spaces.update().where(spaces.c.id == self.space.id).values(**values).returning(spaces)
        ).one()
