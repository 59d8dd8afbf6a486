"""Stored decisions, found by the longest stored prefix of a history, and each kept as a difference from another."""

import dataclasses
import threading
from collections.abc import Iterator, Mapping, Sequence
from hashlib import sha256
from typing import TypeVar

import sqlalchemy as sql
from cachetools import FIFOCache
from msgspec import Struct
from msgspec.structs import replace

from trimtab.adapters.store.database import Database, metadata
from trimtab.adapters.store.prepared import IDS, Prepared
from trimtab.adapters.store.sealing import address, seal, unseal
from trimtab.policies.cache import Cache
from trimtab.policies.conversation import lazy
from trimtab.policies.decision import Decision, Head
from trimtab.policies.recall.exchange import Exchange

Value = TypeVar("Value")


CACHE_BYTES = 8 * 2**20
LOOKUP_BATCH = 512
_BULKY = {"head": Head(), "folds": (), "spaces": ()}


class Version(Struct, frozen=True, array_like=True):
    """Names one stored decision among those for the prefixes of a history."""

    length: int
    variant: bytes  # requests may share their history and differ in tools or system prompt
    revision: int


class Delta(Struct, omit_defaults=True):
    changed: Decision  # of its tables, only the new and changed entries
    parent: Version | None = None
    inherited: tuple[str, ...] = ()
    gone_edits: tuple[int, ...] = ()
    gone_additions: tuple[int, ...] = ()


decisions = sql.Table(
    "decisions",
    metadata,
    sql.Column("id", sql.LargeBinary, primary_key=True),
    sql.Column("variant", sql.LargeBinary, primary_key=True),
    sql.Column("revision", sql.Integer, primary_key=True),
    sql.Column("length", sql.Integer, nullable=False),
    sql.Column("recalled", sql.Boolean, nullable=False, server_default=sql.false()),
    sql.Column("conversation", sql.String, nullable=False, index=True),
    sql.Column("created", sql.Double, nullable=False),
    sql.Column("sealed", sql.LargeBinary, nullable=False),
    sql.Column("cache", sql.LargeBinary),  # sealed too
    sql.Column("renewed", sql.Double),  # when a process last claimed a renewal
)
exchanges = sql.Table(
    "exchanges",
    metadata,
    sql.Column("id", sql.LargeBinary, primary_key=True),
    sql.Column("conversation", sql.String, nullable=False, index=True),
    sql.Column("created", sql.Double, nullable=False),
    sql.Column("sealed", sql.LargeBinary, nullable=False),
)

_IN_HISTORY = decisions.c.id.in_(IDS)
_VERSIONS = sql.select(decisions.c.length, decisions.c.variant, decisions.c.revision)
_LONGEST = (
    _VERSIONS.add_columns(decisions.c.recalled, decisions.c.cache)
    .where(_IN_HISTORY)
    .order_by(
        decisions.c.length.desc(),
        (decisions.c.variant == sql.bindparam("variant")).desc(),
        decisions.c.revision.desc(),
        decisions.c.created.desc(),
    )
    .limit(1)
)
_RECORDS = _VERSIONS.add_columns(decisions.c.sealed).where(_IN_HISTORY)
_EXCHANGE = sql.select(exchanges.c.sealed).where(exchanges.c.id == sql.bindparam("id"))


@dataclasses.dataclass(frozen=True)
class StoredDecision:
    decision: Decision
    version: Version
    recalled: bool = False  # a reply to it had hidden calls
    cache: Cache | None = None  # where a refusal, the usage or a renewal has corrected what the decision implies

    @lazy
    def held(self) -> Cache:
        return self.cache or Cache.left_by(self.decision)


def variant_of(client_head: bytes) -> bytes:
    return sha256(client_head).digest()[:8]


def successor(decision: Decision, earlier: StoredDecision | None) -> StoredDecision:
    """As it will be once it is saved."""
    length, variant = decision.length, variant_of(decision.client_head)
    revises = earlier and (earlier.version.length, earlier.version.variant) == (length, variant)
    return StoredDecision(
        decision, Version(length, variant, earlier.version.revision + 1 if earlier and revises else 0)
    )


