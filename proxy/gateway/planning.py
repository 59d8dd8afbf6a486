"""From a client's body to the body that goes upstream, falling back step by step when something fails.

The policies fail: the stored decisions are replayed, and new items go up untouched. The store fails: the
decisions that can still be read, or that this process remembers, are replayed. Nothing is known, or that fails
too: the original goes up.
"""

import time
from dataclasses import replace as evolve
from urllib.parse import urlsplit

from msgspec.structs import replace

from trimtab.adapters.dialects import DIALECTS
from trimtab.adapters.dialects.jsontext import TooDeepError
from trimtab.adapters.dialects.reading import BodyReader
from trimtab.adapters.dialects.writing import write
from trimtab.adapters.store.database import StoreError
from trimtab.adapters.store.decisions import StoredDecision, variant_of
from trimtab.policies.conversation import Conversation, Kind, digest
from trimtab.policies.decision import Decision
from trimtab.policies.inputs import Inputs, Outcome
from trimtab.policies.markers import chain
from trimtab.policies.pipeline import decide, unabridged
from trimtab.policies.recall.exchange import Exchange, fingerprint, reply_at
from trimtab.policies.rewrite.judging import summaries_pay
from trimtab.policies.rewrite.tasks import StructuralEstimator
from trimtab.proxy.gateway.call import OFF, Call, Plan
from trimtab.proxy.gateway.learning import refused_features, subject_of
from trimtab.proxy.gateway.memories import Remembering
from trimtab.proxy.identity import identify
from trimtab.proxy.services import Services

RACES = 3
STORE_REST_SECONDS = 2  # so that a locked store costs one wait, and not one for each request
REFRESH_SECONDS = 60


