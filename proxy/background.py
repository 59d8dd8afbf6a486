"""Slow work that prepares results for later rewrites. No request waits for it."""

import logging
import queue
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache
from typing import Generic, TypeVar

from trimtab.adapters.models import ml_installed
from trimtab.adapters.models.prose import load_prose_compressor
from trimtab.policies.conversation import Item, Kind
from trimtab.policies.helper import HelperModel
from trimtab.policies.lifecycle.judging import ModelEstimator, ask_model, describe_turns
from trimtab.policies.lifecycle.turns import Estimator, Verdict, split_turns
from trimtab.policies.prose import ProseOptions, is_long_prose
from trimtab.policies.reduction import ToolOutput, is_file_read
from trimtab.policies.steps import call_of
from trimtab.proxy.metrics import Metrics

QUEUED_JOBS = 16
RECENT_TURNS = 12

Result = TypeVar("Result")

logger = logging.getLogger("trimtab")


class Jobs(Generic[Result]):
    """One thread, a short queue, and the latest results. A job that finds no room is not done."""

    def __init__(self, name: str, kept: int, metrics: Metrics) -> None:
        self._name, self._kept, self._metrics = name, kept, metrics
        self._results: OrderedDict[Hashable, Result | None] = OrderedDict()
        self._queue: queue.Queue[Callable[[], Mapping[Hashable, Result | None]]] = queue.Queue(QUEUED_JOBS)
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    def __contains__(self, key: Hashable) -> bool:
        return key in self._results

    def get(self, key: Hashable) -> Result | None:
        return self._results.get(key)

    def submit(self, keys: Sequence[Hashable], job: Callable[[], Mapping[Hashable, Result | None]]) -> None:
        """Each key is tried once: a failed job is not paid for again."""
        with self._lock:
            if self._queue.full():
                return
            self._results |= dict.fromkeys(keys)
            while len(self._results) > self._kept:
                self._results.popitem(last=False)
            self._queue.put(job)
            if self._thread is None:
                self._thread = threading.Thread(target=self._work, name=self._name, daemon=True)
                self._thread.start()

    def _work(self) -> None:
        while True:
            job = self._queue.get()
            try:
                results = job()
                with self._lock:
                    self._results |= results
            except Exception as error:
                self._metrics.fail_open(self._name, error)


class Prose:
    def __init__(self, metrics: Metrics) -> None:
        self._jobs: Jobs[str] = Jobs("prose", 500, metrics)
        self._compressor = cache(load_prose_compressor)

    def prepare(self, caller: str, items: Sequence[Item], start: int, options: ProseOptions) -> None:
        for at in range(start, len(items)):
            item = items[at]
            if item.kind is Kind.RESULT and (caller, item.key) not in self._jobs and is_long_prose(item.text, options):
                call = call_of(items, at)
                if call and not is_file_read(ToolOutput(item.text, call.name, call.text)) and _has_models():
                    self._submit((caller, item.key), item.text, options)

    def ready(self, caller: str, item: Item) -> str | None:
        return self._jobs.get((caller, item.key))

    def _submit(self, key: Hashable, text: str, options: ProseOptions) -> None:
        self._jobs.submit([key], lambda: {key: self._compressor(options)(text)})


@cache
def _has_models() -> bool:
    if not ml_installed():
        logger.info("prose compression is off, because the `ml` extra is not installed")
    return ml_installed()


class Judge:
    """A verdict belongs to the hash of the history up to its turn's end, and so to one caller and one lineage."""

    def __init__(self, metrics: Metrics) -> None:
        self._jobs: Jobs[Verdict] = Jobs("helper", 20_000, metrics)

    def estimator(self, links: Sequence[bytes]) -> Estimator:
        return ModelEstimator(lambda turn: self._jobs.get(links[turn.end]))

    def prepare(
        self, model: HelperModel, items: Sequence[Item], links: Sequence[bytes], batch: int, summarize: bool
    ) -> None:
        *ended, _ = split_turns(items, range(len(items)))
        recent = range(max(len(ended) - RECENT_TURNS, 0), len(ended))
        first = max((at + 1 for at in recent if links[ended[at].end] in self._jobs), default=recent.start)
        turns = ended[first : first + batch]
        if len(turns) == batch:
            keys = [links[turn.end] for turn in turns]
            described = describe_turns(items, turns, ended[first - 1] if first else None)
            self._jobs.submit(keys, lambda: dict(zip(keys, ask_model(model, described, summarize), strict=True)))
