"""Keeps the store within its retention settings."""

import logging
import threading
import time
from itertools import chain

from trimtab.adapters.store.database import Database, StoreError
from trimtab.adapters.store.retention import claim_sweep, remove_conversations, remove_ledger_rows
from trimtab.proxy.configuration import Configuration

SWEEP_SECONDS = 600
FIRST_SWEEP_SECONDS = 5
REST_SECONDS = 0.01  # SQLite has one writer, and no queue for those that wait
DAY = 86_400

logger = logging.getLogger("trimtab")


class Sweeper:
    def __init__(self, database: Database, configuration: Configuration) -> None:
        self._database, self._configuration = database, configuration
        self._stopping = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._work, name="retention", daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()

    def sweep(self, now: float) -> None:
        """Does nothing if any process on this store has swept lately."""
        if not claim_sweep(self._database, now, SWEEP_SECONDS):
            return
        kept = self._configuration.settings.retention
        for _ in chain(
            remove_ledger_rows(self._database, now - kept.ledger_days * DAY, kept.ledger_rows),
            remove_conversations(self._database, now - kept.conversation_days * DAY, kept.conversation_bytes),
        ):
            if self._stopping.wait(REST_SECONDS):
                return

    def _work(self) -> None:
        pause = FIRST_SWEEP_SECONDS
        while not self._stopping.wait(pause):
            pause = SWEEP_SECONDS // 10
            try:
                self.sweep(time.time())
            except StoreError as error:
                logger.warning("old state was not removed, and this will be tried again: %s", error)
