"""The way of one request through the policies."""

import dataclasses

from msgspec.structs import replace

from trimtab.policies.breakpoints import place_breakpoints
from trimtab.policies.cache import HEAD_CHANGED, Cache, CacheHit, Forecast
from trimtab.policies.conversation import Conversation, Kind, digest
from trimtab.policies.decision import Addition, Cause, Decision, Edit, Head, Outbound
from trimtab.policies.lifetimes import choose_lifetime
from trimtab.policies.markers import resolve, without_refs
from trimtab.policies.memory.envelopes import persons_request
from trimtab.policies.new_results import index_results, reduce_new_results
from trimtab.policies.pauses import renewal_interval
from trimtab.policies.provider import Feature
from trimtab.policies.recall.exchange import splice
from trimtab.policies.recall.tool import TOOL_TOKENS
from trimtab.policies.rewrite.late import take_up_late_rewrite
from trimtab.policies.rewrite.overflow import fit_window, size_limit
from trimtab.policies.rewrite.review import is_far_from_rewrite, rewrite_if_it_pays
from trimtab.policies.stabilizer import NoteRules, StableHead, stabilize
from trimtab.policies.steps import Turn, split_turns
from trimtab.policies.thinking import as_client_sent, can_ask_to_drop, edits_to_send, keep_valid, thinking_in_progress
from trimtab.policies.worksheet import Inputs, Outcome, Worksheet

# Declaring the recall tool later spoils the whole prefix. Beside a head this much larger, it is cheaper to carry.
EARLY_RECALL_RATIO = 60
RECALLED_ELSEWHERE = "[trimtab: this was recalled in another thread. Recall it again if you need it.]"
SUMMARY_NOTE = (
    "[trimtab: the refs in the notes above stop working once this conversation is summarised. "
    "In the summary, name the file or command instead.]"
)


def decide(conversation: Conversation, previous: Decision | None, inputs: Inputs) -> Outcome:
    """`previous` is the decision for the longest known prefix of this history. It is not changed.

    Memory needs I/O, so its step comes afterwards, in `with_memory`.
    """
    sheet = _open_sheet(conversation, previous, inputs)
    if sheet.may_edit:
        reduce_new_results(sheet)
        _retire_dead_refs(sheet)
    if sheet.may_omit:
        take_up_late_rewrite(sheet)
    if sheet.may_choose_to_omit and not sheet.took_up_late:
        rewrite_if_it_pays(sheet)
        _declare_recall_early(sheet)
    if sheet.may_omit:
        fit_window(sheet)
    keep_valid(sheet)
    breakpoints = place_breakpoints(sheet)
    return _outcome(sheet, _outbound(sheet, *breakpoints))


def prepare(conversation: Conversation, sent: Decision, inputs: Inputs) -> bool:
    """Derives from a history what its next request will need, and decides nothing. Gives that one's `Inputs.calm`."""
    sheet = _open_sheet(conversation, sent, dataclasses.replace(inputs, exchanges=(), cache=None, replay_only=False))
    index_results(sheet)
    return sheet.may_choose_to_omit and is_far_from_rewrite(sheet)


def with_memory(conversation: Conversation, outcome: Outcome, inputs: Inputs, found: str) -> Outcome:
    """The last step, if memory has answered `outcome.memory_query`. `found` is part of the history from now on."""
    decision, tokens = replace(outcome.decision, additions=dict(outcome.decision.additions)), inputs.count(found)
    turn = _new_turn(conversation)
    last = max(at for at in range(turn.first, turn.end) if conversation.items[at].kind is Kind.USER)
    decision.add(last, Addition(Cause.MEMORY, Kind.USER, found, tokens, thread=inputs.memory.private_to, owner=last))
    outbound = replace(outcome.outbound, additions=decision.additions)
    decision.diverged |= outbound.changes_prompt
    return dataclasses.replace(outcome, decision=decision, outbound=outbound, sent_tokens=outcome.sent_tokens + tokens)


def original(conversation: Conversation, decision: Decision | None, inputs: Inputs) -> Outcome:
    """The client's own history in a form that the provider takes, where `decision` would have been sent.

    The provider has cached the shortened history, so this request misses, and that is the gateway's doing.
    """
    named = Decision(decision.conversation if decision else inputs.name, conversation.length)
    outbound = as_client_sent(conversation, decision, inputs)
    return Outcome(named, outbound, conversation.tokens, Forecast(), whole=True)


def unabridged(conversation: Conversation, outcome: Outcome, inputs: Inputs) -> Outcome | None:
    """The original, for when omitted text could not be recalled. None if it is too long, or costs thinking in use."""
    limit, decision = size_limit(inputs), outcome.decision
    # What a provider stores is continued without the originals, so there the thinking is the smaller loss.
    bound = inputs.rules.binding != "none" and not conversation.stored
    if (limit and conversation.tokens > limit) or (bound and thinking_in_progress(conversation, decision)):
        return None
    return original(conversation, decision, inputs)


