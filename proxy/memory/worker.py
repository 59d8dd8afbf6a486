"""Runs the stages in the background, or to the end on request."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from trimtab.adapters.memory.queue import LEASE_SECONDS, Lease, Queue, Stage
from trimtab.adapters.store.database import StoreError
from trimtab.proxy.memory.stages import Stages

logger = logging.getLogger(__name__)

POLL_SECONDS = 5.0
STOP_SECONDS = 3.0
REST_PER_WORK = 2
LONGEST_REST_SECONDS = 20.0


class Worker:
    def __init__(self, queue: Queue, stages: Stages, chores: Callable[[], None]) -> None:
        self._queue = queue
        self._stages = stages
        self._chores = chores
        self._stopping = threading.Event()
        self._lanes: list[tuple[threading.Thread, threading.Event]] = []

    def start(self) -> None:
        for stages, chores in ((self._stages.quick, self._chores), (self._stages.slow, lambda: None)):
            alarm = threading.Event()
            thread = threading.Thread(target=self._serve, args=(stages, chores, alarm), name="memory", daemon=True)
            self._lanes.append((thread, alarm))
            thread.start()

    def wake(self) -> None:
        for _, alarm in self._lanes:
            alarm.set()

    def stop(self) -> None:
        """A step that outlasts the wait is abandoned, and taken up again when its lease runs out."""
        self._stopping.set()
        self.wake()
        deadline = time.monotonic() + STOP_SECONDS
        for thread, _ in self._lanes:
            thread.join(max(0, deadline - time.monotonic()))

    def drain(self, space_ids: Sequence[int]) -> None:
        """Flush every buffer of these spaces and run every stage. The first failure is raised."""
        self._queue.hasten(space_ids)
        # Stage by stage, so that the batches are as full as they can be.
        for stage in ("embed", "segment", "extract", "distill", "update", "note", "summarise", "embed", "link"):
            if stage not in (*self._stages.quick, *self._stages.slow):
                continue
            while self._queue.backlog(space_ids).get(stage):
                if not self._step([stage], space_ids):
                    # Another process is on it.
                    time.sleep(0.1)
                    self._queue.hasten(space_ids)

    def _serve(self, stages: Sequence[Stage], chores: Callable[[], None], alarm: threading.Event) -> None:
        # The slow lane mostly waits for the helper model, which calls for no rest.
        clock = time.monotonic if stages is self._stages.quick else time.thread_time
        alarm.wait(POLL_SECONDS)
        while not self._stopping.is_set():
            alarm.clear()
            started = clock()
            try:
                chores()
                worked = self._step(self._stages.runnable(stages))
            except Exception as error:
                if not self._stopping.is_set():
                    logger.warning("Background work on memory failed, and will be tried again: %r", error)
                self._stopping.wait(POLL_SECONDS)
                continue
            if worked:
                # Requests share the interpreter with this thread, so it rests for most of the time.
                self._stopping.wait(min(REST_PER_WORK * (clock() - started), LONGEST_REST_SECONDS))
            else:
                alarm.wait(POLL_SECONDS)

    def _step(self, stages: Sequence[Stage], flushed: Sequence[int] | None = None) -> bool:
        lease = self._queue.claim(stages, flushed)
        if lease:
            with self._holding(lease):
                self._stages.run(lease, flush=flushed is not None)
        return lease is not None

    @contextmanager
    def _holding(self, lease: Lease) -> Iterator[None]:
        done = threading.Event()

        def renew() -> None:
            while not done.wait(LEASE_SECONDS / 3):
                with suppress(StoreError):
                    self._queue.renew(lease)

        threading.Thread(target=renew, name="memory-lease", daemon=True).start()
        try:
            yield
        finally:
            done.set()
            self._queue.release(lease)
