"""What the policies are told about one request, and what they hand back."""

from collections.abc import Callable
from dataclasses import dataclass, field

from trimtab.policies.conversation import CountTokens, Item, estimate_tokens
from trimtab.policies.decision import Decision, Outbound
from trimtab.policies.mode import Mode
from trimtab.policies.provider import Rules
from trimtab.policies.recall.exchange import Exchange
from trimtab.policies.rewrite.tasks import Estimator, StructuralEstimator, Task

# Things that the gateway adds and that an upstream may turn out to refuse.
CACHE_KEY, BREAKPOINTS, LATE_SYSTEM, USAGE = "cache_key", "breakpoints", "late_system", "usage"


@dataclass(frozen=True)
class Inputs:
    mode: Mode
    rules: Rules
    now: float
    name: str = ""  # for a conversation that starts here; it differs between callers
    caller: str = ""
    thread: str = ""  # where memory belongs to a thread, and not to an identity
    count: CountTokens = estimate_tokens
    exchanges: tuple[tuple[range, Exchange], ...] = ()  # hidden recalls, by the reply that they belong to
    refused: frozenset[str] = frozenset()
    keep_attribution: bool = False
    limit: int | None = None  # a size that the provider has just shown to be needed
    thinking_refused: bool = False  # the provider has just found signed thinking behind a changed prefix
    replay_only: bool = False
    may_write_memory: bool = True
    estimator: Estimator = field(default_factory=StructuralEstimator)
    compressed: Callable[[Item], str | None] = lambda item: None
    recollect: Callable[[Decision, str], str] | None = None  # memories for a message, as a block


@dataclass(frozen=True)
class Rewrite:
    reason: str
    start: int  # the item at which the prompt first differs
    saving: int  # tokens
    rent: float = 0.0  # this and the price are in ordinary input tokens
    price: float = 0.0


@dataclass(frozen=True)
class Outcome:
    decision: Decision
    outbound: Outbound
    sent_tokens: int
    expected_cached: int  # of the tokens sent
    direct_cached: int  # of the client's tokens, had they gone up as they were
    could_cache: int = 0  # of the tokens sent, those that the last request sent too
    absorbed: bool = False  # the client changed its head, and what goes upstream did not change
    whole: bool = False  # the full history goes up in place of the shortened one
    miss: str = ""  # why the cache cannot be hit, where the gateway is not the cause
    rewrite: Rewrite | None = None
    tasks: list[Task] = field(default_factory=list)
