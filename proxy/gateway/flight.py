"""One request in flight, and the plan for what goes upstream."""

import random
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field
from enum import Enum, auto

import httpx2
from msgspec.structs import replace
from starlette.datastructures import Headers

from trimtab.adapters.dialects.base import Dialect, RawHeaders
from trimtab.adapters.dialects.document import Document
from trimtab.adapters.dialects.jsontext import Json, TooDeepError
from trimtab.adapters.dialects.overheard import Overheard
from trimtab.adapters.dialects.reply import Reply
from trimtab.adapters.dialects.writing import UNTOUCHED, write
from trimtab.adapters.store.decisions import StoredDecision
from trimtab.adapters.store.ledger import Row
from trimtab.policies.accounts.charges import Usage
from trimtab.policies.conversation import Conversation, Item, Kind, chain, digest, lazy
from trimtab.policies.decision import Addition, Outbound
from trimtab.policies.holdout import HELD_OUT, Draw
from trimtab.policies.lifetimes import rewritten_share
from trimtab.policies.provider import Feature, Rules
from trimtab.policies.worksheet import Inputs, Outcome
from trimtab.proxy.identity import Caller
from trimtab.proxy.metrics import Metrics
from trimtab.proxy.origin import Origin
from trimtab.proxy.routing import Target

OFF = "off"


class Reason(Enum):
    """Why a call goes upstream."""

    PLANNED = auto()
    SHRUNK = auto()  # the planned prompt did not fit
    WITHOUT_THINKING = auto()
    ORIGINAL = auto()  # the edits were refused
    RECALLED = auto()  # a further round, with the answers to recalls
    ORIGINAL_AFTER_RECALL = auto()


@dataclass(frozen=True)
class Parsed:
    """What is known of a request once its body has been read."""

    document: Document
    caller: Caller
    rules: Rules  # with the lifetime that the client asks for
    prices: Rules  # without
    endpoint: str  # the upstream, format and model, under which their answers are remembered
    subscription: bool = False
    origin: Origin = field(default_factory=Origin)
    draw: Draw = field(default_factory=Draw)

    def with_draw(self, draw: Draw) -> "Parsed":
        """Unlike `dataclasses.replace`, it keeps the links."""
        drawn = copy(self)
        vars(drawn)["draw"] = draw
        return drawn

    def links(self) -> list[bytes]:
        """The hash of each prefix of the history, as far as that is sure to recur."""
        return self.all_links[: self.document.conversation.length + 1]

    @lazy
    def all_links(self) -> list[bytes]:
        return chain(self._scope, self.document.conversation)

    @property
    def lineage(self) -> str:
        """The name of a history that starts here."""
        return digest("conversation", self.all_links[self.document.conversation.length].hex()).hex()[:12]

    def continuation(self, response_id: str) -> bytes | None:
        """The first link of a request that goes on from this one's reply, if the provider keeps that."""
        if self.document.options.get("conversation"):
            return self.all_links[0]
        return digest(self._scope, response_id) if response_id and self.document.conversation.stored else None

    @property
    def _scope(self) -> str:
        return f"{self.caller.key} {self.document.dialect.name}"

    @property
    def pause_key(self) -> str:
        """What counts as a pause depends on the lifetime, so a caller has a record for each."""
        return f"{self.caller.key} {self.rules.lifetime}"

    @property
    def renewal_fields(self) -> Json | None:
        """None where this request's cache may not, or cannot, be renewed."""
        document, rules = self.document, self.rules
        conversation, dialect = document.conversation, document.dialect
        # The models that sell a longer lifetime are those that take a renewal, in their makers' own formats.
        offered = rules.long_lifetime and rules.breakpoint_field and dialect.name in rules.formats
        repeatable = not (conversation.compacting or conversation.continues or conversation.unknown)
        allowed = offered and repeatable and conversation.tokens >= rules.minimum and not self.subscription
        return dialect.renewal_fields(document.options.get) if allowed else None


