"""Ways to treat a history, as replay sees them: the gateway in one mode, nothing at all, or a usual alternative.

No model is at hand, so rules stand in for the alternatives' summary and compressor.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from trimtab.policies.accounts.rethinking import lost_thinking, thought_end
from trimtab.policies.cache import HEAD, direct_hit
from trimtab.policies.conversation import Conversation, Item, Kind, estimate_tokens
from trimtab.policies.decision import Cause, Decision, Edit
from trimtab.policies.mode import Mode
from trimtab.policies.pauses import Pauses
from trimtab.policies.pipeline import decide
from trimtab.policies.provider import Rules
from trimtab.policies.reduction import Repacked
from trimtab.policies.steps import split_steps
from trimtab.policies.terms import excerpt, terms_of
from trimtab.policies.worksheet import Inputs

MASK = Edit(Cause.KEEP_LAST, "[old tool result removed]", 10, omits=True)
SUMMARY_TOKENS = 2_000
STEPS_AFTER_SUMMARY = 4
COMPRESSED_SHARE = 0.5
SMALLEST_COMPRESSED_TOKENS = 100


class Occasion(NamedTuple):
    """What every strategy is given for one request."""

    conversation: Conversation
    rules: Rules  # with the lifetime that the client asked for
    now: float
    pauses: Pauses  # of this conversation so far
    repacked: dict[int, Repacked]  # the modes fill it, so that each pass runs once


class OwnCall(NamedTuple):
    """A call to the same model that a strategy makes for itself."""

    tokens: int
    cached: float
    output: int


class Sent(NamedTuple):
    """One request as it would have gone upstream, in the gateway's tokens."""

    decision: Decision
    tokens: int
    cached: float  # by the cache's rules
    change: int | None = None  # where the strategy has changed what it sent before
    lost_thinking: int = 0  # of the turn in progress
    own_call: OwnCall | None = None


class Strategy(Protocol):
    def send(self, occasion: Occasion, previous: Decision | None) -> Sent:
        """`previous` is this strategy's decision for the request that this one extends. It is not changed."""


@dataclass(frozen=True)
class ThroughGateway:
    mode: Mode

    def send(self, occasion: Occasion, previous: Decision | None) -> Sent:
        conversation, rules, now, pauses, repacked = occasion
        inputs = Inputs(self.mode, rules, now, name="replay", pauses=pauses, repacked=repacked)
        outcome = decide(conversation, previous, inputs)
        decision, rewrite = outcome.decision, outcome.rewrite
        sent = Sent(decision, outcome.sent_tokens, outcome.cached.sent)
        if previous is None:
            return sent._replace(change=max(rewrite.start, 0)) if rewrite else sent
        if rewrite or decision.recall != previous.recall:
            change = rewrite.start if rewrite and decision.recall == previous.recall else HEAD
            lost = lost_thinking(conversation, decision, thought_end(previous))
            return sent._replace(change=change, lost_thinking=lost)
        return sent


class Direct:
    """The history goes up as it is. Subclasses edit it, and the cache is read up to their first change."""

    def send(self, occasion: Occasion, previous: Decision | None) -> Sent:
        conversation, rules, now, *_ = occasion
        earlier = previous or Decision()
        decision = Decision(
            length=conversation.length,
            time=now,
            model=conversation.model,
            client_head=conversation.head_key,
            edits=dict(earlier.edits),
            additions=dict(earlier.additions),
        )
        hit = direct_hit(conversation, previous, rules, now)

        def measure(until: int) -> Sent:
            sizes = decision.sizes(conversation.items) if decision.edits else conversation.sizes
            return Sent(decision, conversation.head_tokens + sum(sizes), hit.tokens(sizes, until))

        untouched = measure(earlier.length)
        change = self.edit(conversation, decision, earlier.length)
        if change is None:
            return untouched
        return measure(change)._replace(change=change, own_call=self.call_for_edit(untouched))

    def edit(self, conversation: Conversation, decision: Decision, seen: int) -> int | None:
        """Gives the position of the first change, if there is one. The last request had `seen` items."""
        return None

    def call_for_edit(self, untouched: Sent) -> OwnCall | None:
        return None


