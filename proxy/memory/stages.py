"""The steps that memory takes after a turn is stored, or forgotten."""

import json
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

from trimtab.adapters.memory.jobs import Job, JobQueue, Lease, Stage
from trimtab.adapters.memory.reader import StoredSpace
from trimtab.adapters.memory.store import MemoryStore
from trimtab.adapters.memory.writer import MemoryWriter, StaleWorkError, analysed
from trimtab.adapters.models import importing
from trimtab.adapters.models.prose import load_prose_compressor
from trimtab.policies.conversation import CountTokens
from trimtab.policies.helper import HelperModel
from trimtab.policies.memory import evolution, extraction, segmentation
from trimtab.policies.memory.extraction import Derived
from trimtab.policies.memory.model import STATEMENTS, Entry, Filters
from trimtab.policies.memory.options import MemoryOptions
from trimtab.policies.memory.spaces import EVERYONE
from trimtab.policies.prose import ProseOptions
from trimtab.proxy.memory.search import Search
from trimtab.proxy.memory.semantic import BATCH, SemanticSearch, SemanticSearchError, has_local_models
from trimtab.proxy.memory.storing import INDEXED_AT_ONCE, index

logger = logging.getLogger(__name__)

MAX_JOBS = 200
LINKS = 3
LINKED_AT_ONCE = 8
NOTED_AT_ONCE = 8
UPDATE_QUEUE = 5
WINDOW_ENTRIES = 60
RELATED_ENTRIES = 15
SHORTEST_COMPRESSED = 200
# Requests cannot write while a large file is rewritten, so that waits for a lull, which may never come.
QUIET_SECONDS = 600
LONGEST_WAIT_SECONDS = 86_400

_FACTS = Filters(kinds=STATEMENTS)


@dataclass(frozen=True, slots=True)
class _Step:
    """The jobs that one call covers, and their entries."""

    space: StoredSpace
    jobs: Sequence[Job]
    entries: Sequence[Entry]
    is_last: bool = False
    """No more turns are expected, so nothing stays in a buffer."""

    @property
    def ids(self) -> list[int]:
        return [entry.id for entry in self.entries]


