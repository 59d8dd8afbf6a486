"""One request on its way through the gateway."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from trimtab.adapters.dialects.base import Dialect
from trimtab.adapters.dialects.document import Document
from trimtab.adapters.dialects.writing import UNTOUCHED, write
from trimtab.adapters.store.decisions import StoredDecision
from trimtab.policies.accounting import Usage
from trimtab.policies.conversation import Kind
from trimtab.policies.decision import Addition, Outbound
from trimtab.policies.inputs import BREAKPOINTS, CACHE_KEY, LATE_SYSTEM, USAGE, Inputs, Outcome
from trimtab.policies.provider import Rules
from trimtab.proxy.identity import Caller

OFF = "off"


@dataclass(frozen=True)
class Plan:
    """What goes upstream. Without an outcome, it is the client's own request."""

    body: bytes
    rules: Rules = field(default_factory=Rules)
    document: Document | None = None
    caller: Caller | None = None
    subject: str = ""  # the upstream, format and model, under which their habits are remembered
    outbound: Outbound = UNTOUCHED
    outcome: Outcome | None = None
    situation: Inputs | None = None
    known: StoredDecision | None = None  # the stored form of the outcome's decision
    links: Sequence[bytes] = ()

    @property
    def edited(self) -> bool:
        return self.outbound != UNTOUCHED

    @property
    def features(self) -> set[str]:
        """The optional things in this request that the client did not put there."""
        outbound = self.outbound
        used = {
            CACHE_KEY: outbound.cache_key,
            BREAKPOINTS: outbound.marks or outbound.system_marks,
            LATE_SYSTEM: any(note.kind is Kind.SYSTEM for note in outbound.tail),
            USAGE: self.asks_usage and self.document and self.document.dialect.usage_fields(self.document.options.get),
        }
        return {feature for feature, present in used.items() if present}

    @property
    def asks_usage(self) -> bool:
        return self.edited and self.situation is not None and USAGE not in self.situation.refused

    def continued(self, hidden: Sequence[Addition], forbid_tools: bool = False) -> bytes:
        """The same request, followed by the calls that the gateway has answered."""
        assert self.document
        outbound = replace(self.outbound, tail=(*self.outbound.tail, *hidden), forbid_tools=forbid_tools)
        return write(self.document, outbound, self.asks_usage)


@dataclass
class Call:
    dialect: Dialect
    headers: Mapping[str, str]
    body: bytes
    base_url: str
    mode: str
    tenant: str = ""
    route: str | None = None
    time: float = field(default_factory=time.time)
    plan: Plan = field(init=False)
    status: int = 499  # until something is answered: the client hung up
    usages: list[Usage] = field(default_factory=list)
    recalls: int = 0
    fail_opens: int = 0
    # What the upstream's refusals of this request have shown.
    refused: frozenset[str] = frozenset()
    limit: int | None = None
    thinking_refused: bool = False

    def __post_init__(self) -> None:
        self.plan = Plan(self.body)
