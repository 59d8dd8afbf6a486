"""Changing one space: its entries, and with them the keyword index, the vectors and the queue."""

import json
import time
from array import array
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

import sqlalchemy as sql

from trimtab.adapters.memory.jobs import Stage
from trimtab.adapters.memory.reader import EdgeKind, MemoryReader, StoredSpace
from trimtab.adapters.memory.tables import (
    among,
    edges,
    entries,
    forgotten,
    jobs,
    marks,
    one_of,
    postings,
    spaces,
    vectors,
)
from trimtab.adapters.store.database import Database
from trimtab.policies.memory.intake import wordings_now
from trimtab.policies.memory.keywords import terms, weight
from trimtab.policies.memory.model import STATEMENTS, WORDING_DIGITS, Entry, Role
from trimtab.policies.memory.ranking import Candidate

# Whoever forgets also purges what is quick to purge. The rest waits, so that one rewrite of the file serves many.
PURGE_DELAY_SECONDS = 900

# An entry's postings travel as one JSON object, which both databases unpack far faster than they take single rows.
_POST = sql.text(
    "INSERT INTO memory_postings (space_id, term, entry_id, weight) "
    "SELECT :space, key, :entry, CAST(CAST(value AS TEXT) AS INTEGER) FROM json_each(:weights)"
).bindparams(sql.bindparam("weights", type_=sql.JSON))


