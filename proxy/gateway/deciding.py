"""Running the policies on a request, between looking up the stored decision and storing the next. It blocks.

If the store fails, the decisions that can still be read, or that this process remembers, are replayed.
"""

import dataclasses
import math
import time
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from urllib.parse import urlsplit

from msgspec.structs import replace

from trimtab.adapters.store.cooldown import Cooldown
from trimtab.adapters.store.database import StoreError
from trimtab.adapters.store.decisions import StoredDecision, successor, variant_of
from trimtab.policies.conversation import Conversation, Kind
from trimtab.policies.decision import Decision
from trimtab.policies.pipeline import decide, original, unabridged
from trimtab.policies.recall.exchange import fingerprint, reply_at, thinking_print
from trimtab.policies.rewrite.judging import summaries_pay
from trimtab.policies.rewrite.overflow import may_evict
from trimtab.policies.stabilizer import ATTRIBUTION_HOST
from trimtab.policies.worksheet import Inputs, Outcome
from trimtab.proxy.gateway.flight import Flight, Parsed, Plan
from trimtab.proxy.gateway.memories import visit_memory
from trimtab.proxy.gateway.overdue import Overdue
from trimtab.proxy.gateway.preparing import Preparer
from trimtab.proxy.services import Services

RACES = 3
SHRINK_AFTER_OVERFLOW = 0.75
REFRESH_SECONDS = 60
_PROGRESS = ("length", "time", "reviewed", "regrets", "breakpoints", "transients")


