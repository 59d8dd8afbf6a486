"""`trimtab report`."""

import gc
import json
import math
import time
from contextlib import closing
from typing import Any

import click
import msgspec

from trimtab.adapters.store.clock import DAY
from trimtab.adapters.store.database import Database
from trimtab.adapters.store.queries.groups import GROUPINGS, grouped, joined
from trimtab.adapters.store.queries.selection import is_known_tenant, latest_id
from trimtab.adapters.store.queries.summary import LedgerQueries
from trimtab.proxy.cli.options import with_settings
from trimtab.proxy.configuration import Catalog
from trimtab.proxy.origin import storable
from trimtab.proxy.printable import printable
from trimtab.proxy.reports.arms import arms_csv, arms_text
from trimtab.proxy.reports.groups import groups_csv, groups_json, groups_text
from trimtab.proxy.reports.periods import period_in_words, span_of
from trimtab.proxy.reports.summary import summary_json
from trimtab.proxy.settings import Settings


@click.command()
@click.option("--by", type=click.Choice(GROUPINGS), help="One line for each of these.")
@click.option("--compare", is_flag=True, help="Measure the saving, between the two arms of --holdout.")
@click.option("--since", metavar="WHEN", help="From this local date or time on: 2026-03-01, '2026-03-01 14:30', 12h.")
@click.option("--until", metavar="WHEN", help="Up to this time, or to the end of this day or month.")
@click.option("--days", type=click.FloatRange(min=0), help="Only the last N days, before now or --until.")
@click.option("--tenant", help="Only the requests made with this access key's name.")
@click.option("--run", metavar="ID", help="Only the requests of this run.")
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
@click.option("--csv", "as_csv", is_flag=True, help="Print them as CSV, for a spreadsheet.")
@with_settings()
def report(
    settings: Settings,
    by: str | None,
    compare: bool,
    since: str | None,
    until: str | None,
    days: float | None,
    tenant: str | None,
    run: str | None,
    as_json: bool,
    as_csv: bool,
) -> None:
    """Show what was spent, and an estimate of what was saved."""
    if as_json and as_csv:
        raise click.UsageError("Choose --json or --csv.")
    if by and compare:
        raise click.UsageError("Choose --by or --compare. To compare a part, use --tenant, --since or --until.")
    period, form = _period(since, until, days), "json" if as_json else "csv" if as_csv else "text"
    with closing(Database(settings.state_dir, settings.database)) as database:
        database.read_in_bulk()
        if tenant and not is_known_tenant(database, printable(tenant)):
            raise click.ClickException(f"there is no tenant named {tenant!r}: `trimtab keys list` has the names")
        run_id = run and storable(run.strip())
        chosen = LedgerQueries(database, Catalog(settings).tariff, *period, tenant=tenant, run_id=run_id)
        if form == "text" and (words := period_in_words(*period)):
            click.echo(f"Requests {words}\n")
        gc.disable()  # it would go through the sums again and again, and they hold no cycles
        try:
            if compare:
                _compare(chosen, form)
            elif by or as_csv:
                _groups(chosen, by, form)
            else:
                _totals(chosen, form)
        finally:
            gc.enable()


def _period(since: str | None, until: str | None, days: float | None) -> tuple[float | None, float | None]:
    now = time.time()

    def span(flag: str, typed: str) -> tuple[float, float]:
        try:
            return span_of(typed, now)
        except ValueError as error:
            raise click.BadParameter(str(error), param_hint=flag) from error

    start = None if since is None else span("--since", since)[0]
    end = None if until is None else span("--until", until)[1]
    if start is not None and end is not None and start >= end:
        raise click.UsageError("--since must be earlier than --until.")
    if days is None:
        return start, end
    if math.isnan(days):
        raise click.BadParameter("it is not a number.", param_hint="--days")
    return max(start or 0, min(now, now if end is None else end) - days * DAY), end


def _totals(chosen: LedgerQueries, form: str) -> None:
    totals = chosen.totals()
    if form == "json":
        _echo_json(summary_json(totals))
    elif totals.requests or totals.helper_calls or totals.renewals:
        from trimtab.proxy.reports.page import print_totals  # rich is slow to import

        print_totals(totals)
    else:
        _echo_nothing(chosen)


def _groups(chosen: LedgerQueries, by: str | None, form: str) -> None:
    groups = grouped(chosen, by) if by else [joined("", grouped(chosen, "model"))]
    if form == "csv" or not by:
        click.echo(groups_csv(by, groups).encode(), nl=False)
    elif form == "json":
        _echo_json(groups_json(by, groups))
    elif groups:
        click.echo(groups_text(by, groups))
    else:
        _echo_nothing(chosen)


def _compare(chosen: LedgerQueries, form: str) -> None:
    from trimtab.adapters.store.queries.trial import comparison  # numpy is slow to import

    found = comparison(chosen)
    if form == "json":
        _echo_json(found)
    else:
        click.echo(arms_csv(found) if form == "csv" else f"{arms_text(found)}\n", nl=False)


def _echo_json(value: Any) -> None:
    click.echo(msgspec.json.format(json.dumps(value)))  # the standard library indents several times more slowly


def _echo_nothing(chosen: LedgerQueries) -> None:
    if latest_id(chosen.database):
        click.echo("No requests match.")
    else:
        click.echo("No requests yet. Start the gateway with `trimtab serve`, and point an agent at it.")
