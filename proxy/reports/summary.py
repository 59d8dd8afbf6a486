"""The ledger's totals, in words.

A figure is a column of `Row` (with a migration), and is summed into `Totals` in adapters/store/queries/.
`summary_rows` gives it a line in the report.
"""

from dataclasses import asdict
from typing import Any

from trimtab.adapters.store.queries.totals import Money, Totals
from trimtab.proxy.reports.wording import UNITS, amount, counted, saved, share_saved


def result_in_words(totals: Totals) -> str:
    parts = []
    for unit in UNITS:
        part, share = getattr(saved(totals), unit), share_saved(totals, unit)
        if abs(part) > 1e-9:
            of = " of what it worked on" if getattr(totals.bypassed, unit) else ""
            words = f"{'saved' if part > 0 else 'lost'} {amount(Money(**{unit: abs(part)}))}"
            parts.append(words if share is None else f"{words} ({abs(share):.0%}{of})")
    if not parts and 0 < totals.requests == totals.bypassed_requests:
        return "stayed out, as told"
    result = ", ".join(parts) or "saved nothing"
    # Nothing that the gateway sees tells whether an agent would have compacted sooner, and that moves the figure most.
    if totals.assumed_thresholds and any(getattr(saved(totals), unit) > 0 for unit in UNITS):
        result += ", or less if the agent compacts sooner than assumed"
    return result


def summary_line(totals: Totals) -> str:
    if not totals.requests:
        return "trimtab: no request went through the gateway"
    if totals.requests == totals.unmeasured + totals.failed:
        return f"trimtab: {totals.requests} requests, and no usage was reported for them"
    cost, result = amount(totals.spent), result_in_words(totals)
    if totals.held_out_requests == totals.requests:
        return f"trimtab: {totals.requests} requests cost {cost}; they were held out, to measure the saving"
    return f"trimtab: {totals.requests} requests cost {cost}; by estimate, the gateway {result}"


def summary_rows(totals: Totals) -> list[tuple[str, str]]:
    tokens = ", ".join(f"{count:,} {kind}" for kind, count in totals.tokens.items())
    rows = [
        ("Requests", f"{totals.requests:,}" + f" ({totals.failed:,} failed)" * bool(totals.failed)),
        ("Tokens", tokens),
        ("Spent", amount(totals.spent)),
        ("Without the gateway (estimate)", amount(totals.estimated_direct)),
        ("Result (estimate)", result_in_words(totals)),
        ("Rewrites, recalls, fail-opens", f"{totals.rewrites:,}, {totals.recalls:,}, {totals.fail_opens:,}"),
        *setbacks(totals),
        *_basis(totals),
    ]
    if totals.refetches:
        cost = totals.savings.get("refetch", Money())
        cost = Money(-cost.dollars, -cost.unpriced_tokens)
        rows.append(
            ("Fetched again (included)", f"{counted(totals.refetches, 'call')} for omitted text, {amount(cost)}")
        )
    if totals.helper_calls:
        rows.append(("Helper model (included)", f"{totals.helper_calls:,} calls, {amount(totals.helper)}"))
    if totals.renewals:
        rows.append(
            ("Keeping warm (included)", f"{counted(totals.renewals, 'renewal')}, {amount(totals.renewal_cost)}")
        )
    if totals.keep_warm_would_save != Money():
        rows.append(("--keep-warm would have saved (estimate)", amount(totals.keep_warm_would_save)))
    if totals.unmeasured:
        rows.append(("Not in these figures", f"{totals.unmeasured:,} requests for which no usage was reported"))
    if totals.requests - totals.failed - totals.unmeasured > totals.reporting_cache:
        rows.append(("Cache hits are estimated", "some replies had no figure for cached tokens"))
    return rows


def _basis(totals: Totals) -> list[tuple[str, str]]:
    """What the estimate leaves out, and what it takes for granted."""
    rows = []
    if totals.bypassed_requests:
        held_out, off = totals.held_out_requests, totals.bypassed_requests - totals.held_out_requests
        kinds = ", ".join(f"{counted(n, 'request')} {how}" for n, how in ((held_out, "held out"), (off, "off")) if n)
        rows.append(("Left alone (included)", f"{kinds}: {amount(totals.bypassed)}"))
    if totals.direct_compactions:
        count = counted(totals.direct_compactions, "compaction")
        rows.append(("The estimate includes", f"{count} that the agent would have made without the gateway"))
    if totals.assumed_thresholds:
        sizes = " to ".join(f"{size:,}" for size in totals.assumed_thresholds)
        where = counted(totals.assumed_conversations, "conversation")
        words = f"that the agent compacts at {sizes} tokens, in {where}. The setting `compacts_at` states the real size"
        rows.append(("The estimate assumes", words))
    return rows


def setbacks(totals: Totals) -> list[tuple[str, str]]:
    """What the upstream made of the gateway's edits, where that was not what was meant."""
    rows = []
    if totals.paused_requests:
        counts = (
            f"{counted(totals.paused_requests, 'request')} in {counted(totals.paused_conversations, 'conversation')}"
        )
        rows.append(("Paused", f"{counts} got no new edits, after the upstream refused one"))
    if totals.dropped_reasoning_requests:
        count = counted(totals.dropped_reasoning_requests, "request")
        rows.append(("Reasoning", f"the provider dropped some from {count}, since its prefix had changed"))
    return rows


def summary_markdown(totals: Totals) -> str:
    return "\n".join(
        ["| trimtab | |", "|---|---|", *(f"| {name} | {value} |" for name, value in summary_rows(totals)), ""]
    )


def summary_json(totals: Totals) -> dict[str, Any]:
    return asdict(totals) | {"estimated_saved": asdict(saved(totals))}
