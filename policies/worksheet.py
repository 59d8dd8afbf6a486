"""What the policies are told about one request, what they work on, and what they hand back."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from trimtab.policies.cache import HEAD, Cache, CacheHit, Forecast
from trimtab.policies.conversation import Conversation, CountTokens, estimate_tokens
from trimtab.policies.decision import Decision, Outbound
from trimtab.policies.memory.spaces import Scope
from trimtab.policies.mode import Mode
from trimtab.policies.pauses import Pauses
from trimtab.policies.provider import Feature, Rules
from trimtab.policies.recall.exchange import Exchange
from trimtab.policies.reduction import Repacked
from trimtab.policies.rewrite.tasks import Task, Verdicts
from trimtab.policies.stabilizer import StableHead

OVERFLOW, FREE = "overflow", "free: "  # a reason for a rewrite, and how others begin


@dataclass(frozen=True)
class Rewrite:
    reason: str
    start: int  # the item at which the prompt first differs
    saving: int  # tokens
    rent: float = 0.0  # this and the price are in ordinary input tokens
    price: float = 0.0

    @property
    def is_free(self) -> bool:
        return self.reason.startswith(FREE)


@dataclass(frozen=True)
class LateRewrite:
    """It was never sent, because the deadline passed first."""

    base: Decision  # that it started from
    decision: Decision
    rewrite: Rewrite


@dataclass(frozen=True)
class Inputs:
    """All that comes from outside the request. It is fetched beforehand, so that deciding needs no I/O."""

    mode: Mode
    rules: Rules
    now: float
    name: str = ""  # for a conversation that starts here; it differs between callers
    caller: str = ""
    memory: Scope = field(default_factory=Scope)
    count: CountTokens = estimate_tokens
    exchanges: tuple[tuple[range, Exchange], ...] = ()  # hidden recalls, by the reply that they belong to
    verdicts: Verdicts = field(default_factory=dict)
    compressed: Mapping[bytes, str] = field(default_factory=dict)  # prose that a model has shortened, by item key
    refused: frozenset[Feature] = frozenset()
    cache: Cache | None = None  # what the provider holds. Without it, what the previous decision implies
    pauses: Pauses = field(default_factory=Pauses)
    warms: bool = False  # the cache is renewed during a pause
    keep_attribution: bool = False
    limit: int | None = None  # a size that the provider has just shown to be needed
    thinking_refused: bool = False  # the provider has just found signed thinking behind a changed prefix
    replay_only: bool = False
    late: LateRewrite | None = None  # for a prefix of this history
    calm: bool = False  # the history of the previous decision was found to be far from a rewrite
    repacked: dict[int, Repacked] | None = None  # by result, where one request is decided in several modes

    def bound_end(self, conversation: Conversation) -> int:
        """The index after the last thinking that a change in front of it would invalidate, or 0."""
        return 0 if self.rules.binding == "none" else conversation.reasoning_end


@dataclass
class Worksheet:
    """A decision in the making. It belongs to one thread."""

    conversation: Conversation
    previous: Decision | None
    inputs: Inputs
    decision: Decision
    head: StableHead
    hit: CacheHit
    rewrite: Rewrite | None = None
    tasks: list[Task] = field(default_factory=list)
    took_up_late: bool = False
    held_by_thinking: bool = False  # a rewrite would have been made, but for the thinking that it costs

    @property
    def may_edit(self) -> bool:
        return not self.inputs.replay_only and not self.decision.is_paused

    @property
    def may_choose_to_omit(self) -> bool:
        """Not from what a summary is about to replace, nor where the model cannot call the recall tool just now."""
        return self.may_omit and self.conversation.can_recall and not self.conversation.compacting

    @property
    def bound_end(self) -> int:
        return self.inputs.bound_end(self.conversation)

    @property
    def may_omit(self) -> bool:
        """Only if the text can be had back: from the client's next request, and from memory where that is on.

        Not where something unknown may have changed what the history means.
        """
        kept = self.inputs.memory.may_write or not self.inputs.mode.eviction.enabled
        return self.may_edit and self.conversation.is_in_hand(self.decision.resends) and kept

    @property
    def is_long(self) -> bool:
        return self.conversation.shown_tokens >= self.inputs.mode.keep.start_tokens

    @property
    def had_recall(self) -> bool:
        return self.previous is not None and self.previous.recall

    @property
    def kept_until(self) -> int:
        """How far the cache will be read, after the changes so far."""
        if self.decision.recall != self.had_recall:
            return self.hit.kept_until(HEAD)
        return self.hit.kept_until(self.rewrite.start if self.rewrite else self.hit.end)


@dataclass(frozen=True)
class Outcome:
    decision: Decision
    outbound: Outbound
    sent_tokens: int
    cached: Forecast
    whole: bool = False  # the full history goes up in place of the shortened one
    rewrite: Rewrite | None = None
    took_up_late: bool = False  # the rewrite is `Inputs.late`, and memory already has what that took out
    tasks: list[Task] = field(default_factory=list)
    keeps_note: bool = False  # thinking in the reply would be bound to the closing note, which then has to stay
    held_back: str = ""  # why old work could not leave: "thinking", "unknown" (a field) or "stored" (upstream)
    memory_query: str = ""  # a new message from the user, to which memories may be attached
