"""The way of one request through the policies: stabilize, reduce, rewrite if it pays, add memory."""

from msgspec.structs import replace

from trimtab.policies.breakpoints import place_marks
from trimtab.policies.conversation import Conversation, Kind, digest
from trimtab.policies.decision import Addition, Cause, Decision, Head, Outbound
from trimtab.policies.inputs import CACHE_KEY, LATE_SYSTEM, Inputs, Outcome, Rewrite
from trimtab.policies.new_results import reduce_new_results
from trimtab.policies.recall.exchange import splice, without_spent_reasoning
from trimtab.policies.recall.tool import TOOL_TOKENS
from trimtab.policies.rewrite.history import History
from trimtab.policies.rewrite.pricing import HEAD, Cache
from trimtab.policies.rewrite.review import fit_window, review, size_limit, thinking_in_progress
from trimtab.policies.rewrite.rewriter import drop_thinking
from trimtab.policies.rewrite.tasks import Task, request_of, split_turns
from trimtab.policies.stabilizer import NoteRules, Stable, stabilize

# Declaring the recall tool later spoils the whole prefix. Beside a head this much larger, it is cheaper to carry.
EARLY_RECALL_RATIO = 60


def decide(conversation: Conversation, previous: Decision | None, situation: Inputs) -> Outcome:
    """`previous` is the decision for the longest known prefix of this history. It is not changed."""
    decision = _extend(conversation, previous, situation)
    stable = _stabilize(conversation, decision, situation)
    cache, miss = _cache(conversation, previous, stable, situation)
    rewrite: Rewrite | None = None
    tasks: list[Task] = []
    if not situation.replay_only and not decision.is_paused:
        may_omit = conversation.can_recall and (decision.resends or not conversation.stored)
        may_omit &= situation.may_write_memory or not situation.mode.eviction.enabled
        rewrite = reduce_new_results(conversation, decision, previous, cache, situation, may_omit)
        if may_omit:
            reviewed, tasks = review(conversation, decision, previous, cache, situation, miss)
            rewrite = fit_window(conversation, decision, situation) or reviewed or rewrite
            _declare_recall_early(conversation, decision, cache, situation)
        _attach_memories(conversation, decision, previous, situation)
    if situation.thinking_refused:
        drop_thinking(conversation.items[: conversation.length], decision, HEAD)
        rewrite = Rewrite("the provider refused earlier thinking", HEAD, 0)

    declared = previous is not None and previous.recall
    change = HEAD if decision.recall != declared else rewrite.start if rewrite else cache.end
    kept = cache.kept_until(change)
    history = History(conversation.items, decision)
    repeats = previous is not None and previous.length == decision.length and not rewrite
    marks = place_marks(conversation, decision, stable, situation, kept if rewrite else None, repeats)
    outbound = _outbound(conversation, decision, stable, situation, *marks)
    head = conversation.head_tokens + TOOL_TOKENS * outbound.recall
    return Outcome(
        decision,
        outbound,
        sent_tokens=head + history.totals[-1] + sum(note.tokens for note in outbound.tail),
        expected_cached=0 if kept == HEAD else cache.head + history.totals[min(kept, cache.end)],
        direct_cached=_direct_cached(conversation, previous, situation),
        absorbed=previous is not None and previous.client_head != decision.client_head and not miss,
        could_cache=head + history.totals[previous.length] if previous else 0,
        miss=miss,
        rewrite=rewrite,
        tasks=tasks,
    )


def unabridged(conversation: Conversation, decision: Decision, situation: Inputs) -> Outcome | None:
    """The client's own request, for when omitted text could not be recalled. None if it can no longer be sent."""
    limit = size_limit(situation)
    if (limit and conversation.tokens > limit) or thinking_in_progress(conversation, decision):
        return None
    # Reasoning that led to a hidden call, and thinking behind a prefix that differs, would be refused.
    whole = Decision(edits=without_spent_reasoning(conversation.items, decision))
    drop_thinking(conversation.items, whole, HEAD)
    direct_cached = _direct_cached(conversation, decision, situation)
    return whole_history(conversation, decision.conversation, direct_cached, Outbound(whole.edits))


def whole_history(conversation: Conversation, name: str, direct_cached: int, outbound: Outbound) -> Outcome:
    """The provider has cached the shortened history, so this request misses, and that is the gateway's doing."""
    return Outcome(Decision(name, conversation.length), outbound, conversation.tokens, 0, direct_cached, whole=True)


def _extend(conversation: Conversation, previous: Decision | None, situation: Inputs) -> Decision:
    """The earlier decisions, for this longer history, with the recalls that the client never saw."""
    options = situation.mode.stabilizer
    # A note from the user would pile up in history that the provider holds.
    head = Head(options.enabled and not conversation.signed_end, "developer" if conversation.stored else options.target)
    if previous is None:
        previous = Decision(situation.name, conversation.length, head=head)
    elif previous.length < previous.paused_until <= conversation.length:
        previous = replace(previous, head=head)
    decision = replace(
        previous,
        length=conversation.length,
        time=situation.now,
        model=conversation.model,
        client_head=conversation.head_key,
        resends=previous.resends or previous.length < conversation.length,
        transients=conversation.transients,
        edits=dict(previous.edits),
        additions=dict(previous.additions),
    )
    for at, additions in previous.additions.items():
        # Two threads can have the same history.
        own = tuple(addition for addition in additions if addition.thread in ("", situation.thread))
        if own != additions:
            decision.additions[at] = own
    for reply, exchange in situation.exchanges:
        splice(exchange, conversation.items, reply, decision)
    return decision