class DecisionStore:
    """`links` is the chain of hashes of a history. The database decides; a locked cache only saves decoding."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._insert = Prepared(database, database.insert(decisions).on_conflict_do_nothing())
        self._longest, self._records = Prepared(database, _LONGEST), Prepared(database, _RECORDS)
        # A decision that outweighs the whole cache is kept alone.
        self._recent: FIFOCache[bytes, StoredDecision] = FIFOCache(
            CACHE_BYTES, lambda one: min(_weigh(one.decision), CACHE_BYTES)
        )
        self._lock = threading.Lock()

    def remembered(self, links: Sequence[bytes]) -> StoredDecision | None:
        """The best that this process knows without the database."""
        with self._lock:
            return next((self._recent[link] for link in reversed(links) if link in self._recent), None)

    def find(self, links: Sequence[bytes], variant: bytes) -> StoredDecision | None:
        near = self.remembered(links)
        for ids in _batches(links[near.version.length if near else 0 :]):
            for *name, recalled, sealed in self._longest.rows(ids, variant=variant):
                version = Version(*name)
                stored = near if near and near.version == version else self._load(links, version, near)
                cache = unseal(links[version.length], sealed, Cache) if sealed else None
                return stored and StoredDecision(stored.decision, version, bool(recalled), cache)
        return None

    def save(self, links: Sequence[bytes], decision: Decision, earlier: StoredDecision | None) -> StoredDecision | None:
        """None if another request stored a decision for this history first."""
        link, stored = links[decision.length], successor(decision, earlier)
        sealed = seal(link, difference(decision, earlier.decision, earlier.version) if earlier else Delta(decision))
        row = {
            "id": address(link),
            "variant": stored.version.variant,
            "revision": stored.version.revision,
            "length": decision.length,
            "conversation": decision.conversation,
            "created": decision.time,
            "sealed": sealed,
            "recalled": bool(earlier and earlier.recalled and earlier.version.length == decision.length),
            "cache": None,
            "renewed": None,
        }
        if not self._insert.insert(row):
            return None
        self._remember(link, stored, links[earlier.version.length] if earlier else link)
        return stored

    def exchange(self, link: bytes, fingerprint: bytes) -> Exchange | None:
        with self._database.transaction() as connection:
            sealed = connection.scalar(_EXCHANGE, {"id": address(link + fingerprint)})
        return unseal(link + fingerprint, sealed, Exchange) if sealed else None

    def save_exchange(self, link: bytes, fingerprint: bytes, decision: Decision, exchange: Exchange) -> None:
        values = {
            "conversation": decision.conversation,
            "created": decision.time,
            "sealed": seal(link + fingerprint, exchange),
        }
        insert = self._database.insert(exchanges).values(id=address(link + fingerprint), **values)
        with self._database.transaction() as connection:
            connection.execute(insert.on_conflict_do_update(index_elements=["id"], set_=values))
            connection.execute(decisions.update().where(decisions.c.id == address(link)).values(recalled=True))

    def _load(self, links: Sequence[bytes], version: Version, near: StoredDecision | None) -> StoredDecision | None:
        """Follow the parents back to a decision in memory, or to the first. None if one is missing or damaged."""
        records: dict[Version, bytes] = {}
        batches = _batches(links[: version.length + 1])
        deltas: list[Delta] = []
        wanted: Version | None = version
        while wanted and not (near and near.version == wanted):
            while wanted not in records and (ids := next(batches, None)):
                records |= {Version(*row[:3]): row[3] for row in self._records.rows(ids)}
            delta = unseal(links[wanted.length], records.get(wanted, b""), Delta)
            if delta is None:
                return None
            deltas.append(delta)
            wanted = delta.parent
        decision = applied(deltas[::-1], near.decision if near and wanted else Decision())
        return StoredDecision(decision, version)

    def _remember(self, link: bytes, stored: StoredDecision, superseded: bytes) -> None:
        with self._lock:
            for old in (superseded, link):
                self._recent.pop(old, None)
            self._recent[link] = stored


def _batches(links: Sequence[bytes]) -> Iterator[list[bytes]]:
    """The longest prefixes first, and few at first, since the answer is nearly always among them."""
    end, size = len(links), 16
    while end > 0:
        yield [address(link) for link in links[max(end - size, 0) : end]]
        end, size = end - size, LOOKUP_BATCH


def _weigh(decision: Decision) -> int:
    added = sum(len(added.text) + len(added.wire) for additions in decision.additions.values() for added in additions)
    edited = sum(len(edit.text) for edit in decision.edits.values() if edit.text)
    return (
        2_000
        + len(decision.head.tools_text)
        + 80 * len(decision.head.lines)
        + 150 * len(decision.edits)
        + added
        + edited
    )


def difference(decision: Decision, earlier: Decision, parent: Version) -> Delta:
    same = {name: empty for name, empty in _BULKY.items() if getattr(decision, name) == getattr(earlier, name)}
    edits, gone_edits = _table_difference(decision.edits, earlier.edits)
    additions, gone_additions = _table_difference(decision.additions, earlier.additions)
    return Delta(
        replace(decision, edits=edits, additions=additions, **same), parent, tuple(same), gone_edits, gone_additions
    )


def applied(deltas: list[Delta], base: Decision) -> Decision:
    """The decision that these deltas, oldest first, make of `base`."""
    edits, additions, decision = dict(base.edits), dict(base.additions), base
    for delta in deltas:
        edits |= delta.changed.edits
        additions |= delta.changed.additions
        for at in delta.gone_edits:
            del edits[at]
        for at in delta.gone_additions:
            del additions[at]
        decision = replace(delta.changed, **{name: getattr(decision, name) for name in delta.inherited})
    return replace(decision, edits=edits, additions=additions)


def _table_difference(new: Mapping[int, Value], old: Mapping[int, Value]) -> tuple[dict[int, Value], tuple[int, ...]]:
    if new == old:
        return {}, ()
    changed = {at: value for at, value in new.items() if old.get(at) is not value and old.get(at) != value}
    return changed, tuple(old.keys() - new.keys())