@dataclass(frozen=True)
class Plan:
    parsed: Parsed
    inputs: Inputs
    links: Sequence[bytes]  # the hash of each prefix of the history
    outcome: Outcome
    stored: StoredDecision | None  # the outcome's decision in the store, if it is there or is about to be
    unsaved_since: StoredDecision | None = None  # it changes nothing about this one, and is saved once it has been sent

    @property
    def conversation(self) -> Conversation:
        return self.parsed.document.conversation

    @property
    def edited(self) -> bool:
        return self.outcome.outbound != UNTOUCHED

    @property
    def exceeds_max_context(self) -> bool:
        return self.outcome.sent_tokens > (self.inputs.mode.max_context or self.outcome.sent_tokens)

    @property
    def rules(self) -> Rules:
        """With the lifetime that this request asks for."""
        return self.inputs.rules.for_lifetime(self.outcome.outbound.lifetime or None)

    def renewals(self, lifetime: float, usage: Usage) -> int:
        """How many are worth making after this request. Most first requests stay the only ones, and get none."""
        if not (self.outcome.decision.resends and lifetime):
            return 0
        # What lies behind the last breakpoint goes up with each renewal, at the full price.
        reported = 0 if usage.written is None else usage.prompt - (usage.cached or 0) - usage.written
        uncached = max(reported, self.conversation.trailing_tokens)
        read = self.rules.read + uncached / max(usage.prompt - uncached, 1)
        rules = self.rules.model_copy(update={"lifetime": lifetime, "read": read})
        return self.inputs.pauses.renewals(rules, rewritten_share(self.inputs.mode))

    @property
    def features(self) -> set[Feature]:
        """The optional things in this request that the client did not put there."""
        outbound, document = self.outcome.outbound, self.parsed.document
        used = {
            Feature.CACHE_KEY: outbound.cache_key,
            Feature.BREAKPOINTS: outbound.breakpoints or outbound.system_breakpoints,
            Feature.LATE_SYSTEM: outbound.closing and outbound.closing.kind is Kind.SYSTEM,
            Feature.LIFETIME: outbound.lifetime,
            Feature.DROP_THINKING: outbound.drop_thinking,
            Feature.USAGE: self._asks_usage and document.dialect.usage_fields(document.options.get),
        }
        return {feature for feature, present in used.items() if present}

    def write(self, outbound: Outbound) -> bytes:
        return write(self.parsed.document, outbound, self._asks_usage)

    def continued(self, hidden: Sequence[Addition], forbid_tools: bool) -> bytes:
        """The same request, followed by the calls that the gateway has answered."""
        return self.write(replace(self.outcome.outbound, tail=tuple(hidden), forbid_tools=forbid_tools))

    def attempt(self, reason: Reason) -> "Attempt":
        return Attempt(self.write(self.outcome.outbound), self, reason)

    @property
    def _asks_usage(self) -> bool:
        # Both arms of the holdout have to be measured.
        return (self.edited or bool(self.parsed.draw.arm)) and Feature.USAGE not in self.inputs.refused


@dataclass(frozen=True)
class Attempt:
    body: bytes
    plan: Plan | None
    reason: Reason = Reason.PLANNED


@dataclass
class Flight:
    """The request's task owns it, and hands it to the ledger's thread at the end.

    A thread that works for it may outlive a deadline or a hang-up. So it returns its result, and touches only
    `parsed`, which is the same whoever sets it, and `failures`, to which it appends.
    """

    target: Target
    headers: Headers
    body: bytes
    mode: str
    metrics: Metrics
    tenant: str = ""
    time: float = field(default_factory=time.time)
    lot: bytes = field(default_factory=lambda: random.randbytes(16))  # draws an arm, and names a new run
    row: Row = field(default_factory=lambda: Row(0, ""))  # the ledger's thread fills it in
    crowded: bool = False  # it follows hard on another request, so extra work that saves delay would only add some
    parsed: Parsed | None = None
    plan: Plan | None = None  # without one, the client's own request goes up
    response: httpx2.Response | None = None  # the latest, which may still be open
    sent: tuple[RawHeaders, bytes] | None = field(default=None, repr=False)  # for the first round, if it may be renewed
    reply: Reply | None = None
    overheard: Overheard | None = None  # the latest round, where the conversation is to be known by it
    seconds: float = 0.0
    status: int = 499  # until something is answered: the client hung up
    recalls: int = 0
    recalled: list[Item] = field(default_factory=list)  # the calls that the gateway answered
    repeated: tuple[int, ...] = ()  # the places of calls that read something again. The ledger's thread sets it
    failures: list[str] = field(default_factory=list)
    # What the upstream's refusals of this request have shown.
    refused: frozenset[Feature] = frozenset()
    overflowed: int = 0  # the size of a prompt that did not fit
    thinking_refused: bool = False
    recall_refused: bool = False

    @property
    def dialect(self) -> Dialect:
        return self.target.address.dialect

    @property
    def stays_out(self) -> bool:
        return self.mode == OFF or (self.parsed is not None and self.parsed.draw.arm == HELD_OUT)

    @property
    def options(self) -> Json:
        return self.parsed.document.options if self.parsed else {}

    @property
    def usages(self) -> list[Usage]:
        return self.reply.usages if self.reply else []

    @contextmanager
    def fail_open(self, stage: str, catching: type[Exception] = Exception) -> Iterator[None]:
        """The boundary for whatever a request can do without: it is counted and logged, and the request goes on."""
        try:
            yield
        except TooDeepError:
            raise  # the client's fault, and a stated limit
        except catching as error:
            self.note_failure("deadline" if isinstance(error, TimeoutError) else stage, error)

    def note_failure(self, stage: str, cause: BaseException | str) -> None:
        self.failures.append(stage)
        self.metrics.fail_open(stage, cause)
