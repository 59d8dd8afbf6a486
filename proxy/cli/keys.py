"""`trimtab keys`."""

import re
from datetime import datetime

import click
from rich.console import Console
from rich.table import Table

from trimtab.adapters.store.database import Database
from trimtab.adapters.store.keys import Keys
from trimtab.proxy.access import note_keys_in_use
from trimtab.proxy.cli.options import with_settings
from trimtab.proxy.settings import Settings


def _checked_name(_context: click.Context, _parameter: click.Parameter, name: str) -> str:
    if not re.fullmatch(r"\w[\w.@+-]{0,39}", name):
        raise click.BadParameter("use up to 40 letters, digits and the signs _ . @ + -")
    return name


@click.group()
def keys() -> None:
    """Manage access keys. Each is a tenant, with its own conversations, memory and report."""


@keys.command()
@click.argument("name", callback=_checked_name)
@click.option("--monitor", is_flag=True, help="A key that reads /metrics and nothing else.")
@click.option("--replace", is_flag=True, help="Give an existing tenant a new key. Its old one stops working.")
@with_settings()
def add(settings: Settings, name: str, monitor: bool, replace: bool) -> None:
    """Create a key, and print it this once."""
    if monitor and replace:
        raise click.UsageError("a replaced key keeps its kind, so leave out --monitor")
    key = _store(settings).replace(name) if replace else _store(settings).add(name, monitor)
    if key is None:
        taken = f"the name {name} is taken. With --replace, a new key takes over its conversations and memory"
        raise click.ClickException(_unknown(name) if replace else taken)
    click.echo(key)
    click.echo("Keep this key: it is not shown again. Gateways on this store now ask every caller for one.", err=True)
    try:
        note_keys_in_use(settings.state_dir)
    except OSError as error:
        raise click.ClickException(f"the key works, but the state folder cannot be written: {error}") from error


@keys.command("list")
@with_settings()
def list_keys(settings: Settings) -> None:
    """Show the keys' names."""
    table = Table("Name", "Kind", "Created", "Revoked", box=None, pad_edge=False)
    for key in _store(settings).all():
        table.add_row(key.name, "monitor" if key.monitor else "tenant", _date(key.created), _date(key.revoked))
    empty = "No access keys. Create one with `trimtab keys add NAME`."
    Console(markup=False, highlight=False, width=100).print(table if table.rows else empty)


@keys.command()
@click.argument("name", callback=_checked_name)
@with_settings()
def revoke(settings: Settings, name: str) -> None:
    """Stop a key from working. The tenant's memory and ledger rows stay."""
    if not _store(settings).revoke(name):
        raise click.ClickException(_unknown(name))
    click.echo(f"Revoked {name}. Running gateways refuse it within two seconds.")


def _store(settings: Settings) -> Keys:
    return Keys(Database(settings.state_dir, settings.database))


def _unknown(name: str) -> str:
    return f"no key is named {name}: see `trimtab keys list`"


def _date(moment: float | None) -> str:
    return f"{datetime.fromtimestamp(moment):%Y-%m-%d %H:%M}" if moment else ""