class Stages:
    """Each stage takes some jobs of one space, works outside any transaction, and commits once.

    The worker's two threads run them, and so does any thread that consolidates. A lease keeps two of them off the same
    jobs. They share only the two models, which are thread-safe and at worst are loaded twice.
    """

    def __init__(
        self,
        store: MemoryStore,
        queue: JobQueue,
        semantic: SemanticSearch,
        options: MemoryOptions,
        helper_for: Callable[[str], HelperModel] | None,
        count: CountTokens,
    ) -> None:
        self._store, self._queue, self._semantic = store, queue, semantic
        self._search = Search(store, semantic, options)
        self._options, self._helper_for, self._count = options, helper_for, count
        # Two lanes, so that a slow helper model holds up nothing that search needs.
        self.quick: tuple[Stage, ...] = ("purge", "index", *(("embed", "link") if semantic.enabled else ("link",)))
        self.slow: tuple[Stage, ...] = ("segment",)
        if helper_for:
            self.slow = ("extract", "segment", "distill", "note", "update", "summarise")

    def runnable(self, stages: Sequence[Stage]) -> list[Stage]:
        return [stage for stage in stages if stage != "embed" or not self._semantic.is_resting]

    def run(self, lease: Lease, flush: bool) -> None:
        """One step. A failure puts its jobs back for a later try, and is raised."""
        space = self._store.space(lease.space_id)
        jobs = self._queue.jobs(lease, MAX_JOBS)
        if lease.stage == "purge":
            with self._retried(lease, jobs):
                is_busy = self._store.last_used() > time.time() - QUIET_SECONDS
                is_overdue = any(float(job.payload or 0) < time.time() - LONGEST_WAIT_SECONDS for job in jobs)
                self.purge(self._store.awaiting("purge", EVERYONE) or [space], only_if_quick=is_busy and not is_overdue)
                self._queue.postpone(lease, jobs, time.time() + QUIET_SECONDS)
            return
        with self._store.read([space]) as reader:
            entries = reader.get(job.entry_id for job in jobs)
        if orphans := {job.entry_id for job in jobs} - {entry.id for entry in entries}:
            with self._store.write(space) as writer:
                writer.dequeue(lease.stage, orphans)
        if not entries:
            return
        idle_at = space.updated + self._options.idle_seconds
        is_idle = flush or time.time() >= idle_at
        chosen = self._choose(lease.stage, entries, is_idle or len(jobs) == MAX_JOBS)
        if not chosen:
            self._queue.postpone(lease, jobs, idle_at)
            return
        # Each retry covers half as much, so that one entry that a model cannot take does not hold up the rest.
        failures = next(job.failures for job in jobs if job.entry_id == chosen[0].id)
        chosen = chosen[: max(1, len(chosen) >> failures)]
        ids = {entry.id for entry in chosen}
        step = _Step(space, [job for job in jobs if job.entry_id in ids], chosen, is_idle and len(chosen) == len(jobs))
        with self._retried(lease, step.jobs):
            getattr(self, f"_{lease.stage}")(step)

    def purge(self, spaces: Sequence[StoredSpace], only_if_quick: bool) -> None:
        """Remove what is left of forgotten entries outside the tables. Raises LogInUseError or SemanticSearchError."""
        with self._store.read(spaces) as reader:
            queued = reader.queued("purge")
        try:
            self._semantic.erase(spaces)
        except SemanticSearchError:
            self._store.scrub(only_if_quick=True)
            raise
        if self._store.scrub(only_if_quick):
            self._queue.remove("purge", (space.id for space in spaces), queued)

    @contextmanager
    def _retried(self, lease: Lease, jobs: Sequence[Job]) -> Iterator[None]:
        try:
            yield
        except StaleWorkError:
            pass
        except Exception:
            self._queue.fail(lease, jobs)
            raise

    def _choose(self, stage: Stage, entries: Sequence[Entry], now: bool) -> Sequence[Entry]:
        """What the next step covers: nothing while a buffer is filling, or while sleep-time work must wait."""
        match stage:
            case "index":
                return entries[:INDEXED_AT_ONCE]
            case "embed":
                return sorted(entries, key=lambda entry: entry.role == "tool")[:BATCH]
            case "link":
                return entries[:LINKED_AT_ONCE]
            case "distill":
                return entries[:1]
            case "segment":
                chosen, is_full = segmentation.fill(entries, segmentation.BUFFER_TOKENS, self._count)
            case "extract":
                chosen, is_full = segmentation.batch(entries, self._options.extraction_tokens, self._count)
            case "note":
                chosen, is_full = entries[:NOTED_AT_ONCE], len(entries) >= NOTED_AT_ONCE
            case "update":
                chosen, is_full = entries[:1], False
            case "summarise":
                start = min(entry.time for entry in entries)
                window = [entry for entry in entries if entry.time < start + self._options.summary_seconds]
                chosen, is_full = window[:WINDOW_ENTRIES], False
        return chosen if is_full or now else []

    def _index(self, step: _Step) -> None:
        index(self._store, step.space, step.entries)

    def _embed(self, step: _Step) -> None:
        self._semantic.embed(step.space, step.ids)

    def _link(self, step: _Step) -> None:
        pairs = []
        for entry in step.entries:
            alike = Filters(category="message") if entry.kind == "turn" else _FACTS
            neighbours = self._search.neighbours(step.space, entry, alike, LINKS)
            pairs += [(entry.id, neighbour.entry.id) for neighbour in neighbours if neighbour.is_linked]
        with self._store.write(step.space) as writer:
            writer.finish("link", step.ids)
            writer.connect("link", pairs)

    def _segment(self, step: _Step) -> None:
        vectors = self._semantic.vectors(step.space, step.ids)
        # The encoder takes a gigabyte, which only the extractor's savings repay.
        with_encoder = self._helper_for is not None and has_local_models(self._options)
        entries = [self._compressed(entry) for entry in step.entries] if with_encoder else step.entries
        segments = segmentation.segments(entries, vectors, self._attention if with_encoder else None)
        # The last topic may go on in the turns that follow.
        closed = segments if step.is_last or len(segments) == 1 else segments[:-1]
        ids = [entry.id for segment in closed for entry in segment]
        with self._store.write(step.space) as writer:
            writer.finish("segment", ids)
            for segment in closed:
                writer.update([entry.id for entry in segment], topic=segment[0].id)
            for entry in entries:
                if entry.compressed:
                    writer.update([entry.id], compressed=entry.compressed)
            if self._helper_for:
                writer.enqueue("extract", ids)

    def _extract(self, step: _Step) -> None:
        kinds = STATEMENTS if self._options.extraction == "event" else STATEMENTS[:1]
        helper = self._helper(step)
        found = [derived for kind in kinds for derived in extraction.extract(helper, step.entries, kind)]
        with self._store.write(step.space) as writer:
            writer.finish("extract", step.ids)
            ids = self._keep_statements(writer, found)
            if self._options.extraction == "event":
                writer.enqueue("summarise", ids)

    def _distill(self, step: _Step) -> None:
        task = json.loads(step.jobs[0].payload)
        with self._store.read([step.space]) as reader:
            turns = reader.get(task["turns"])
        # The objective may quote a turn that has been forgotten since.
        is_whole = len(turns) == len(task["turns"])
        found = extraction.distill(self._helper(step), task["objective"], turns, task["digest"]) if is_whole else []
        with self._store.write(step.space) as writer:
            writer.finish("distill", step.ids, turns)
            _keep(writer, found)

    def _note(self, step: _Step) -> None:
        new = [entry for entry in step.entries if not entry.is_history]
        near = (one.entry for entry in new for one in self._search.neighbours(step.space, entry, _FACTS, LINKS))
        old = list({entry.id: entry for entry in near if entry.id not in step.ids}.values())
        noted, links = evolution.annotate(self._helper(step), new, old) if new else ([], [])
        with self._store.write(step.space) as writer:
            writer.finish("note", step.ids, old)
            writer.annotate(noted)
            writer.connect("link", links)
            writer.connect("seen", ((entry.id, shown.id) for entry in noted for shown in (*new, *old)))

    def _update(self, step: _Step) -> None:
        fact = step.entries[0]
        alike = Filters(kinds=(fact.kind,))
        near = [] if fact.is_history else self._search.neighbours(step.space, fact, alike, 4 * UPDATE_QUEUE)
        # A pair is compared once, in the turn of the fact that was stored later.
        queue = [one.entry for one in near if one.may_conflict and one.entry.id < fact.id][:UPDATE_QUEUE]
        revision = evolution.revise(self._helper(step), fact, queue) if queue else evolution.Revision([], None)
        with self._store.write(step.space) as writer:
            writer.finish("update", step.ids, queue)
            for old, new in revision.retired:
                writer.supersede(old, new)
            if merged := revision.merged:
                for successor in self._keep_statements(writer, [merged]):
                    writer.update(merged.sources, superseded_by=successor)

    def _summarise(self, step: _Step) -> None:
        window = [entry for entry in step.entries if not entry.is_history]
        near = [one for entry in window for one in self._search.neighbours(step.space, entry, _FACTS, LINKS)]
        near.sort(key=lambda one: -one.overlap - (one.cosine or 0))
        related = list({one.entry.id: one.entry for one in near if one.entry.id not in step.ids}.values())
        related = related[:RELATED_ENTRIES]
        found = extraction.summarise(self._helper(step), window, related) if len(window) > 1 else []
        with self._store.write(step.space) as writer:
            writer.finish("summarise", step.ids, related)
            _keep(writer, found)

    def _keep_statements(self, writer: MemoryWriter, found: Sequence[Derived]) -> list[int]:
        ids = _keep(writer, found)
        writer.enqueue("link", ids)
        writer.enqueue("update", ids)
        if self._options.notes:
            writer.enqueue("note", ids)
        return ids

    def _helper(self, step: _Step) -> HelperModel:
        assert self._helper_for, "without a helper model these stages are never claimed"
        return self._helper_for(step.space.tenant)

    def _compressed(self, entry: Entry) -> Entry:
        if entry.compressed or entry.role == "tool":
            return entry
        return replace(entry, compressed=self._compress(entry.masked().text) or "")

    @cached_property
    def _compress(self) -> Callable[[str], str | None]:
        return load_prose_compressor(ProseOptions(rate=self._options.keep_rate, min_chars=SHORTEST_COMPRESSED))

    @cached_property
    def _attention(self) -> segmentation.Attention | None:
        try:
            with importing():
                from trimtab.adapters.models.scorers import EncoderAttention

            return EncoderAttention(ProseOptions().llmlingua2_model)
        except Exception as error:
            logger.warning("Topics are told apart by similarity alone, since the encoder did not load: %r", error)
            return None


def _keep(writer: MemoryWriter, found: Sequence[Derived]) -> list[int]:
    sources = {derived.entry.digest: derived.sources for derived in found}
    origins = {entry.id: entry.conversation for entry in writer.reader.get(ids[0] for ids in sources.values())}
    added = writer.add(analysed(replace(one.entry, conversation=origins.get(one.sources[0], "")) for one in found))
    writer.connect("source", ((entry.id, source) for entry in added for source in sources[entry.digest]))
    ids = [entry.id for entry in added]
    writer.enqueue("embed", ids)
    return ids