def _stabilize(conversation: Conversation, decision: Decision, situation: Inputs) -> Stable:
    late_system = situation.rules.late_system and LATE_SYSTEM not in situation.refused
    closing: Kind | None = Kind.SYSTEM if late_system else Kind.USER
    # The closing note is gone from the next request. Signed thinking would be bound to it, a provider that stores
    # the request would keep it, and a reply that the client has begun must come last.
    held = conversation.continues or (conversation.stored and not decision.resends)
    thinks = conversation.thinks or conversation.signed_end or situation.rules.thinks
    if thinks or held or conversation.reply_end == len(conversation.items):
        closing = None
    stable = stabilize(conversation, decision.head, NoteRules(closing, situation.keep_attribution))
    decision.head, decision.sent_head = stable.head, stable.key
    wants_key = decision.head.stabilized and situation.mode.stabilizer.cache_key and situation.rules.cache_key
    # Conversations share a key only where they share a cacheable head.
    own = "" if conversation.head_tokens >= situation.rules.minimum else decision.conversation
    if wants_key and not decision.cache_key and conversation.tokens >= situation.rules.minimum and not (own and held):
        decision.cache_key = digest(situation.caller, stable.shared_key.hex(), own).hex()[:24]
    return stable


def _cache(
    conversation: Conversation, previous: Decision | None, stable: Stable, situation: Inputs
) -> tuple[Cache, str]:
    """What the provider holds of this prompt, and why it holds less than the last request."""
    rules = situation.rules
    if previous is None:
        return Cache(rules, 0, 0), ""
    if reason := _lapsed(conversation, previous, situation):
        return Cache(rules, 0, 0), reason
    if stable.key != previous.sent_head:
        return Cache(rules, 0, 0), stable.changed or "the system prompt changed"
    head = conversation.head_tokens + TOOL_TOKENS * previous.recall
    end = _intact_until(conversation, previous)
    miss = "the client removed a message from its history" if end < previous.length else ""
    return Cache(rules, head, end, [at + 1 for at in previous.marks]), miss


def _intact_until(conversation: Conversation, previous: Decision) -> int:
    return min([previous.length, *set(previous.transients).difference(conversation.transients)])


def _lapsed(conversation: Conversation, previous: Decision, situation: Inputs) -> str:
    idle, lifetime = situation.now - previous.time, situation.rules.lifetime
    if conversation.model != previous.model:
        return f"the model changed from {previous.model}"
    return f"the cache had expired after {idle / 60:.0f} idle minutes" if lifetime and idle > lifetime else ""


def _direct_cached(conversation: Conversation, previous: Decision | None, situation: Inputs) -> int:
    if previous is None or _lapsed(conversation, previous, situation):
        return 0
    if conversation.head_key == previous.client_head:
        return conversation.head_tokens + sum(conversation.sizes[: _intact_until(conversation, previous)])
    return conversation.head_tokens if previous.client_head.startswith(conversation.tools.order) else 0


def _declare_recall_early(conversation: Conversation, decision: Decision, cache: Cache, situation: Inputs) -> None:
    free = not cache.end and not conversation.signed_end
    agent = bool(conversation.tools.text) and conversation.head_tokens >= EARLY_RECALL_RATIO * TOOL_TOKENS
    decision.recall |= free and agent and situation.mode.keep.enabled


def _attach_memories(
    conversation: Conversation, decision: Decision, previous: Decision | None, situation: Inputs
) -> None:
    """Once, to a new message from the user. From then on they are part of the history."""
    items = conversation.items
    unseen = previous is None or previous.length < conversation.length
    if situation.recollect and conversation.new_turn and unseen and not conversation.compacting:
        turn = split_turns(items, range(conversation.reply_end, len(items)))[0]
        last = max(at for at in range(turn.first, turn.end) if items[at].kind is Kind.USER)
        if block := situation.recollect(decision, request_of(items, turn).text):
            tokens = situation.count(block)
            decision.add(last, Addition(Cause.MEMORY, Kind.USER, block, tokens, thread=situation.thread, owner=last))


def _outbound(
    conversation: Conversation,
    decision: Decision,
    stable: Stable,
    situation: Inputs,
    system_marks: frozenset[int],
    marks: frozenset[int],
) -> Outbound:
    send_key = not conversation.has_cache_key and CACHE_KEY not in situation.refused and situation.rules.cache_key
    return Outbound(
        edits=decision.edits,
        additions=decision.additions,
        marks=marks,
        system_edits=stable.edits,
        behind_system=stable.behind,
        system_marks=system_marks,
        tools_text=stable.tools_text,
        recall=decision.recall and conversation.may_declare_recall,
        cache_key=decision.cache_key if send_key else "",
        tail=(stable.closing,) if stable.closing else (),
    )
