"""Prometheus metrics, and the one place where a fallback is counted and logged."""

import logging
import os
import traceback
from pathlib import Path

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from trimtab.adapters.store.database import StoreError
from trimtab.adapters.store.ledger import RENEWAL, TOKEN_KINDS, Row
from trimtab.policies.helper import HelperError
from trimtab.policies.redaction import redact

# Where workers share their figures. prometheus_client reads this when it is imported.
SHARED_FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
# The messages of other errors may quote a conversation or a header, and the log may be a file.
_QUOTABLE = (StoreError, HelperError, OSError)

logger = logging.getLogger("trimtab")


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()

        def counter(name: str, summary: str, *labels: str) -> Counter:
            return Counter(f"trimtab_{name}", summary, labels, registry=registry)

        self._requests = counter("requests", "Requests answered.", "dialect", "status")
        self._tokens = counter("tokens", "Tokens, as the provider reported them.", "kind")
        self._dollars = counter("dollars", "Spent, with recalls, renewals and the helper model.")
        self._direct = counter("estimated_direct_dollars", "An estimate of the same requests without the gateway.")
        self._rewrites = counter("rewrites", "Rewrites of history.")
        self._recalls = counter("recalls", "Calls that the gateway answered itself.")
        self._renewals = counter("renewals", "Calls that only renewed a cache.")
        self._misses = counter("cache_misses", "Cache misses that the gateway did not cause.")
        self._paused = counter("paused_requests", "Requests that got no new edits, since the upstream had refused one.")
        self._dropped = counter("dropped_reasoning_requests", "Requests from which the provider dropped reasoning.")
        self._fail_opens = counter("fail_opens", "Fallbacks, by the stage that failed.", "stage")
        self.refusals = counter("refusals", "Requests that were not admitted.", "status")
        self.tasks = Gauge(
            "trimtab_tasks", "Tasks on the event loops, once a second.", registry=registry, multiprocess_mode="livesum"
        )
        self.delay = Histogram(
            "trimtab_delay_seconds",
            "From a request's last byte to the call upstream.",
            buckets=(0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.5, 2.5, 10),
            registry=registry,
        )

    def exposition(self) -> bytes:
        """The sums over all workers, past ones included, whichever of them is asked."""
        if SHARED_FOLDER_VARIABLE not in os.environ:
            return generate_latest(self.registry)
        shared = CollectorRegistry()
        MultiProcessCollector(shared)  # type: ignore[no-untyped-call]
        return generate_latest(shared)

    def observe(self, row: Row) -> None:
        self._dollars.inc(row.dollars(row.cost))
        self._renewals.inc(row.purpose == RENEWAL)
        if row.purpose:
            return
        self._requests.labels(row.dialect, row.status).inc()
        for kind in TOKEN_KINDS:
            self._tokens.labels(kind).inc(getattr(row, kind) or 0)
        # A row that corrects earlier ones can be negative, and a counter cannot fall.
        self._direct.inc(max(row.dollars(row.direct_cost), 0))
        self._rewrites.inc(row.rewrite is not None)
        self._recalls.inc(row.recalls)
        self._misses.inc(bool(row.miss))
        self._paused.inc(row.paused)
        self._dropped.inc(row.dropped > 0)

    def fail_open(self, stage: str, cause: BaseException | str) -> None:
        self._fail_opens.labels(stage).inc()
        if isinstance(cause, BaseException):
            frames = traceback.extract_tb(cause.__traceback__)[-1:]
            place = "".join(f" at {Path(frame.filename).name}:{frame.lineno}" for frame in frames)
            cause = type(cause).__name__ + place + (f": {cause}" if isinstance(cause, _QUOTABLE) else "")
        logger.warning("failing open (%s): %a", stage, redact(cause[:1_000])[:300])