class Decider:
    """Any thread may call it, as it may its parts. Where it gives no plan, the client's own request goes up."""

    def __init__(self, services: Services, preparer: Preparer) -> None:
        self._services, self._preparer, self._overdue = services, preparer, Overdue()
        self._writes, self._reads = Cooldown(), Cooldown()

    def plan(self, flight: Flight, parsed: Parsed, due: float | None) -> Plan | None:
        """Without a time by which it is `due`, it decides nothing new."""
        links, inputs = parsed.links(), self._inputs(flight, parsed, replay_only=due is None)
        if flight.stays_out:
            return self._stay_out(flight, parsed, inputs, links)
        with self._overdue.working_on(links, due) if due else nullcontext():
            with flight.fail_open("store", StoreError), self._writes.unless_cooling():
                return self._decide_and_store(flight, parsed, inputs, links, due or math.inf)
            return self._replay_unsaved(parsed, dataclasses.replace(inputs, replay_only=True), links)

    def without_past(self, flight: Flight, parsed: Parsed) -> Plan | None:
        """The last resort, which reads no store and runs no policy."""
        return _original(parsed, self._inputs(flight, parsed, replay_only=True), parsed.links(), None)

    def save_sent(self, plan: Plan) -> StoredDecision | None:
        """Blocks. None if another request has decided on this history meanwhile."""
        with self._writes.unless_cooling():
            return self._save(plan, plan.unsaved_since)

    def _inputs(self, flight: Flight, parsed: Parsed, replay_only: bool) -> Inputs:
        services, caller = self._services, parsed.caller.key
        mode = services.configuration.catalog.modes["conservative" if flight.stays_out else flight.mode]
        return Inputs(
            mode,
            parsed.rules.without_cache() if services.observations.never_caches(parsed.endpoint) else parsed.rules,
            flight.time,
            name=parsed.lineage,
            caller=caller,
            memory=services.accepted_tokens.memory_of(parsed.caller, flight.target.base_url),
            count=services.tokenizer.count,
            compressed=services.prose.ready(caller) if mode.prose.enabled else {},
            refused=services.observations.refused(parsed.endpoint) | flight.refused,
            warms=services.configuration.settings.keep_warm and parsed.renewal_fields is not None,
            keep_attribution=urlsplit(flight.target.base_url).hostname == ATTRIBUTION_HOST,
            limit=int(SHRINK_AFTER_OVERFLOW * flight.overflowed) or None,
            thinking_refused=flight.thinking_refused,
            replay_only=replay_only or flight.stays_out,
        )

    def _stay_out(self, flight: Flight, parsed: Parsed, inputs: Inputs, links: Sequence[bytes]) -> Plan | None:
        """The client's own request, changed only if earlier edits have made it invalid."""
        conversation, decision = parsed.document.conversation, None
        if not conversation.reasoning_end:
            return _original(parsed, inputs, links, Decision())
        with flight.fail_open("store", StoreError), self._reads.unless_cooling():
            stored, inputs = self._look_up(conversation, inputs, links)
            # Runs in both arms share the decision for their opening.
            if stored and (stored.decision.resends or not parsed.draw.arm):
                decision = _replayed(conversation, stored.decision, inputs).decision
            elif flight.target.address.generates or parsed.draw.arm:
                # A request that only counts may lack the fields by which its caller is known.
                decision = Decision()
        return _original(parsed, inputs, links, decision)

    def _decide_and_store(
        self, flight: Flight, parsed: Parsed, inputs: Inputs, links: Sequence[bytes], due: float
    ) -> Plan:
        for _ in range(RACES):
            plan = self._decide(flight, parsed, inputs, links)
            decision, stored = plan.outcome.decision, plan.stored
            if plan.outcome.whole or (stored and _is_repeat(decision, stored.decision)):
                return plan
            if time.monotonic() > due:
                self._overdue.keep(plan, stored.decision if stored else Decision())
                raise TimeoutError
            if stored and not (flight.crowded or inputs.replay_only) and _only_moves_on(decision, stored.decision):
                return dataclasses.replace(plan, stored=successor(decision, stored), unsaved_since=stored)
            # If another request or replica decided first, the next pass finds its decision and replays it.
            if saved := self._save(plan, stored):
                return dataclasses.replace(plan, stored=saved)
        raise RuntimeError("the decision stored for this history cannot be read")

    def _decide(self, flight: Flight, parsed: Parsed, inputs: Inputs, links: Sequence[bytes]) -> Plan:
        """The plan's `stored` is still the decision that it extends."""
        services, conversation = self._services, parsed.document.conversation
        stored, inputs = self._look_up(conversation, inputs, links)
        before = stored.decision if stored else None
        inputs = dataclasses.replace(
            inputs,
            pauses=services.pauses.of(parsed.pause_key) if parsed.rules.long_lifetime else inputs.pauses,
            late=self._overdue.rewrite_for(links, conversation, inputs),
            calm=stored is not None and self._preparer.is_calm(links, stored, inputs.mode),
        )
        if before and (whole := _whole_if_needed(conversation, before, inputs)):
            return Plan(parsed, inputs, links, whole, None)
        if services.helper_for and may_evict(conversation, before, inputs):
            inputs = dataclasses.replace(inputs, verdicts=services.judge.verdicts(conversation.items, links))
        outcome = decide(conversation, before, inputs)
        handed_over = inputs.late.decision if inputs.late and outcome.took_up_late else before
        return visit_memory(flight, Plan(parsed, inputs, links, outcome, stored), handed_over or Decision(), services)

    def _save(self, plan: Plan, earlier: StoredDecision | None) -> StoredDecision | None:
        saved = self._services.decisions.save(plan.links, plan.outcome.decision, earlier)
        if saved and not plan.inputs.replay_only:
            self._start_background_work(plan, earlier.decision.length if earlier else 0)
        return saved

    def _replay_unsaved(self, parsed: Parsed, inputs: Inputs, links: Sequence[bytes]) -> Plan | None:
        """A locked or full store can still be read, and another process may have decided more."""
        conversation, stored = parsed.document.conversation, None
        with suppress(StoreError), self._reads.unless_cooling():
            stored, inputs = self._look_up(conversation, inputs, links)
        if (stored := stored or self._services.decisions.remembered(links)) is None:
            return _original(parsed, inputs, links, None)
        if whole := _whole_if_needed(conversation, stored.decision, inputs):
            return Plan(parsed, inputs, links, whole, None)
        return Plan(parsed, inputs, links, decide(conversation, stored.decision, inputs), stored)

    def _look_up(
        self, conversation: Conversation, inputs: Inputs, links: Sequence[bytes]
    ) -> tuple[StoredDecision | None, Inputs]:
        """The decision for the longest known prefix, and the inputs with the recalls hidden in the reply to that."""
        store, items = self._services.decisions, conversation.items
        stored, exchanges = store.find(links, variant_of(conversation.head_key)), []
        if stored and stored.recalled and (reply := reply_at(items, stored.decision.length)):
            said, link = items[reply.start : reply.stop], links[stored.decision.length]
            keys = filter(None, (thinking_print(said), fingerprint(said)))
            exchange = next(filter(None, (store.exchange(link, key) for key in keys)), None)
            if exchange and reply.stop <= conversation.length:
                exchanges.append((reply, exchange))
        return stored, dataclasses.replace(inputs, exchanges=tuple(exchanges), cache=stored.held if stored else None)

    def _start_background_work(self, plan: Plan, seen: int) -> None:
        services, inputs, conversation = self._services, plan.inputs, plan.conversation
        mode, items = inputs.mode, conversation.items
        if mode.prose.enabled and conversation.can_recall:
            services.prose.prepare(inputs.caller, items, seen, mode.prose)
        if services.helper_for and mode.eviction.enabled and conversation.new_turn and inputs.memory.may_write:
            requests = sum(item.kind in (Kind.USER, Kind.RESULT) for item in items)
            summarize = summaries_pay(plan.parsed.rules, services.helper_rules, requests)
            model, name = services.helper_for(plan.parsed.caller.tenant), plan.outcome.decision.conversation
            services.judge.prepare(model, name, items, plan.links, mode.eviction.batch_turns, summarize)


def _replayed(conversation: Conversation, decision: Decision, inputs: Inputs) -> Outcome:
    return decide(conversation, decision, dataclasses.replace(inputs, replay_only=True))


def _original(parsed: Parsed, inputs: Inputs, links: Sequence[bytes], decision: Decision | None) -> Plan | None:
    plan = Plan(parsed, inputs, links, original(parsed.document.conversation, decision, inputs), None)
    return plan if plan.edited or plan.features else None


def _whole_if_needed(conversation: Conversation, decision: Decision, inputs: Inputs) -> Outcome | None:
    """Nothing may be missing where recall cannot be used, and no pointer stand where a copy could not be refused.

    A summary is made from what the model has been going by.
    """
    unguarded = not conversation.may_declare_recall and decision.points
    needed = not conversation.can_recall and not conversation.compacting and (unguarded or decision.omits)
    return unabridged(conversation, _replayed(conversation, decision, inputs), inputs) if needed else None


def _is_repeat(decision: Decision, stored: Decision) -> bool:
    return decision.time - stored.time < REFRESH_SECONDS and replace(decision, time=stored.time) == stored


def _only_moves_on(decision: Decision, stored: Decision) -> bool:
    """Replaying the stored one gives the same text, so nothing is lost if this one is."""
    return replace(decision, **{name: getattr(stored, name) for name in _PROGRESS}) == stored