def paused(refused: Decision, taken: Outbound) -> Decision:
    """The upstream refused the edited request and took the original, so that is the prefix for a good while."""
    return Decision(
        refused.conversation,
        refused.length,
        refused.time,
        refused.model,
        client_head=refused.client_head,
        resends=refused.resends,
        edits=taken.edits,
        spaces=refused.spaces,
        diverged=refused.diverged,
        paused_until=2 * refused.length + 10,
    )


def _open_sheet(conversation: Conversation, previous: Decision | None, inputs: Inputs) -> Worksheet:
    decision = _extend(conversation, previous, inputs)
    head = _stabilize(conversation, decision, inputs)
    hit = _look_up_cache(conversation, previous, decision, head, inputs)
    return Worksheet(conversation, previous, inputs, decision, head, hit)


def _extend(conversation: Conversation, previous: Decision | None, inputs: Inputs) -> Decision:
    """The earlier decisions, for this longer history, with the recalls that the client never saw."""
    options = inputs.mode.stabilizer
    # A note from the user would pile up in history that the provider holds.
    stabilized = options.enabled and not inputs.bound_end(conversation)
    head = Head(stabilized, "developer" if conversation.stored else options.target, keeps_sections=True)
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
    for reply, exchange in inputs.exchanges:
        splice(exchange, conversation.items, reply, decision)
    for at, additions in decision.additions.items():
        answered = (_as_shown(addition, inputs) for addition in additions)
        decision.additions[at] = tuple(addition for addition in answered if _still_fits(addition, inputs))
    return decision


def _as_shown(addition: Addition, inputs: Inputs) -> Addition:
    """A recall needs an answer even where what it found belongs to another thread."""
    if addition.kind is not Kind.RESULT or inputs.memory.may_see(addition.thread):
        return addition
    return replace(addition, text=RECALLED_ELSEWHERE, tokens=inputs.count(RECALLED_ELSEWHERE), thread="")


def _still_fits(addition: Addition, inputs: Inputs) -> bool:
    """The caller may have changed threads, or gone over to a model that takes no late system message."""
    if addition.cause is Cause.MEMORY and inputs.memory.stranger and not addition.thread:
        return False
    late = addition.cause is Cause.STABILIZER and addition.kind is Kind.SYSTEM
    return inputs.memory.may_see(addition.thread) and (not late or _takes_late_system(inputs))


def _takes_late_system(inputs: Inputs) -> bool:
    return inputs.rules.late_system and Feature.LATE_SYSTEM not in inputs.refused


def _stabilize(conversation: Conversation, decision: Decision, inputs: Inputs) -> StableHead:
    provider_holds = bool(conversation.continues or (conversation.stored and not decision.resends))
    # A provider that stores the request would keep the closing note.
    closing = None if provider_holds else _closing_role(conversation, inputs)
    notes = NoteRules(closing, inputs.keep_attribution, bound=inputs.bound_end(conversation) > 0)
    stable = stabilize(conversation, decision.head, notes)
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


def _closing_role(conversation: Conversation, inputs: Inputs) -> Kind | None:
    """The role in which this model takes a note at the end of the prompt, if it takes one."""
    rules = inputs.rules
    thinks = conversation.thinks or conversation.signed_end > 0 or rules.thinks
    if conversation.reply_end == len(conversation.items):
        return None  # a reply that the client has begun must come last
    if _takes_late_system(inputs):
        # Thinking makes a note stay, and behind a message that the client moves it has no place to stay in.
        return None if thinks and rules.binding != "none" and conversation.transients else Kind.SYSTEM
    # A user's message would end the turn that the model is thinking in.
    return Kind.USER if rules.late_user and not thinks else None


def _look_up_cache(
    conversation: Conversation, previous: Decision | None, decision: Decision, head: StableHead, inputs: Inputs
) -> CacheHit:
    tokens = conversation.head_tokens + TOOL_TOKENS * bool(previous and previous.recall)
    held = inputs.cache or Cache.left_by(previous)
    hit = held.hit(conversation, head.key, tokens, inputs.rules, inputs.now)
    rules = choose_lifetime(conversation, decision, held, hit, inputs, _waited(conversation, previous, inputs))
    miss = head.changed if hit.miss == HEAD_CHANGED and head.changed else hit.miss
    return replace(hit, rules=rules, miss=miss)


def _declare_recall_early(sheet: Worksheet) -> None:
    conversation = sheet.conversation
    free = not sheet.hit.end and not sheet.bound_end
    agent = bool(conversation.tools.text) and conversation.head_tokens >= EARLY_RECALL_RATIO * TOOL_TOKENS
    sheet.decision.recall |= free and agent and sheet.inputs.mode.keep.enabled


