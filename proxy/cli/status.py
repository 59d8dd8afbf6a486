"""`trimtab status`."""

import sys
from collections.abc import Iterable
from itertools import chain

import click

from trimtab.proxy.cli.options import with_settings
from trimtab.proxy.settings import Settings
from trimtab.proxy.setup.checks import Check, agent_checks, gateway_checks, usage_checks
from trimtab.proxy.setup.console import plain_errors
from trimtab.proxy.setup.gateway import find_gateway

COLOURS = {"ok": "green", "note": "yellow", "FAIL": "red"}
SUBJECT_WIDTH = 12


@click.command()
@with_settings("host", "port")
@plain_errors()
def status(settings: Settings) -> None:
    """Show whether the gateway is up, and which agents use it. Contacts no upstream."""
    gateway = find_gateway(settings)
    show(chain(gateway_checks(settings, gateway), agent_checks(settings, gateway), usage_checks(settings, False)))


def show(checks: Iterable[Check]) -> None:
    """Prints each check as it finishes, and exits with 1 if any failed."""
    failed = False
    for check in checks:
        failed |= check.verdict == "FAIL"
        verdict = click.style(f"{check.verdict:<4}", fg=COLOURS[check.verdict])
        # A finding may quote a server, whose control characters must not reach the terminal.
        finding = "".join(character if character.isprintable() else " " for character in check.finding)
        click.echo(f"{verdict}  {check.subject:<{SUBJECT_WIDTH}} {finding}")
        if check.fix:
            click.echo(f"      {'':<{SUBJECT_WIDTH}} fix: {check.fix}")
    if failed:
        sys.exit(1)