@dataclass(frozen=True)
class KeepLast(Direct):
    """On every request, all but the newest tool results are masked. Calls and messages stay."""

    results: int

    def edit(self, conversation: Conversation, decision: Decision, seen: int) -> int | None:
        items = conversation.items
        old = [at for at, item in enumerate(items) if item.kind is Kind.RESULT][: -self.results]
        masked = [at for at in old if at not in decision.edits and items[at].tokens > MASK.tokens]
        if not masked:
            return None
        decision.edits |= dict.fromkeys(masked, MASK)
        return min([masked[0], *_drop_recalls(decision, masked[-1] + 1)])


@dataclass(frozen=True)
class Summarization(Direct):
    """When the prompt passes a threshold, one call to the same model replaces all but the newest steps."""

    threshold: int

    def edit(self, conversation: Conversation, decision: Decision, seen: int) -> int | None:
        items = conversation.items
        sizes = decision.sizes(items)
        if conversation.head_tokens + sum(sizes) <= self.threshold:
            return None
        recent = split_steps(items)[-STEPS_AFTER_SUMMARY:]
        end = recent[0].first if recent else 0
        # Where the head or the newest steps fill the prompt, a summary on every request would gain nothing.
        if sum(sizes[:end]) < max(self.threshold // 4, 2 * SUMMARY_TOKENS):
            return None
        _drop_recalls(decision, end)
        decision.edits |= dict.fromkeys(range(end), Edit(Cause.EVICTION, omits=True))
        decision.edits[0] = Edit(Cause.EVICTION, _summary_of(items[:end]), SUMMARY_TOKENS, omits=True)
        return 0

    def call_for_edit(self, untouched: Sent) -> OwnCall | None:
        return OwnCall(untouched.tokens, untouched.cached, SUMMARY_TOKENS)


class Compression(Direct):
    """Every message and result loses half its length once, as it arrives, so the cache holds. It costs nothing."""

    def edit(self, conversation: Conversation, decision: Decision, seen: int) -> int | None:
        for at, item in enumerate(conversation.items[seen:], seen):
            whole = estimate_tokens(item.text)
            if item.kind in (Kind.USER, Kind.ASSISTANT, Kind.RESULT) and whole >= SMALLEST_COMPRESSED_TOKENS:
                text = _thinned(item)
                decision.edits[at] = Edit(Cause.PROSE, text, item.tokens - whole + estimate_tokens(text), omits=True)
        return seen


def _drop_recalls(decision: Decision, end: int) -> list[int]:
    """What was fetched again ages like the rest."""
    dropped = [at for at in decision.additions if at < end]
    for at in dropped:
        del decision.additions[at]
    return dropped


def _summary_of(items: Sequence[Item]) -> str:
    """The user's latest requests, then the names that the model used, the most recent first."""
    room = 4 * SUMMARY_TOKENS
    requests = "\n".join(excerpt(item.text, room // 8) for item in reversed(items) if item.kind is Kind.USER)
    used = (term for item in reversed(items) if item.kind in (Kind.ASSISTANT, Kind.CALL) for term in item.terms)
    return f"{requests[: room // 4]}\n{' '.join(dict.fromkeys(used))}"[:room]


def _thinned(item: Item) -> str:
    """Words that hold a name stay first, then the rarer ones."""
    counts = Counter(item.text.split())
    room, kept = COMPRESSED_SHARE * len(item.text) - item.text.count("\n"), set()
    for word in sorted(counts, key=lambda word: (len(word) < 5 or not terms_of(word), counts[word], -len(word))):
        if (size := counts[word] * (len(word) + 1)) <= room:
            room -= size
            kept.add(word)
    if not kept:  # text without spaces, such as Chinese or minified JSON
        return item.text[: int(COMPRESSED_SHARE * len(item.text))]
    return "\n".join(" ".join(filter(kept.__contains__, line.split())) for line in item.text.split("\n"))
