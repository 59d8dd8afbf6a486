"""A request, or a call of the gateway's own, as a row of the ledger."""

from collections.abc import Sequence
from dataclasses import asdict

from msgspec.structs import replace

from trimtab.adapters.dialects.writing import UNTOUCHED
from trimtab.adapters.store.ledger import Row
from trimtab.policies.accounts.activity import Activity, activity_of
from trimtab.policies.accounts.bill import Limits, bill, open_tab
from trimtab.policies.accounts.charges import Charges, Usage, charges_of
from trimtab.policies.accounts.served import Served
from trimtab.policies.accounts.tab import Tab
from trimtab.policies.accounts.threshold import is_compaction, threshold_of
from trimtab.policies.cache import Forecast
from trimtab.policies.decision import Decision
from trimtab.policies.pauses import warming_gain
from trimtab.policies.provider import Rules
from trimtab.policies.worksheet import Outcome
from trimtab.proxy.configuration import Configuration
from trimtab.proxy.gateway.flight import OFF, Flight, Parsed, Plan
from trimtab.proxy.origin import origin_of, storable
from trimtab.proxy.tabs import Tabs

_INHERITED = ("conversation", "run_id", "user", "project", "agent", "session", "label", "arm", "unit", "holdout")


def request_row(flight: Flight, tabs: Tabs, configuration: Configuration) -> Row:
    row, parsed, plan = flight.row, flight.parsed, flight.plan
    origin = parsed.origin if parsed else origin_of(flight.headers, configuration.settings)
    row.time, row.seconds, row.tenant, row.dialect = flight.time, flight.seconds, flight.tenant, flight.dialect.name
    row.mode, row.status = OFF if flight.stays_out else flight.mode, flight.status
    row.recalls, row.fail_opens = flight.recalls, len(flight.failures)
    row.agent, row.session, row.label, row.run_id = map(
        storable, (origin.agent, origin.session, origin.label, origin.run_id)
    )
    if plan:
        row.paused, row.held_back = plan.outcome.decision.is_paused, plan.outcome.held_back
        row.rewrite = asdict(plan.outcome.rewrite) if plan.outcome.rewrite else None
    prices = parsed.prices if parsed else Rules()
    if usages := flight.usages:
        # What stands if the estimate fails, or the request could not be read.
        paid = Charges().plus(*(charges_of(one, prices) for usage in usages for one in (usage, *usage.asides)))
        _count(row, usages)
        _charge(row, prices, paid, paid)
        row.direct_tokens = usages[0].prompt
    if parsed:
        caller, draw = parsed.caller, parsed.draw
        row.model, row.user, row.project = map(
            storable, (parsed.document.conversation.model, caller.user, caller.project)
        )
        row.price, row.arm, row.unit, row.holdout = prices.dollars, draw.arm, draw.unit, draw.share
        if parsed.document.conversation.items:
            with flight.fail_open("ledger"):
                _account(row, flight, parsed, tabs, configuration)
    return row


def own_row(row: Row, rules: Rules, usage: Usage | None, cause: str, follows: Row | None) -> Row:
    """Its cost counts against the savings of `cause`."""
    row.model, row.price = storable(row.model), rules.dollars
    for name in _INHERITED if follows else ():
        setattr(row, name, getattr(follows, name))
    if usage:
        _count(row, [usage])
        _charge(row, rules, charges_of(usage, rules, bool(follows and follows.paid_long_write)), Charges())
        row.savings = {cause: -row.cost}
    return row


