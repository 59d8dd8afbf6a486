"""Slow work that prepares results for later rewrites. No request waits for it."""

import logging
import queue
import threading
from collections.abc import Callable, Sequence
from functools import cache, partial

from cachetools import FIFOCache

from trimtab.adapters.models import ml_installed
from trimtab.adapters.models.prose import load_prose_compressor
from trimtab.adapters.store.verdicts import VerdictStore
from trimtab.policies.conversation import Item
from trimtab.policies.helper import HelperModel
from trimtab.policies.prose import ProseOptions, is_long_prose
from trimtab.policies.reduction import is_file_read
from trimtab.policies.reduction.purpose import ToolOutput
from trimtab.policies.rewrite.judging import ask_model, describe_turns
from trimtab.policies.rewrite.tasks import Verdicts
from trimtab.policies.steps import calls_of, split_turns
from trimtab.proxy.metrics import Metrics

QUEUED_JOBS = 16
KEPT_TEXTS = 300
RECENT_TURNS = 12

logger = logging.getLogger("trimtab")


class Jobs:
    """One thread and a short queue. A job that finds no room is not done."""

    def __init__(self, name: str, metrics: Metrics) -> None:
        self._name, self._metrics = name, metrics
        self._queue: queue.Queue[Callable[[], None]] = queue.Queue(QUEUED_JOBS)
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    def submit(self, job: Callable[[], None]) -> None:
        with self._lock:
            if not self._queue.full():
                self._queue.put(job)
            if self._thread is None:
                self._thread = threading.Thread(target=self._work, name=self._name, daemon=True)
                self._thread.start()

    def join(self) -> None:
        self._queue.join()

    def _work(self) -> None:
        while True:
            job = self._queue.get()
            try:
                job()
            except Exception as error:
                self._metrics.fail_open(self._name, error)
            finally:
                del job
                self._queue.task_done()


class Prose:
    """Results stay in this process, under a lock. One that is used becomes part of a stored decision."""

    def __init__(self, metrics: Metrics) -> None:
        self.jobs = Jobs("prose", metrics)
        self._ready: FIFOCache[tuple[str, bytes], str | None] = FIFOCache(KEPT_TEXTS)
        self._lock = threading.Lock()
        self._compressor = cache(load_prose_compressor)

    def prepare(self, caller: str, items: Sequence[Item], start: int, options: ProseOptions) -> None:
        for at, call in sorted(calls_of(items, range(start, len(items))).items()):
            item = items[at]
            is_prose = is_long_prose(item.text, options)
            if is_prose and not is_file_read(ToolOutput(item.text, call.name, call.text)) and _has_models():
                self.jobs.submit(partial(self._compress, caller, item, options))

    def ready(self, caller: str) -> dict[bytes, str]:
        """By item key."""
        with self._lock:
            return {key: text for (owner, key), text in self._ready.items() if owner == caller and text}

    def _compress(self, caller: str, item: Item, options: ProseOptions) -> None:
        if (caller, item.key) not in self._ready:  # no other thread writes
            text = self._compressor(options)(item.text)
            with self._lock:
                self._ready[caller, item.key] = text


@cache
def _has_models() -> bool:
    if not ml_installed():
        logger.info("prose compression is off, because the `ml` extra is not installed")
    return ml_installed()


class Judge:
    def __init__(self, store: VerdictStore, metrics: Metrics) -> None:
        self.jobs = Jobs("helper", metrics)
        self._store = store

    def verdicts(self, items: Sequence[Item], links: Sequence[bytes]) -> Verdicts:
        """Those that have arrived. Blocks."""
        ends = [turn.end for turn in split_turns(items, range(len(links) - 1))]
        found = self._store.find([links[end] for end in ends]) if ends else {}
        return {end: verdict for end in ends if (verdict := found.get(links[end]))}

    def prepare(
        self,
        model: HelperModel,
        conversation: str,
        items: Sequence[Item],
        links: Sequence[bytes],
        batch: int,
        summarize: bool,
    ) -> None:
        """Ask about the next batch of ended turns. A batch that fails is not paid for again."""

        def judge() -> None:
            *ended, _ = split_turns(items, range(len(items)))
            recent = range(max(len(ended) - RECENT_TURNS, 0), len(ended))
            claimed = self._store.find([links[ended[at].end] for at in recent])
            first = max((at + 1 for at in recent if links[ended[at].end] in claimed), default=recent.start)
            turns = ended[first : first + batch]
            keys = [links[turn.end] for turn in turns]
            if len(turns) == batch and self._store.claim(keys, conversation):
                verdicts = ask_model(
                    model, describe_turns(items, turns, ended[first - 1] if first else None), summarize
                )
                self._store.save(dict(zip(keys, verdicts, strict=True)))

        self.jobs.submit(judge)
