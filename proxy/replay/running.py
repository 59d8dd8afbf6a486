"""Replaying many logs, on all processors where that pays."""

import os
import signal
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import cache
from multiprocessing import get_context

from trimtab.adapters.agents.log_sources import NoConversationError, Source, read_log
from trimtab.adapters.agents.logs import LogError
from trimtab.adapters.dialects import DIALECTS
from trimtab.policies.provider import Rules
from trimtab.policies.replay.sample import sample_session
from trimtab.policies.replay.simulation import Replayed, Simulation
from trimtab.policies.replay.strategies import Compression, Direct, KeepLast, Strategy, Summarization, ThroughGateway
from trimtab.proxy.configuration import Catalog
from trimtab.proxy.settings import Settings

DIRECT, KEEP_LAST, SUMMARY, COMPRESSION = "direct", "keep_last", "summary", "compression"
LOGS_PER_PROCESS = 4  # fewer do not repay its start
MOST_PROCESSES = 8


@dataclass(frozen=True)
class Result:
    """Of one log."""

    title: str = ""
    requests: list[Replayed] = field(default_factory=list)
    skipped: int = 0
    copies_history: bool = False
    problem: LogError | None = None


@dataclass(frozen=True)
class ReplayJob:
    settings: Settings
    model: str | None
    compare: bool
    keep_last: int
    summary_at: int

    def simulation(self) -> Simulation:
        catalog = Catalog(self.settings)
        strategies: dict[str, Strategy] = {DIRECT: Direct()}
        strategies |= {name: ThroughGateway(mode) for name, mode in catalog.modes.items()}
        if self.compare:
            strategies |= {KEEP_LAST: KeepLast(self.keep_last), SUMMARY: Summarization(self.summary_at)}
            strategies[COMPRESSION] = Compression()

        @cache
        def native_rules(model: str) -> Rules:
            """Those of the provider's own API, whatever form the log has."""
            each = [catalog.rules(model, dialect) for dialect in DIALECTS.values()]
            return next((rules for rules in each if rules.breakpoint_field), each[0])

        return Simulation(strategies, native_rules, self.model)

    def sample(self) -> Result:
        return Result("generated sample", list(self.simulation().run(sample_session())))

    def one(self, source: Source) -> Result:
        try:
            log = read_log(source)
            requests = list(self.simulation().run(log.messages))
        except LogError as error:
            return Result(problem=error)
        except Exception as error:  # one odd log must not cost the result of hundreds
            return Result(problem=LogError(f"replay failed on it ({error!r})"))
        problem = None if requests else NoConversationError("it holds no request that a model answered")
        return Result(log.title, requests, log.skipped, log.copies_history, problem)

    def each(self, sources: Sequence[Source]) -> Iterator[Result]:
        """In the order of `sources`."""
        processes = min(os.cpu_count() or 1, MOST_PROCESSES, len(sources) // LOGS_PER_PROCESS)
        if processes < 2:
            yield from map(self.one, sources)
            return
        # Ctrl-C is the parent's to handle. Forking is not safe beside the progress bar's thread.
        pool = ProcessPoolExecutor(processes, get_context("spawn"), _ignore_interrupts)
        try:
            yield from pool.map(self.one, sources)
        finally:
            pool.shutdown(cancel_futures=True)


def _ignore_interrupts() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