def _account(row: Row, flight: Flight, parsed: Parsed, tabs: Tabs, configuration: Configuration) -> None:
    conversation, plan, reply = parsed.document.conversation, flight.plan, flight.reply
    outcome = plan.outcome if plan else Outcome(Decision(), UNTOUCHED, conversation.tokens, Forecast(), whole=True)
    answered = reply is not None and (flight.status < 400 or bool(reply.usages))
    said = flight.overheard.items if flight.overheard and answered else []
    earlier = tabs.earlier(parsed)
    # An opening gets a name of its own, since all runs that have it share its stored decision.
    proposed = (outcome.decision.conversation or parsed.lineage) if conversation.reply_end else flight.lot.hex()[:12]
    row.conversation = tabs.name(parsed, proposed, earlier, said)
    if not (reply and answered):
        if earlier is None:
            tabs.note_failed_opening(parsed, row.conversation, flight.time)
            if not (parsed.origin.session or parsed.origin.run_id):
                row.arm, row.unit, row.holdout = "", "", 0  # its retry is drawn anew
        return
    served = Served(
        conversation,
        outcome,
        plan is not None and plan.edited,
        reply.usages,
        parsed.prices,
        parsed.rules.lifetime,
        flight.time,
        earlier.tab if earlier else None,
        earlier is not None and earlier.extends,
    )
    activity = activity_of(served)
    row.user_messages, row.failed_calls = activity.user_messages, activity.failed_calls
    flight.repeated = activity.repeated
    row.rereads, row.refetches, row.compactions = activity.rereads, activity.refetches, int(is_compaction(conversation))
    tab = _bill(row, flight, parsed, served, activity, tabs, configuration) if served.rounds else open_tab(served)
    tab = replace(tab, conversation=row.conversation, opens=earlier is None)
    tabs.keep(parsed, tab, earlier, said, reply.response_id)
    if served.rounds and plan and parsed.renewal_fields and not plan.inputs.warms and not outcome.whole:
        row.warming_gain, row.warming_stake = _warming_estimate(plan, served.usage)


def _bill(
    row: Row,
    flight: Flight,
    parsed: Parsed,
    served: Served,
    activity: Activity,
    tabs: Tabs,
    configuration: Configuration,
) -> Tab:
    assert flight.reply
    prices, usage = parsed.prices, served.usage
    seen = tabs.bounds(parsed, served.earlier.told if served.earlier else 0, bool(row.compactions), flight.time)
    threshold, guessed = threshold_of(served.conversation, prices, configuration.settings.compacts_at, seen)
    stated = flight.plan.inputs.mode.max_context if flight.plan else None
    refused = _least(round(flight.overflowed * served.scale), served.refused_size)
    told = flight.reply.size_to_tell(usage.prompt) // usage.readings + served.rounds[-1].output
    limits = Limits(threshold, guessed, _least(refused, prices.window, stated), told, refused)
    billed = bill(served, activity, limits, configuration.catalog.rules)
    _charge(row, prices, billed.paid, billed.unaided)
    row.direct_tokens, row.savings, row.direct_compactions = billed.unaided_prompt, billed.savings, billed.compactions
    row.miss_kind, row.miss, row.miss_cost = billed.miss.kind, storable(billed.miss.reason), billed.miss_cost
    postponed = billed.compactions or billed.unaided_prompt > max(told, billed.tab.most_told)
    row.assumed_threshold = threshold if guessed and postponed and served.decision.omits else 0
    return billed.tab


def _least(*limits: int | None) -> int:
    """Of those that are known, or 0."""
    return min(filter(None, limits), default=0)


def _charge(row: Row, prices: Rules, paid: Charges, unaided: Charges) -> None:
    row.cost, row.direct_cost = paid.cost(prices), unaided.cost(prices)
    row.paid_plain, row.paid_read, row.paid_write, row.paid_long_write, row.paid_output = paid
    row.unaided_plain, row.unaided_read, row.unaided_write, row.unaided_long_write, row.unaided_output = unaided


def _warming_estimate(plan: Plan, usage: Usage) -> tuple[float, float]:
    """What renewals would have saved in the pause before this request, and what they would cost after it."""
    rules, forecast, held = plan.rules, plan.outcome.cached, plan.inputs.cache
    stake = plan.renewals(plan.outcome.decision.lifetime, usage) * rules.read * usage.prompt
    if not (held and held.lifetime) or forecast.second or usage.cached is None:
        return 0.0, stake
    rules, count = rules.model_copy(update={"lifetime": held.lifetime}), plan.renewals(held.lifetime, usage)
    earlier = forecast.possible * usage.prompt / max(plan.outcome.sent_tokens, 1)
    return warming_gain(forecast.waited, rules, count, earlier, usage.cached), stake


def _count(row: Row, rounds: Sequence[Usage]) -> None:
    def total(figures: list[int | None]) -> int | None:
        return None if all(figure is None for figure in figures) else sum(filter(None, figures))

    row.measured, usages = True, [one for usage in rounds for one in (usage, *usage.asides)]
    row.cached, row.written = total([usage.cached for usage in usages]), total([usage.written for usage in usages])
    row.uncached = max(sum(usage.prompt for usage in usages) - (row.cached or 0) - (row.written or 0), 0)
    row.output = sum(usage.output for usage in usages)
    row.dropped = max(usage.dropped for usage in usages)  # each round lists the same blocks again
