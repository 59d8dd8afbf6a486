"""Memory's SQL store, which is the source of truth. Reads and writes stay within the spaces that they are given."""

import secrets
import time
from array import array
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields

import sqlalchemy as sql

from trimtab.adapters.memory.jobs import Stage
from trimtab.adapters.memory.reader import MemoryReader, StoredSpace
from trimtab.adapters.memory.tables import entries, forgotten, jobs, spaces, vectors
from trimtab.adapters.memory.vectors import IndexChanges, Point
from trimtab.adapters.memory.writer import MemoryWriter
from trimtab.adapters.store.database import Database
from trimtab.adapters.store.ledger import ledger
from trimtab.adapters.store.scrubbing import scrub
from trimtab.policies.memory.intake import entry_digest, one_line, valid_text
from trimtab.policies.memory.model import ANY, Filters
from trimtab.policies.memory.spaces import Scope


class MemoryStore:
    """Any thread may call it, since all its state is in the database."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def spaces(self, scope: Scope) -> list[StoredSpace]:
        return [] if scope.spaces == () else self._find(sql.and_(sql.true(), *_admitted(scope)))

    def awaiting(self, stage: Stage, scope: Scope) -> list[StoredSpace]:
        queued = sql.exists().where(jobs.c.space_id == spaces.c.id, jobs.c.stage == stage)
        return self._find(sql.and_(queued, *_admitted(scope)))

    def space(self, space_id: int) -> StoredSpace:
        return self._find(spaces.c.id == space_id)[0]

    def changed_since(self, moment: float) -> list[StoredSpace]:
        return self._find(spaces.c.updated >= moment)

    def embedded_otherwise(self, embedder: str) -> list[StoredSpace]:
        return self._find(spaces.c.embedder != embedder)

    def open_space(self, name: str, tenant: str, label: str) -> StoredSpace:
        """The space of this name, created if it is new."""
        scope = Scope.of(name)
        if found := self.spaces(scope):
            return found[0]
        named = {"name": valid_text(scope.home), "tenant": tenant, "label": _label(label), "embedder": ""}
        counters = {"uid": secrets.randbits(63), "entries": 0, "last_position": 0, "version": 0, "updated": time.time()}
        with self._database.transaction() as connection:
            connection.execute(self._database.insert(spaces).on_conflict_do_nothing(), named | counters)
        return self.spaces(scope)[0]

    def open_home(self, scope: Scope) -> StoredSpace:
        """The space that takes what the scope writes, marked with all that the scope knows of its owner."""
        space = self.open_space(scope.home, scope.tenant or "", scope.label)
        if scope.user is None:
            return space
        owner = {"person": _name(scope.user), "project": _name(scope.project or ""), "label": _label(scope.label)}
        owner |= {"caller": scope.caller} if scope.caller else {}
        if all(getattr(space, field) == value for field, value in owner.items()):
            return space
        with self._database.transaction() as connection:
            connection.execute(spaces.update().where(spaces.c.id == space.id).values(**owner))
        return self.space(space.id)

    @contextmanager
    def read(self, within: Sequence[StoredSpace], filters: Filters = ANY) -> Iterator[MemoryReader]:
        with self._database.transaction() as connection:
            yield MemoryReader(connection, within, filters)

    @contextmanager
    def write(self, space: StoredSpace) -> Iterator[MemoryWriter]:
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

    def last_used(self) -> float:
        """When any process on this store last served a request, or changed memory for a user."""
        with self._database.transaction() as connection:
            latest = (connection.scalar(sql.select(sql.func.max(one))) for one in (ledger.c.time, spaces.c.updated))
            return max(moment or 0.0 for moment in latest)

    def scrub(self, only_if_quick: bool) -> bool:
        return scrub(self._database, only_if_quick)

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


def _admitted(scope: Scope) -> Iterator[sql.ColumnElement[bool]]:
    if scope.spaces is not None:
        yield spaces.c.name.in_([valid_text(name) for name in scope.spaces])
        return
    if scope.tenant is not None:
        yield spaces.c.tenant == valid_text(scope.tenant)
    if scope.user is None:
        return
    known = spaces.c.person == _name(scope.user)
    labelled = spaces.c.label == _label(scope.label)
    if scope.project is None:
        start = f"{_label(scope.label)} in "
        labelled |= sql.func.substr(spaces.c.label, 1, len(start)) == start
    else:
        known &= spaces.c.project == _name(scope.project)
    yield known | (spaces.c.person.is_(None) & labelled)


def _name(name: str) -> str:
    return name and entry_digest("name", name)


def _label(label: str) -> str:
    return one_line(label, 200)
