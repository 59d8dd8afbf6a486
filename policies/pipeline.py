"""The way of one request through the policies."""

import dataclasses

from msgspec.structs import replace

from trimtab.policies.authors import request_of
from trimtab.policies.breakpoints import place_breakpoints
from trimtab.policies.cache import HEAD, HEAD_CHANGED, Cache, CacheHit, Forecast, direct_hit
from trimtab.policies.conversation import Conversation, Kind, digest
from trimtab.policies.decision import Addition, Cause, Decision, Head, Outbound
from trimtab.policies.new_results import reduce_new_results
from trimtab.policies.provider import Feature
from trimtab.policies.recall.exchange import splice, without_spent_reasoning
from trimtab.policies.recall.tool import TOOL_TOKENS
from trimtab.policies.rewrite.review import fit_window, rewrite_if_it_pays, size_limit, thinking_in_progress
from trimtab.policies.rewrite.rewriter import drop_thinking
from trimtab.policies.stabilizer import NoteRules, StableHead, stabilize
from trimtab.policies.steps import Turn, split_turns
from trimtab.policies.worksheet import Inputs, Outcome, Rewrite, Worksheet

# Declaring the recall tool later spoils the whole prefix. Beside a head this much larger, it is cheaper to carry.
EARLY_RECALL_RATIO = 60
MOST_SPACES = 400


def decide(conversation: Conversation, previous: Decision | None, inputs: Inputs) -> Outcome:
    """`previous` is the decision for the longest known prefix of this history. It is not changed.

    Memory needs I/O, so its step comes afterwards, in `with_memory`.
    """
    decision = _extend(conversation, previous, inputs)
    head = _stabilize(conversation, decision, inputs)
    hit = _look_up_cache(conversation, previous, head, inputs)
    sheet = Worksheet(conversation, previous, inputs, decision, head, hit)
    if sheet.may_edit:
        reduce_new_results(sheet)
    if sheet.may_omit:
        rewrite_if_it_pays(sheet)
        fit_window(sheet)
        _declare_recall_early(sheet)
    if inputs.thinking_refused:
        _drop_refused_thinking(sheet)
    breakpoints = place_breakpoints(sheet)
    return _outcome(sheet, _outbound(sheet, *breakpoints))


def with_memory(conversation: Conversation, outcome: Outcome, inputs: Inputs, found: str, written: str) -> Outcome:
    """The last step, once the gateway has been to memory.

    `found` answers `outcome.memory_query`, and is part of the history from now on. `written` is the space that took
    what left the prompt.
    """
    decision, tokens = replace(outcome.decision, additions=dict(outcome.decision.additions)), inputs.count(found)
    if written and written not in decision.spaces:
        decision.spaces = (*decision.spaces[-MOST_SPACES:], written)
    if found:
        turn = _new_turn(conversation)
        last = max(at for at in range(turn.first, turn.end) if conversation.items[at].kind is Kind.USER)
        decision.add(
            last, Addition(Cause.MEMORY, Kind.USER, found, tokens, thread=inputs.memory.private_to, owner=last)
        )
    outbound = replace(outcome.outbound, additions=decision.additions)
    return dataclasses.replace(outcome, decision=decision, outbound=outbound, sent_tokens=outcome.sent_tokens + tokens)


def unabridged(conversation: Conversation, decision: Decision, inputs: Inputs) -> Outcome | None:
    """The client's own request, for when omitted text could not be recalled. None if it can no longer be sent."""
    limit = size_limit(inputs)
    if (limit and conversation.tokens > limit) or thinking_in_progress(conversation, decision):
        return None
    # Reasoning that led to a hidden call, and thinking behind a prefix that differs, would be refused.
    whole = Decision(edits=without_spent_reasoning(conversation.items, decision))
    drop_thinking(conversation.items, whole, HEAD)
    direct = _direct_cached(conversation, decision, inputs)
    return whole_history(conversation, decision.conversation, direct, Outbound(whole.edits))


def whole_history(conversation: Conversation, name: str, direct_cached: int, outbound: Outbound) -> Outcome:
    """The provider has cached the shortened history, so this request misses, and that is the gateway's doing."""
    decision = Decision(name, conversation.length)
    return Outcome(decision, outbound, conversation.tokens, Forecast(0, direct_cached), whole=True)


def paused(refused: Decision) -> Decision:
    """The upstream refused the edited request and took the original, so that is the prefix for a good while."""
    return Decision(
        refused.conversation,
        refused.length,
        refused.time,
        refused.model,
        client_head=refused.client_head,
        resends=refused.resends,
        spaces=refused.spaces,
        paused_until=2 * refused.length + 10,
    )


def _extend(conversation: Conversation, previous: Decision | None, inputs: Inputs) -> Decision:
    """The earlier decisions, for this longer history, with the recalls that the client never saw."""
    options = inputs.mode.stabilizer
    # A note from the user would pile up in history that the provider holds.
    head = Head(options.enabled and not conversation.signed_end, "developer" if conversation.stored else options.target)
    if previous is None:
        previous = Decision(inputs.name, conversation.length, head=head)
    elif previous.length < previous.paused_until <= conversation.length:
        previous = replace(previous, head=head)
    decision = replace(
        previous,
        length=conversation.length,
        time=inputs.now,
        model=conversation.model,
        client_head=conversation.head_key,
        resends=previous.resends or previous.length < conversation.length,
        transients=conversation.transients,
        edits=dict(previous.edits),
        additions=dict(previous.additions),
    )
    for at, additions in previous.additions.items():
        own = tuple(addition for addition in additions if inputs.memory.may_see(addition.thread))
        if own != additions:
            decision.additions[at] = own
    for reply, exchange in inputs.exchanges:
        splice(exchange, conversation.items, reply, decision)
    return decision