class Planner:
    """Every method blocks."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._readers = {dialect: BodyReader(dialect, services.tokenizer.count) for dialect in DIALECTS.values()}
        self._writes_rest_until = self._reads_rest_until = 0.0

    def plan(self, call: Call, replay_only: bool = False) -> Plan:
        """Raises only TooDeepError."""
        original = Plan(call.body)
        try:
            original = self._read(call)
            if call.mode == OFF or not original.document or not original.document.conversation.items:
                return original
            base = self._situate(call, original)
            return self._write(self._decide_or_replay(call, base, replay_only))
        except TooDeepError:
            raise
        except Exception as error:
            self.fail_open(call, "request", error)
            return original

    def pause(self, plan: Plan) -> None:
        """The upstream refused the edited request and took the original, so that is the prefix from now on."""
        assert plan.outcome
        old = plan.outcome.decision
        plain = Decision(old.conversation, old.length, old.time, old.model, client_head=old.client_head)
        plain.resends, plain.spaces, plain.paused_until = old.resends, old.spaces, 2 * old.length + 10
        self._services.decisions.save(plan.links, plain, plan.known)

    def revert(self, plan: Plan, refused: Plan) -> None:
        """A shrunk request was refused too, so it is no prefix to keep."""
        if plan.outcome and plan.known and refused.known:
            self._services.decisions.save(plan.links, plan.outcome.decision, refused.known)

    def remembering(self, call: Call, plan: Plan) -> Remembering:
        assert plan.document and plan.caller
        always = self._services.configuration.catalog.modes[call.mode].eviction.enabled
        return Remembering(self._services.memory, plan.caller, plan.document.conversation.items, always)

    def fail_open(self, call: Call, stage: str, cause: BaseException | str) -> None:
        call.fail_opens += 1
        self._services.metrics.fail_open(stage, cause)

    def _read(self, call: Call) -> Plan:
        configuration = self._services.configuration
        compacting = '"request_kind":"compaction"' in call.headers.get("x-codex-turn-metadata", "")
        try:
            document = self._readers[call.dialect].read(call.body, compacting)
        except ValueError:
            return Plan(call.body)  # the upstream will say what is wrong with it
        conversation = document.conversation
        return Plan(
            call.body,
            configuration.catalog.rules(conversation.model, call.dialect.mark_field).for_lifetime(
                conversation.cache_lifetime
            ),
            document,
            identify(call.headers, configuration.settings, call.tenant, call.route, document.options, conversation),
            subject_of(call.base_url, call.dialect.name, conversation.model),
        )

    def _situate(self, call: Call, plan: Plan) -> Plan:
        assert plan.document and plan.caller
        services, conversation, caller = self._services, plan.document.conversation, plan.caller.key
        links = chain(f"{caller} {call.dialect.name}", conversation)[: conversation.length + 1]
        situation = Inputs(
            services.configuration.catalog.modes[call.mode],
            plan.rules.without_cache() if services.cache_watch.never_caches(plan.subject) else plan.rules,
            call.time,
            name=digest("conversation", links[-1].hex()).hex()[:12],
            caller=caller,
            thread="" if plan.caller.space else plan.caller.thread_space or "",
            count=services.tokenizer.count,
            refused=refused_features(services.configuration.facts, plan.subject) | call.refused,
            keep_attribution=urlsplit(call.base_url).hostname == "api.anthropic.com",
            limit=call.limit,
            thinking_refused=call.thinking_refused,
            estimator=services.judge.estimator(links) if services.helper_for else StructuralEstimator(),
            compressed=lambda item: services.prose.ready(caller, item),
            recollect=lambda decision, message: self._recollect(call, plan, decision, message),
            may_write_memory=plan.caller in services.vouched,
        )
        return evolve(plan, situation=situation, links=links)

    def _recollect(self, call: Call, plan: Plan, decision: Decision, message: str) -> str:
        try:
            return self.remembering(call, plan).recollect(decision, message)
        except Exception as error:
            self.fail_open(call, "memory", error)
            return ""

    def _decide_or_replay(self, call: Call, plan: Plan, replay_only: bool) -> Plan:
        if time.monotonic() < self._writes_rest_until:
            self.fail_open(call, "store", "it failed a moment ago")
            return self._replay_unsaved(plan)
        try:
            try:
                return self._decide(call, plan, replay_only)
            except StoreError:
                raise
            except Exception as error:
                self.fail_open(call, "policy", error)
                return self._decide(call, plan, replay_only=True)
        except StoreError as error:
            self._writes_rest_until = time.monotonic() + STORE_REST_SECONDS
            self.fail_open(call, "store", error)
            return self._replay_unsaved(plan)

    def _replay_unsaved(self, plan: Plan) -> Plan:
        """A locked or full store can still be read, and another process may have decided more."""
        assert plan.document and plan.situation
        store, conversation = self._services.decisions, plan.document.conversation
        known, situation = store.remembered(plan.links), evolve(plan.situation, replay_only=True)
        try:
            if time.monotonic() >= self._reads_rest_until:
                known = store.find(plan.links, variant_of(conversation.head_key)) or known
                situation = evolve(situation, exchanges=self._exchanges(plan, known))
        except StoreError:
            self._reads_rest_until = time.monotonic() + STORE_REST_SECONDS
        if known is None:
            return plan
        if whole := _whole_if_needed(conversation, known.decision, situation):
            return evolve(plan, outcome=whole)
        return evolve(plan, outcome=decide(conversation, known.decision, situation), known=known)

    def _decide(self, call: Call, plan: Plan, replay_only: bool) -> Plan:
        assert plan.document and plan.situation
        store, conversation = self._services.decisions, plan.document.conversation
        for _ in range(RACES):
            known = store.find(plan.links, variant_of(conversation.head_key))
            before = known.decision if known else None
            if before and (whole := _whole_if_needed(conversation, before, plan.situation)):
                return evolve(plan, outcome=whole)
            situation = evolve(plan.situation, replay_only=replay_only, exchanges=self._exchanges(plan, known))
            outcome = decide(conversation, before, situation)
            if known and _is_repeat(outcome, known.decision):
                return evolve(plan, outcome=outcome, known=known)
            distils = self._services.helper_for is not None
            self.remembering(call, plan).hand_over(plan.links[-1], before or Decision(), outcome, situation, distils)
            # If another request or replica decided first, the next pass finds its decision and replays it.
            if saved := store.save(plan.links, outcome.decision, known):
                if not replay_only:
                    self._start_background_work(
                        call, plan, outcome.decision.conversation, before.length if before else 0
                    )
                return evolve(plan, outcome=outcome, known=saved)
        raise RuntimeError("the decision stored for this history cannot be read")

    def _exchanges(self, plan: Plan, known: StoredDecision | None) -> tuple[tuple[range, Exchange], ...]:
        assert plan.document
        if known is None or not known.recalled:
            return ()
        items = plan.document.conversation.items
        reply = reply_at(items, known.decision.length)
        link = plan.links[known.decision.length]
        exchange = (
            self._services.decisions.exchange(link, fingerprint(items[reply.start : reply.stop])) if reply else None
        )
        return ((reply, exchange),) if exchange and reply.stop <= plan.document.conversation.length else ()

    def _start_background_work(self, call: Call, plan: Plan, name: str, seen: int) -> None:
        assert plan.document and plan.situation
        services, mode, conversation = self._services, plan.situation.mode, plan.document.conversation
        if mode.prose.enabled and conversation.can_recall:
            services.prose.prepare(plan.situation.caller, conversation.items, seen, mode.prose)
        if services.helper_for and mode.eviction.enabled and conversation.new_turn and plan.situation.may_write_memory:
            requests = sum(item.kind in (Kind.USER, Kind.RESULT) for item in conversation.items)
            summarize = summaries_pay(plan.rules, services.helper_rules, requests)
            model = services.helper_for(call.tenant)
            services.judge.prepare(model, name, conversation.items, plan.links, mode.eviction.batch_turns, summarize)

    def _write(self, plan: Plan) -> Plan:
        plan = evolve(plan, outbound=plan.outcome.outbound) if plan.outcome else plan
        assert plan.document
        return evolve(plan, body=write(plan.document, plan.outbound, plan.asks_usage))


def _whole_if_needed(conversation: Conversation, decision: Decision, situation: Inputs) -> Outcome | None:
    """Nothing may be missing where recall cannot be used, or where a summary is about to replace the history."""
    needed = (conversation.compacting or not conversation.can_recall) and decision.omits
    return unabridged(conversation, decision, situation) if needed else None


def _is_repeat(outcome: Outcome, stored: Decision) -> bool:
    return (
        outcome.decision.time - stored.time < REFRESH_SECONDS and replace(outcome.decision, time=stored.time) == stored
    )
