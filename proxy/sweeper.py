"""Keeps the store within its retention settings."""

import logging
import time
from itertools import chain

from trimtab.adapters.store.clock import DAY, expired_before
from trimtab.adapters.store.database import Database, StoreError
from trimtab.adapters.store.retention import claim_sweep, remove_conversations, remove_ledger_rows
from trimtab.proxy.configuration import Configuration
from trimtab.proxy.periodic import Loop, Pause

SWEEP_SECONDS = 600
FIRST_SWEEP_SECONDS = 5
REST_SECONDS = 0.01  # SQLite has one writer, and no queue for those that wait

logger = logging.getLogger("trimtab")


class Sweeper:
    """It sweeps in a thread of its own, and shares nothing but the store."""

    def __init__(self, database: Database, configuration: Configuration) -> None:
        self._database, self._configuration = database, configuration
        self._loop = Loop("retention", self._try_sweep, Pause(rest=FIRST_SWEEP_SECONDS))

    def start(self) -> None:
        self._loop.start()

    def stop(self) -> None:
        self._loop.stop()

    def sweep(self, now: float) -> None:
        """Does nothing if any process on this store has swept lately."""
        if not claim_sweep(self._database, now, SWEEP_SECONDS):
            return
        kept = self._configuration.settings.retention
        rows_before = expired_before(self._database, "ledger", now, kept.ledger_days * DAY)
        idle_since = expired_before(self._database, "conversations", now, kept.conversation_days * DAY)
        for _ in chain(
            remove_ledger_rows(self._database, rows_before, kept.ledger_rows),
            remove_conversations(self._database, idle_since, kept.conversation_bytes, now),
        ):
            if not self._loop.rest(REST_SECONDS):
                return

    def _try_sweep(self) -> Pause:
        try:
            self.sweep(time.time())
        except StoreError as error:
            logger.warning("old state was not removed, and this will be tried again: %s", error)
        return Pause(rest=SWEEP_SECONDS // 10)
