"""Memory as JSON: what the routes, the command line and the page share, and export files with one entry to a line."""

import json
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from itertools import groupby
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StrictInt, ValidationError

from trimtab.adapters.memory.reader import EdgeKind, StoredSpace
from trimtab.adapters.memory.store import MemoryStore
from trimtab.adapters.memory.writer import analysed
from trimtab.policies.memory.intake import entry_digest, one_line, valid_text
from trimtab.policies.memory.model import Entry, Filters, Kind, Role
from trimtab.policies.memory.spaces import Scope
from trimtab.policies.redaction import redact
from trimtab.proxy.memory.storing import paced
from trimtab.proxy.route_errors import explained

MAX_ID = 2**63 - 1
AT_ONCE = 200
EDGES: dict[EdgeKind, str] = {"source": "sources", "link": "links", "seen": "seen"}


def _in_utc(moment: datetime) -> datetime:
    # A year typed as a number would otherwise pass for a few minutes into 1970.
    if not 1971 <= moment.year <= 9000:
        raise ValueError("give a date after 1970, such as 2025-03-31 or 2025-03-31T14:00:00+02:00")
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


Moment = Annotated[datetime, AfterValidator(_in_utc)]
Name = Annotated[str, Field(max_length=200), AfterValidator(valid_text)]
EntryId = Annotated[StrictInt, Field(ge=1, le=MAX_ID)]
_Text = Annotated[str, Field(max_length=10_000)]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Filtered(Body):
    since: Moment | None = None
    until: Moment | None = None
    speaker: Name | None = None
    category: Name | None = None
    kind: Kind | None = None

    @property
    def filters(self) -> Filters:
        since, until = (moment.timestamp() if moment else None for moment in (self.since, self.until))
        return Filters(since, until, self.speaker, self.category, (self.kind,) if self.kind else ())


def described(entry: Entry) -> dict[str, Any]:
    return _as_stored(entry.masked())


def _as_stored(entry: Entry) -> dict[str, Any]:
    fields = {name: value for name, value in asdict(entry).items() if name not in ("space", "position", "digest")}
    return fields | {"time": entry.moment.isoformat(), "weekday": entry.weekday}


class BadExportError(Exception):
    """A file cannot be imported. The message names the line."""


class ExportedEntry(Body):
    text: _Text
    kind: Kind = "turn"
    role: Role = "user"
    time: Moment | None = None
    weekday: str = ""
    speaker: Name = ""
    category: Name = "message"
    compressed: _Text = ""
    keywords: tuple[Name, ...] = ()
    tags: tuple[Name, ...] = ()
    context: _Text = ""
    part: int = Field(0, ge=0, lt=2**31)
    hits: int = Field(0, ge=0, lt=2**30)
    digest: str = Field("", pattern="^([0-9a-f]{32})?$")
    conversation: Name = ""
    space: Name = ""
    tenant: Name = ""
    label: Name = ""
    # These refer to each other within the file.
    id: EntryId | None = None
    topic: int = 0
    superseded_by: Annotated[StrictInt, Field(ge=0, le=MAX_ID)] | None = None  # 0 if that entry is gone
    sources: tuple[EntryId, ...] = ()
    links: tuple[EntryId, ...] = ()
    seen: tuple[EntryId, ...] = ()

    def entry(self, now: float) -> Entry:
        text, compressed, context = (redact(valid_text(one)) for one in (self.text, self.compressed, self.context))
        said = self.time.timestamp() if self.time else None
        return Entry(
            kind=self.kind,
            text=text,
            time=said or now,
            role=self.role,
            speaker=one_line(self.speaker),
            category=self.category,
            compressed=compressed,
            keywords=tuple(map(one_line, self.keywords)),
            tags=tuple(map(one_line, self.tags)),
            context=" ".join(context.split()),
            part=self.part,
            hits=self.hits,
            conversation=self.conversation,
            digest=self.digest or entry_digest(self.kind, self.role, self.speaker, text, said),
        )


def export(store: MemoryStore, scope: Scope, with_spaces: bool = True) -> Iterator[str]:
    """Lines of ASCII, oldest first. Vectors are left out, since they are made again from the text."""
    for space in reversed(store.spaces(scope)):
        home: dict[str, Any] = (
            {"space": space.name, "tenant": space.tenant, "label": space.label} if with_spaces else {}
        )
        with store.read([space]) as reader:
            every = reader.all_ids()
        for start in range(0, len(every), AT_ONCE):
            ids = every[start : start + AT_ONCE]
            with store.read([space]) as reader:
                records: dict[int, dict[str, Any]] = {
                    one.id: _as_stored(one) | home | {"digest": one.digest} for one in reader.get(ids)
                }
                for kind, field in EDGES.items():
                    for entry_id, other in reader.edges(kind, records):
                        records[entry_id].setdefault(field, []).append(other)
            yield from (json.dumps(record) + "\n" for record in records.values())


def parse(lines: Iterable[str], space: str | None = None) -> list[ExportedEntry]:
    """Every line is checked before any is stored. `space` replaces the spaces that the lines name."""
    records = []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            record = ExportedEntry.model_validate(json.loads(line))
        except ValidationError as error:
            raise BadExportError(f"line {number}: {explained(error)}") from error
        except (ValueError, RecursionError) as error:
            raise BadExportError(f"line {number} is not JSON: each line must hold one whole object") from error
        record.space = space or record.space
        if not record.space:
            raise BadExportError(f"line {number} names no space: say which with --user or --space")
        records.append(record)
    return records


def restore(store: MemoryStore, records: Sequence[ExportedEntry]) -> int:
    """Gives the number of new entries. An import that was cut short is completed by running it again."""
    added = 0
    for name, group in groupby(sorted(records, key=lambda record: record.space), lambda record: record.space):
        of_space = list(group)
        added += _restore_space(store, store.open_space(name, of_space[0].tenant, of_space[0].label), of_space)
    return added


def _restore_space(store: MemoryStore, space: StoredSpace, records: Sequence[ExportedEntry]) -> int:
    now, added = time.time(), 0
    placed: list[tuple[ExportedEntry, int]] = []
    for start in range(0, len(records), AT_ONCE):
        some = records[start : start + AT_ONCE]
        batch = analysed(record.entry(now) for record in some)
        with store.write(space) as writer:
            new = writer.add(batch, revive=True)
            writer.enqueue("embed", (entry.id for entry in new))
            writer.touch()
            ids = writer.reader.ids_of(entry.digest for entry, _ in batch)
        added += len(new)
        placed += [(record, ids[one.entry.digest]) for record, one in zip(some, batch, strict=True)]
    renumbered: dict[Any, int] = {record.id: entry_id for record, entry_id in placed if record.id}
    for chosen in paced(placed, AT_ONCE):
        with store.write(space) as writer:
            for kind, field in EDGES.items():
                pairs = ((own, other) for record, own in chosen for other in getattr(record, field))
                writer.connect(kind, ((own, renumbered[other]) for own, other in pairs if other in renumbered))
            for record, own in chosen:
                if record.topic in renumbered:
                    writer.update([own], topic=renumbered[record.topic])
                if record.superseded_by is not None:
                    # A fact stays history even if what replaced it was forgotten.
                    writer.update([own], superseded_by=renumbered.get(record.superseded_by, 0))
    return added