class StaleWorkError(Exception):
    """What a job worked on has been forgotten since, or another process has finished the job."""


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
        self.last_position: int = self._update_space(version=spaces.c.version).last_position

    def add(self, new: Sequence[Candidate], revive: bool = False) -> list[Entry]:
        """Store those that the space does not have, under their terms. Gives them. `revive` admits forgotten ones."""
        unique = {one.entry.digest: one for one in new}
        if revive:
            buried = (
                forgotten.c.space_id == self.space.id,
                one_of(forgotten.c.digest, (one.entry.wording for one in new)),
            )
            self._execute(forgotten.update().where(*buried).values(digest=""))
        known = self.reader.ids_of(unique) if revive else self.known(unique)
        fresh = [one for digest, one in unique.items() if digest not in known]
        if not fresh:
            return []
        turns = sum(entry.kind == "turn" for entry, _ in fresh)
        last = self._update_space(entries=spaces.c.entries + len(fresh), last_position=spaces.c.last_position + turns)
        positions = count(last.last_position - turns + 1)
        rows = [self._row(*one) | {"position": next(positions) if one.entry.kind == "turn" else 0} for one in fresh]
        inserted = self._execute(entries.insert().returning(entries.c.digest, entries.c.id), rows)
        ids = {row.digest: row.id for row in inserted}
        self._post({ids[entry.digest]: words for entry, words in fresh if words})
        return [
            replace(entry, id=ids[entry.digest], space=self.space.name, position=row["position"])
            for (entry, _), row in zip(fresh, rows, strict=True)
        ]

    def index(self, stored: Sequence[Candidate]) -> list[Entry]:
        """Give their terms to those entries that still wait for them, and return these."""
        queued = (jobs.c.space_id == self.space.id, jobs.c.stage == "index")
        taken = jobs.delete().where(*queued, among(jobs.c.entry_id, (entry.id for entry, _ in stored)))
        waiting = set(self._execute(taken.returning(jobs.c.entry_id)).scalars())
        if held := {entry.id: words for entry, words in stored if entry.id in waiting}:
            rows = [{"entry": entry, "terms": " ".join(words)} for entry, words in held.items()]
            self._execute(entries.update().where(entries.c.id == sql.bindparam("entry")), rows)
            self._post(held)
        return [entry for entry, _ in stored if entry.id in waiting]

    def mark(self, heard: Iterable[str]) -> None:
        if rows := [{"space_id": self.space.id, "mark": mark} for mark in sorted(set(heard))]:
            self._execute(self._insert(marks).on_conflict_do_nothing(), rows)

    def latest_wordings(self, roles: Iterable[Role]) -> dict[Role, str]:
        turns = sql.select(entries.c.digest).where(entries.c.space_id == self.space.id, entries.c.position > 0)
        last = turns.order_by(entries.c.position.desc()).limit(1)
        found = {role: self._execute(last.where(entries.c.role == role)).scalar() for role in roles}
        return {role: digest[:WORDING_DIGITS] for role, digest in found.items() if digest}

    def known(self, digests: Collection[str]) -> set[str]:
        """Those that the space holds, or that its caller has had forgotten."""
        own = spaces.c.id == self.space.id
        # Without a user a history that changes writes to new spaces. Any space of an unknown caller may be its earlier.
        if self.space.caller:
            own |= spaces.c.caller == self.space.caller
            if not self.space.person:
                own |= spaces.c.caller.is_(None) & (spaces.c.tenant == self.space.tenant)
        graves = sql.select(forgotten.c.digest).where(
            one_of(forgotten.c.digest, {digest[:WORDING_DIGITS] for digest in digests}),
            sql.exists().where(spaces.c.id == forgotten.c.space_id, own),
        )
        buried = set(self._execute(graves).scalars())
        return {*self.reader.ids_of(digests), *(digest for digest in digests if digest[:WORDING_DIGITS] in buried)}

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
        still_true = self.reader.dependants("source", [new])
        still_true |= {other for _, other in self.reader.edges("source", [new])}
        stating = self.reader.get((origins | self.reader.dependants("source", origins)) - still_true)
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
        if not (doomed := self.reader.doomed(ids)):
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

    def disown(self) -> None:
        """Once the space is empty, keep nothing that names its owner. Its tombstones stay."""
        if not self._update_space(version=spaces.c.version).entries:
            self._update_space(label="")
            self._execute(marks.delete().where(marks.c.space_id == self.space.id))

    def _tainted(self, doomed: Collection[int]) -> Collection[int]:
        """The entries whose notes may repeat something from the doomed ones, at first or second hand."""
        reached = frontier = frozenset(doomed)
        while frontier := self.reader.dependants("seen", frontier) - reached:
            reached |= frontier
        return reached.difference(doomed)

    def _erase(self, ids: Collection[int]) -> None:
        shared = {"space_id": self.space.id, "version": self._next_version()}
        wordings = wordings_now(self.reader.get(ids))
        self._execute(forgotten.insert(), [shared | {"entry_id": one, "digest": wordings[one]} for one in wordings])
        self._unpost(ids)
        self._execute(jobs.delete().where(jobs.c.space_id == self.space.id, among(jobs.c.entry_id, ids)))
        self._drop_tasks(ids)
        self.enqueue("purge", [min(ids)], PURGE_DELAY_SECONDS, payload=str(time.time()))
        for column in (edges.c.entry_id, edges.c.other_id, vectors.c.entry_id, entries.c.id):
            self._execute(column.table.delete().where(among(column, ids)))
        self._update_space(entries=spaces.c.entries - len(ids), updated=time.time())

    def _drop_tasks(self, erased: Collection[int]) -> None:
        """A task that waits to be distilled quotes its objective."""
        queued = (jobs.c.space_id == self.space.id, jobs.c.stage == "distill")
        tasks = self._execute(sql.select(jobs.c.entry_id, jobs.c.payload).where(*queued)).all()
        self.dequeue("distill", (job for job, task in tasks if any(one in erased for one in json.loads(task)["turns"])))

    def _row(self, entry: Entry, words: Sequence[str]) -> dict[str, Any]:
        plain = ("digest", "kind", "role", "speaker", "category", "time", "part", "hits", "topic", "text", "compressed")
        return {name: getattr(entry, name) for name in plain} | {
            "space_id": self.space.id,
            "speaker_key": (entry.speaker or entry.role).casefold(),
            "keywords": "\n".join(entry.keywords),
            "tags": "\n".join(entry.tags),
            "context": entry.context,
            "conversation": entry.conversation,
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
        if rows:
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
