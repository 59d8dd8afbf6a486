"""An estimate as JSON, and that JSON as tables."""

from typing import Any

from rich.console import Console
from rich.table import Table

from trimtab.adapters.store.queries.totals import Money
from trimtab.policies.provider import Rules
from trimtab.policies.replay.agreement import Agreement
from trimtab.policies.replay.simulation import DIRECT
from trimtab.policies.replay.strategies import STEPS_AFTER_SUMMARY, SUMMARY_TOKENS
from trimtab.proxy.configuration import MODE_NAMES
from trimtab.proxy.printable import printable
from trimtab.proxy.replay.estimate import (
    COMPRESSION,
    KEEP_LAST,
    STAND_IN_DOLLARS,
    SUMMARY,
    Estimate,
    ReplayJob,
    Sums,
    dollars_of,
)
from trimtab.proxy.reports.wording import amount, counted

Json = dict[str, Any]
LISTED_FILES = 10
NOTABLE_SHARE = 0.005  # of the recorded bill
TRUSTED_ERROR = 0.05


def as_json(estimate: Estimate, job: ReplayJob, sample: bool) -> Json:
    labels = {
        DIRECT: "no gateway",
        KEEP_LAST: f"keep last {job.keep_last}",
        SUMMARY: f"summary at {job.summary_at / 1000:g}k",
        COMPRESSION: "compress all",
    }
    return {
        "sample": sample,
        "logs": dict(estimate.logs),
        **_figures(estimate.total, labels),
        "agents": [{"agent": agent} | _figures(sums, labels) for agent, sums in sorted(estimate.agents.items())],
        "prices": [_price(model, rules, requests) for (model, rules), requests in estimate.prices.most_common()],
        "skipped_lines": estimate.skipped_lines,
        "copied_requests": estimate.copies,
        "files_without_conversation": estimate.other_files,
        "unreadable": [{"file": str(path), "problem": problem} for path, problem in estimate.unreadable.items()],
        "assumptions": _assumptions(estimate, job, sample) + (_about_alternatives(job) if job.compare else []),
    }


def _figures(sums: Sums, labels: dict[str, str]) -> Json:
    return {
        "conversations": sums.conversations,
        "requests": sums.requests,
        "reusing_steps": sums.reusing,
        "output_dollars": sums.charges[DIRECT].output,
        "recorded": _recorded(sums.check) if sums.check.requests else None,
        "strategies": [{"name": name, "label": labels.get(name, name)} | _row(sums, name) for name in sums.charges],
    }


def _recorded(check: Agreement) -> Json:
    return {
        "requests": check.requests,
        "dollars": check.recorded,
        "baseline_dollars": check.baseline,
        "by_rules_dollars": check.by_rules,
        "unexplained_misses": check.misses,
        "unexplained_hits": check.hits,
        "uncounted_output_dollars": check.uncounted,
    }


def _row(sums: Sums, name: str) -> Json:
    charge, direct = sums.charges[name], sums.charges[DIRECT]
    return {
        "kind": "mode" if name in MODE_NAMES else "baseline" if name == DIRECT else "alternative",
        "dollars": charge.cost + charge.output,
        "bill": (charge.cost + charge.output) / (direct.cost + direct.output) if direct.cost else 1.0,
        "input_bill": charge.cost / direct.cost if direct.cost else 1.0,
        "tokens": round(charge.tokens),
        "cached": charge.cached / max(charge.tokens, 1),
        "recalls": charge.recalls,
        "grounded": 1 - charge.recalls / max(sums.reusing, 1),
    }


def _price(model: str, rules: Rules, requests: int) -> Json:
    dollars = dollars_of(rules)
    return {
        "model": model or None,
        "requests": requests,
        "known": rules.dollars is not None,
        "input": dollars,
        "cache_read": dollars * rules.read,
        "cache_write": dollars * (rules.write if rules.breakpoint_field else 1),
        "output": dollars * rules.output,
        "cache_seconds": rules.lifetime,
    }


def _assumptions(estimate: Estimate, job: ReplayJob, sample: bool) -> list[str]:
    total = estimate.total
    notes = [
        "This is an estimate from recorded replies, and no measure of task success: a live model may act differently "
        "on a shorter prompt.",
        f'"Used omitted" is the share of the {total.reusing:,} steps that repeat an earlier name, number or line '
        "which would no longer have seen it. Each is charged an extra step that fetches the text again.",
        "Aggressive runs without its prose model, helper model and long-term memory.",
    ]
    if not sample:
        notes.append("The logs are taken to be of work without the gateway. For other work, see `trimtab report`.")
    if estimate.head_unmeasured and not sample:
        notes.append(
            f"For {estimate.head_unmeasured:,} requests the log has no usage figure, so tokens are counted as four "
            "bytes each. If it leaves out tool definitions or the system prompt, which no mode shortens, the real "
            "bill is higher and the percentage saved is lower."
        )
    if total.check.uncounted > NOTABLE_SHARE * total.check.recorded:
        notes.append(
            "Some replies were logged before their output was counted. The real bill, and every row, is higher by "
            f"about {amount(Money(total.check.uncounted))}."
        )
    if job.model and total.check.requests < total.requests and not sample:
        notes.append("Requests to another model have no recorded bill, and a cache that keeps its rules.")
    if estimate.untimed:
        notes.append(f"{estimate.untimed:,} requests have no recorded time, so the cache never expires before them.")
    if any(rules.dollars is None for _, rules in estimate.prices):
        notes.append(
            f"* No price is known, so ${STAND_IN_DOLLARS:g} a million input tokens stands in. Use --model, or set "
            '`dollars` under [models."NAME"] in the settings file.'
        )
    return notes