def _stabilize(conversation: Conversation, decision: Decision, inputs: Inputs) -> StableHead:
    late_system = inputs.rules.late_system and Feature.LATE_SYSTEM not in inputs.refused
    closing: Kind | None = Kind.SYSTEM if late_system else Kind.USER
    # The closing note is gone from the next request. Signed thinking would be bound to it, a provider that stores
    # the request would keep it, and a reply that the client has begun must come last.
    provider_holds = conversation.continues or (conversation.stored and not decision.resends)
    thinks = conversation.thinks or conversation.signed_end or inputs.rules.thinks
    if thinks or provider_holds or conversation.reply_end == len(conversation.items):
        closing = None
    stable = stabilize(conversation, decision.head, NoteRules(closing, inputs.keep_attribution))
    decision.head, decision.sent_head = stable.head, stable.key
    wants_key = decision.head.stabilized and inputs.mode.stabilizer.cache_key and inputs.rules.cache_key
    # Conversations share a key only where they share a cacheable head.
    own = "" if conversation.head_tokens >= inputs.rules.minimum else decision.conversation
    if (
        wants_key
        and not decision.cache_key
        and conversation.tokens >= inputs.rules.minimum
        and not (own and provider_holds)
    ):
        decision.cache_key = digest(inputs.caller, stable.shared_key.hex(), own).hex()[:24]
    return stable


def _look_up_cache(conversation: Conversation, previous: Decision | None, head: StableHead, inputs: Inputs) -> CacheHit:
    tokens = conversation.head_tokens + TOOL_TOKENS * bool(previous and previous.recall)
    hit = Cache.left_by(previous).hit(conversation, head.key, tokens, inputs.rules, inputs.now)
    return dataclasses.replace(hit, miss=head.changed) if hit.miss == HEAD_CHANGED and head.changed else hit


def _declare_recall_early(sheet: Worksheet) -> None:
    conversation = sheet.conversation
    free = not sheet.hit.end and not conversation.signed_end
    agent = bool(conversation.tools.text) and conversation.head_tokens >= EARLY_RECALL_RATIO * TOOL_TOKENS
    sheet.decision.recall |= free and agent and sheet.inputs.mode.keep.enabled


def _drop_refused_thinking(sheet: Worksheet) -> None:
    drop_thinking(sheet.conversation.items[: sheet.conversation.length], sheet.decision, HEAD)
    sheet.rewrite = Rewrite("the provider refused earlier thinking", HEAD, 0)


def _outbound(sheet: Worksheet, system_breakpoints: frozenset[int], breakpoints: frozenset[int]) -> Outbound:
    conversation, decision, head, inputs = sheet.conversation, sheet.decision, sheet.head, sheet.inputs
    send_key = not conversation.has_cache_key and Feature.CACHE_KEY not in inputs.refused and inputs.rules.cache_key
    return Outbound(
        edits=decision.edits,
        additions=decision.additions,
        breakpoints=breakpoints,
        system_edits=head.edits,
        behind_system=head.behind,
        system_breakpoints=system_breakpoints,
        tools_text=head.tools_text,
        recall=decision.recall and conversation.may_declare_recall,
        cache_key=decision.cache_key if send_key else "",
        tail=(head.closing,) if head.closing else (),
    )


def _outcome(sheet: Worksheet, outbound: Outbound) -> Outcome:
    conversation, previous, decision, hit = sheet.conversation, sheet.previous, sheet.decision, sheet.hit
    sizes, head = decision.sizes(conversation.items), conversation.head_tokens + TOOL_TOKENS * outbound.recall
    cached = Forecast(
        sent=hit.tokens(sizes, sheet.kept_until),
        direct=_direct_cached(conversation, previous, sheet.inputs),
        possible=head + sum(sizes[: previous.length]) if previous else 0,
        miss=hit.miss,
        absorbed=previous is not None and previous.client_head != decision.client_head and not hit.miss,
    )
    tokens = head + sum(sizes) + sum(note.tokens for note in outbound.tail)
    query = _memory_query(sheet)
    return Outcome(decision, outbound, tokens, cached, rewrite=sheet.rewrite, tasks=sheet.tasks, memory_query=query)


def _direct_cached(conversation: Conversation, previous: Decision | None, inputs: Inputs) -> int:
    hit = direct_hit(conversation, previous, inputs.rules, inputs.now)
    return hit.tokens(conversation.sizes, hit.end)


def _memory_query(sheet: Worksheet) -> str:
    """Memory is asked once, about a new message from the user."""
    conversation = sheet.conversation
    unseen = sheet.previous is None or sheet.previous.length < conversation.length
    asks = sheet.may_edit and conversation.new_turn and unseen and not conversation.compacting
    return request_of(conversation.items, _new_turn(conversation)).text if asks else ""


def _new_turn(conversation: Conversation) -> Turn:
    return split_turns(conversation.items, range(conversation.reply_end, len(conversation.items)))[0]
