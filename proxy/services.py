"""The long-lived parts of a gateway, built once from its settings."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from trimtab.adapters.dialects import DIALECTS
from trimtab.adapters.models.helper import OpenAIHelper
from trimtab.adapters.store.caches import CacheStore
from trimtab.adapters.store.database import Database
from trimtab.adapters.store.decisions import DecisionStore
from trimtab.adapters.store.ledger import Ledger
from trimtab.adapters.store.pauses import PauseStore
from trimtab.adapters.store.queries.summary import LedgerQueries
from trimtab.adapters.store.verdicts import VerdictStore
from trimtab.adapters.tokenizer import Tokenizer
from trimtab.policies.helper import HelperModel
from trimtab.policies.provider import Rules
from trimtab.proxy.background import Judge, Prose
from trimtab.proxy.bookkeeping import Bookkeeper, note_pause
from trimtab.proxy.configuration import Configuration
from trimtab.proxy.holdout import Holdout
from trimtab.proxy.logins import AcceptedTokens
from trimtab.proxy.memory.service import Memory
from trimtab.proxy.metrics import Metrics
from trimtab.proxy.observations import Observations
from trimtab.proxy.routing import join
from trimtab.proxy.settings import HelperSettings, Settings, key_in
from trimtab.proxy.tabs import Tabs

# Loading it holds the interpreter for half a second, and a client may be waiting for the first answer.
VOCABULARY_DELAY_SECONDS = 0.5


class Services:
    """Building them starts no thread and opens no connection."""

    def __init__(self, settings: Settings, port: int = 0) -> None:
        self.database = Database(settings.state_dir, settings.database)
        self.configuration = Configuration(settings, self.database, port)
        self.decisions = DecisionStore(self.database)
        self.caches = CacheStore(self.database)
        self.pauses = PauseStore(self.database)
        self.ledger = Ledger(self.database)
        self.metrics = Metrics()
        self.tabs = Tabs(self.database)
        self.holdout = Holdout(self.database, self.decisions)
        self.bookkeeper = Bookkeeper(self.ledger, self.tabs, self.metrics, self.configuration)
        self.bookkeeper.observers.append(partial(note_pause, self.pauses))
        self.tokenizer = Tokenizer()
        self.observations = Observations(self.configuration)
        self.accepted_tokens = AcceptedTokens(self.configuration)
        self.prose = Prose(self.metrics)
        self.judge = Judge(VerdictStore(self.database), self.metrics)
        helper = settings.helper
        self.helper_for: Callable[[str], HelperModel] | None = None
        if helper:
            self.helper_for = cache(partial(self._helper, helper, helper.key_variable and key_in(helper.key_variable)))
        self.memory = Memory(self.database, settings.memory, settings.state_dir, self.helper_for, self.tokenizer.count)

    @property
    def helper_rules(self) -> Rules:
        helper = self.configuration.settings.helper
        return self.configuration.catalog.rules(helper.model if helper else "")

    def queries(self, since: float | None = None, until: float | None = None, **equal: str | None) -> LedgerQueries:
        return LedgerQueries(self.database, self.configuration.catalog.tariff, since, until, **equal)

    def start(self) -> None:
        if self.configuration.settings.tokenizer == "tiktoken":
            self.tokenizer.load_in_background(after=VOCABULARY_DELAY_SECONDS)
        self.configuration.follow_store()
        self.memory.start()

    def close(self) -> None:
        self.memory.close()
        self.bookkeeper.close()
        self.database.close()

    def _helper(self, helper: HelperSettings, key: str | None, tenant: str) -> HelperModel:
        def on_usage(purpose: str, usage: dict[str, Any]) -> None:
            self.bookkeeper.helper(tenant, helper.model, self.helper_rules, purpose, usage)

        return OpenAIHelper(
            join(str(helper.base_url), "/v1", DIALECTS["chat"]), helper.model, key, helper.timeout, on_usage
        )