def _about_alternatives(job: ReplayJob) -> list[str]:
    return [
        "The alternatives are simulated, with the best possible cache and the same charge for a recall. Keep last "
        f"masks all but {job.keep_last} tool results on every request. Summary pays for one call and keeps "
        f"{STEPS_AFTER_SUMMARY} steps; a {SUMMARY_TOKENS:,}-token list of the latest requests and names stands in for "
        "its text. Compress all halves each message once, for free, keeping names and rare words."
    ]


def show(report: Json) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    if report["sample"]:
        origin = "a GENERATED SAMPLE, not real work. Run `trimtab replay` for your own logs"
    else:
        origin = ", ".join(counted(count, f"{title} log") for title, count in report["logs"].items())
    console.print(f"Replayed {_scope(report)} from {origin}.", style="bold")
    several = len(report["agents"]) > 1
    for part in report["agents"]:
        console.print(f"\n{part['agent']}: {_scope(part)}" if several else "", style="bold")
        console.print(_results(part))
        if part["recorded"]:
            console.print(_comparison(part))
    if several:
        console.print("\nAll agents", style="bold")
        console.print(_results(report))
    console.print("\nPrices assumed, in dollars a million tokens", style="bold")
    console.print(_prices(report["prices"]))
    console.print()
    for line in [*report["assumptions"], *_left_out(report)]:
        console.print(printable(line))


def _scope(part: Json) -> str:
    return f"{counted(part['requests'], 'request')} in {counted(part['conversations'], 'conversation')}"


def _comparison(part: Json) -> str:
    recorded = part["recorded"]
    bill, baseline, by_rules = (recorded[name] for name in ("dollars", "baseline_dollars", "by_rules_dollars"))
    error = baseline / bill - 1 if bill else 0
    some = "" if recorded["requests"] == part["requests"] else f" for the {recorded['requests']:,} with usage"
    said = f"The recorded bill{some} is {amount(Money(bill))}"
    said += f", and the baseline {amount(Money(baseline))} ({error:+.1%})."
    if abs(error) > TRUSTED_ERROR:
        said += " These logs are a poor guide to what was sent, so take the savings as rough."
    if recorded["unexplained_misses"] or recorded["unexplained_hits"]:
        said += (
            f" The logs show {recorded['unexplained_misses']:,} cache misses and {recorded['unexplained_hits']:,} "
            f"hits that the rules do not explain. Every row has them; without them the baseline is "
            f"{amount(Money(by_rules))}."
        )
    return said


def _results(part: Json) -> Table:
    table = _table("", "Cost", "Saved", "Input tokens", "Cache hits", "Used omitted")
    if part["recorded"] and part["recorded"]["requests"] == part["requests"]:
        table.add_row("recorded bill", amount(Money(part["recorded"]["dollars"])))
    for row in part["strategies"]:
        saved = 1 - row["bill"]
        table.add_row(
            row["label"],
            amount(Money(row["dollars"])),
            "" if row["name"] == DIRECT else f"{saved:.1%}" if saved >= 0 else f"{-saved:.1%} lost",
            f"{row['tokens']:,}",
            f"{row['cached']:.0%}",
            f"{1 - row['grounded']:.1%}",
            style="bold" if row["kind"] == "mode" else None,
        )
    return table


def _prices(prices: list[Json]) -> Table:
    table = _table("Model", "Requests", "Input", "Cached", "Written", "Output", "Cache")
    for price in prices:
        table.add_row(
            printable(price["model"] or "not recorded") + ("" if price["known"] else " *"),
            f"{price['requests']:,}",
            *(f"{price[name]:.4g}" for name in ("input", "cache_read", "cache_write", "output")),
            f"{price['cache_seconds'] / 60:g} min" if price["cache_seconds"] else "lasts",
        )
    return table


def _left_out(report: Json) -> list[str]:
    counts = (
        (report["skipped_lines"], "torn or unknown line", ""),
        (report["files_without_conversation"], "file", " without a conversation"),
        (report["copied_requests"], "request", " copied from another log"),
        (len(report["unreadable"]), "unreadable file", ""),
    )
    parts = [counted(count, noun) + rest for count, noun, rest in counts if count]
    files = [f"  {entry['file']}: {entry['problem']}" for entry in report["unreadable"][:LISTED_FILES]]
    return [f"Skipped: {', '.join(parts)}.", *files] if parts else []


def _table(first: str, *others: str) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column(first, overflow="fold")
    for name in others:
        table.add_column(name, justify="right", no_wrap=True)
    return table