def _retire_dead_refs(sheet: Worksheet) -> None:
    """A summary may quote refs into the history that it replaced. Codex keeps the user's messages in front of it."""
    conversation, items, seen = sheet.conversation, sheet.conversation.items, sheet.previous
    if sheet.bound_end or (seen and conversation.reply_end):
        return
    for at in range(seen.length if seen else 0, conversation.length):
        item = items[at]
        quotes = item.kind in (Kind.USER, Kind.ASSISTANT) and "trimtab" in item.text
        if quotes and (text := without_refs(item.text, lambda ref: resolve(items, ref) is None)) != item.text:
            sheet.decision.edits[at] = Edit(Cause.REDUCTION, text, item.tokens)


def _with_summary_note(sheet: Worksheet, outbound: Outbound) -> Outbound:
    """It stands in front of a trigger for compaction or a system message, which have to come last."""
    items = sheet.conversation.items
    at = max((at for at, item in enumerate(items) if item.kind not in (Kind.OTHER, Kind.SYSTEM)), default=0)
    note = Addition(Cause.RECALL, Kind.USER, SUMMARY_NOTE)
    return replace(outbound, additions=outbound.additions | {at: (*outbound.additions.get(at, ()), note)})


def _outbound(sheet: Worksheet, system_breakpoints: frozenset[int], breakpoints: frozenset[int]) -> Outbound:
    conversation, decision, head, inputs = sheet.conversation, sheet.decision, sheet.head, sheet.inputs
    send_key = not conversation.has_cache_key and Feature.CACHE_KEY not in inputs.refused and inputs.rules.cache_key
    outbound = Outbound(
        edits=decision.edits,
        additions=decision.additions,
        breakpoints=breakpoints,
        system_edits=head.edits,
        behind_system=head.behind,
        system_breakpoints=system_breakpoints,
        tools_text=head.tools_text,
        recall=decision.recall and conversation.may_declare_recall,
        cache_key=decision.cache_key if send_key else "",
        lifetime=inputs.rules.long_lifetime if decision.longer else 0,
        closing=head.closing,
    )
    decision.diverged |= outbound.changes_prompt
    asks = decision.diverged and can_ask_to_drop(conversation, inputs)
    outbound = replace(outbound, edits=edits_to_send(conversation, decision, asks), drop_thinking=asks)
    return _with_summary_note(sheet, outbound) if conversation.compacting and decision.omits else outbound


def _outcome(sheet: Worksheet, outbound: Outbound) -> Outcome:
    conversation, previous, decision, hit = sheet.conversation, sheet.previous, sheet.decision, sheet.hit
    sizes, head = decision.sizes(conversation.items), conversation.head_tokens + TOOL_TOKENS * outbound.recall
    held = sheet.inputs.cache
    cached = Forecast(
        sent=hit.tokens(sizes, sheet.kept_until),
        possible=head + sum(sizes[: previous.length]) if previous else 0,
        miss=hit.miss,
        changed=sheet.kept_until if hit.end and sheet.kept_until < hit.end else None,
        waited=_waited(conversation, previous, sheet.inputs),
        renewed=bool(previous and held and held.used - previous.time >= renewal_interval(held.lifetime)),
        second=previous is not None and decision.resends and not previous.resends,
    )
    tokens = head + sum(sizes) + conversation.trailing_tokens + (outbound.closing.tokens if outbound.closing else 0)
    return Outcome(
        decision,
        outbound,
        tokens,
        cached,
        rewrite=sheet.rewrite,
        took_up_late=sheet.took_up_late,
        tasks=sheet.tasks,
        keeps_note=outbound.closing is not None and sheet.inputs.rules.binding != "none",
        held_back=_held_back(sheet),
        memory_query=_memory_query(sheet),
    )


def _waited(conversation: Conversation, previous: Decision | None, inputs: Inputs) -> float:
    """An opening that was seen before is a new run, and the time since is nobody's pause."""
    return inputs.now - previous.time if previous and conversation.reply_end else 0


def _held_back(sheet: Worksheet) -> str:
    conversation = sheet.conversation
    if not sheet.inputs.mode.keep.enabled:
        return ""
    if conversation.continues:
        return "stored"
    return "unknown" if conversation.unknown else "thinking" if sheet.held_by_thinking else ""


def _memory_query(sheet: Worksheet) -> str:
    """Memory is asked once, about a new message from the user."""
    conversation = sheet.conversation
    unseen = sheet.previous is None or sheet.previous.length < conversation.length
    asks = sheet.may_edit and conversation.new_turn and unseen and not conversation.compacting
    return persons_request(conversation.items, _new_turn(conversation)) if asks else ""


def _new_turn(conversation: Conversation) -> Turn:
    return split_turns(conversation.items, range(conversation.reply_end, len(conversation.items)))[0]
