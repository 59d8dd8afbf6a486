"""`trimtab memory`: the owner's view of long-term memory, with or without a running gateway."""

import json
import os
import sys
from collections.abc import Sequence
from contextlib import closing
from dataclasses import fields
from datetime import UTC, datetime
from functools import wraps
from pathlib import Path
from typing import Any, TextIO, get_args

import click
from pydantic import ValidationError
from rich.console import Console
from rich.table import Table
from rich.text import Text

from trimtab.adapters.store.scrubbing import LogInUseError
from trimtab.policies.helper import HelperError
from trimtab.policies.memory.model import Entry, Kind, MemoryTurn
from trimtab.policies.memory.options import Retriever
from trimtab.policies.memory.spaces import EVERYONE
from trimtab.proxy.cli.memory_owner import Whose, key_options, owner_options
from trimtab.proxy.cli.options import Command, with_settings
from trimtab.proxy.memory import formats
from trimtab.proxy.memory.formats import MAX_ID, Filtered, described
from trimtab.proxy.memory.semantic import SemanticSearchError
from trimtab.proxy.memory.service import Memory
from trimtab.proxy.printable import printable
from trimtab.proxy.route_errors import explained
from trimtab.proxy.services import Services
from trimtab.proxy.settings import Settings

SHOWN_CHARACTERS = 300
SHORT_NAME = 12

_ID = click.IntRange(1, MAX_ID)
_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
_limit = click.option("--limit", type=click.IntRange(1, 100_000), default=20, show_default=True, metavar="N")


@click.group()
def memory() -> None:
    """Search and manage long-term memory."""


def _with_memory(command: Command) -> Command:
    @with_settings()
    @wraps(command)
    def run(settings: Settings, **arguments: Any) -> None:
        # The gateway's own parts, so that a helper model's calls reach the ledger from here too.
        with closing(Services(settings)) as services:
            if "user" in arguments:
                given = {field.name: arguments.pop(field.name) for field in fields(Whose) if field.name in arguments}
                arguments["whose"] = Whose(services, **given)
            command(services.memory, **arguments)

    return run


def _with_filters(command: Command) -> Command:
    @click.option("--since", metavar="DATE", help="From this ISO date or time on. Times without a zone are UTC.")
    @click.option("--until", metavar="DATE", help="Before this ISO date or time.")
    @click.option("--speaker", metavar="NAME", help="A name, or the role of a speaker without one.")
    @click.option("--category", metavar="NAME", help="Such as message, tool, preference or decision.")
    @click.option("--kind", type=click.Choice(get_args(Kind)))
    @wraps(command)
    def run(opened: Memory, **arguments: Any) -> None:
        try:
            given = Filtered(**{name: arguments.pop(name) for name in Filtered.model_fields})
        except ValidationError as error:
            raise click.UsageError(f"--{explained(error)}") from error
        command(opened, filters=given.filters, **arguments)

    return run


@memory.command()
@_with_memory
@_json
def spaces(opened: Memory, as_json: bool) -> None:
    """List the users and conversations that have memories."""
    found = opened.spaces(EVERYONE)
    records = [{"name": one.name, "label": one.label, "tenant": one.tenant, "entries": one.entries} for one in found]
    rows = [(one.name[:SHORT_NAME], one.label, one.tenant, str(one.entries), _when(one.updated)) for one in found]
    _print(records if as_json else None, ("space", "label", "tenant", "entries", "written (UTC)"), rows)


@memory.command()
@_with_memory
@_with_filters
@click.argument("query", nargs=-1, required=True)
@click.option("--retriever", type=click.Choice(get_args(Retriever)))
@owner_options
@_limit
@_json
def search(opened: Memory, query: tuple[str, ...], whose: Whose, as_json: bool, **how: Any) -> None:
    """Show the best matches for QUERY."""
    scope = whose.scope()
    opened.finish_indexing(scope)
    hits = opened.search(scope, " ".join(query), **how)
    _print_entries(opened, [hit.entry for hit in hits], as_json)


@memory.command("list")
@_with_memory
@_with_filters
@click.option("--before", type=_ID, metavar="ID", help="Continue below this id.")
@owner_options
@_limit
@_json
def list_entries(opened: Memory, whose: Whose, as_json: bool, **how: Any) -> None:
    """Show the newest entries."""
    _print_entries(opened, opened.entries(whose.scope(), **how), as_json)


@memory.command()
@_with_memory
@click.argument("text", nargs=-1, required=True)
@owner_options
@key_options
@click.option("--speaker", metavar="NAME", default="", help="Who said it.")
def add(opened: Memory, text: tuple[str, ...], whose: Whose, speaker: str) -> None:
    """Remember TEXT as something that the user said."""
    said = " ".join(text)
    if not said.strip():
        raise click.UsageError("TEXT is empty")
    added, _ = opened.add(whose.home(), [MemoryTurn("user", said, speaker)])
    click.echo(f"Added entry {added[0].id}." if added else "Memory holds this already.")


@memory.command()
@_with_memory
@click.argument("ids", nargs=-1, type=_ID)
@click.option(
    "--all", "everything", is_flag=True, help="Forget every entry, or all of one --user, --tenant or --space."
)
@click.option("--yes", is_flag=True, help="With --all, do not ask.")
@owner_options
def forget(opened: Memory, ids: tuple[int, ...], everything: bool, yes: bool, whose: Whose) -> None:
    """Remove entries, and all that was derived from them."""
    if bool(ids) == everything:
        raise click.UsageError("give either the ids of entries, or --all")
    scope = whose.scope()
    if missing := [str(entry_id) for entry_id in ids if not opened.detail(scope, entry_id)]:
        raise click.ClickException(f"there is no entry {', '.join(missing)}; nothing was forgotten")
    held = opened.spaces(scope)
    if everything and whose.user and len(tenants := sorted({one.tenant for one in held})) > 1:
        raise click.ClickException(
            f"'{whose.user}' is a user of {len(tenants)} tenants, who may be different people: "
            f"add --tenant with one of {', '.join(map(repr, tenants))}; nothing was forgotten"
        )
    if everything and not yes:
        click.confirm(f"Forget {_entries(sum(one.entries for one in held))}, in {len(held)} space(s)?", abort=True)
    click.echo(f"Forgot {_entries(opened.forget_all(scope) if everything else opened.forget(scope, ids))}.")
    if "purge" in opened.backlog(scope):
        click.echo(
            "Stray copies may stay on disk until a running gateway removes them, within a day. "
            "`trimtab memory consolidate` removes them now, and holds up requests meanwhile.",
            err=True,
        )


@memory.command()
@_with_memory
@click.argument("file", type=click.Path(dir_okay=False, allow_dash=True, path_type=Path), default="-")
@owner_options
def export(opened: Memory, file: Path, whose: Whose) -> None:
    """Write entries as JSON Lines to a new FILE, or to standard output."""
    lines = formats.export(opened.store, whose.scope())
    if file == Path("-"):
        sys.stdout.writelines(lines)
        return
    try:
        with open(file, "x", encoding="utf-8", opener=lambda path, flags: os.open(path, flags, 0o600)) as target:
            try:
                target.writelines(lines)
                target.flush()
            except BaseException:
                file.unlink()  # a part would pass for the whole
                raise
    except OSError as error:
        raise click.ClickException(f"cannot write {file}: {error.strerror}") from error


@memory.command("import")
@_with_memory
@click.argument("file", type=click.File(encoding="utf-8-sig"))
@owner_options
@key_options
def import_entries(opened: Memory, file: TextIO, whose: Whose) -> None:
    """Read new entries from an export, into the spaces that they came from or into that of --user or --space."""
    home = whose.home() if whose.is_named else None
    try:
        records = formats.parse(file, home.home if home else None)
    except UnicodeDecodeError as error:
        raise click.ClickException("the file is not UTF-8 text: save it as UTF-8") from error
    except formats.BadExportError as error:
        raise click.ClickException(f"{error}; nothing was imported") from error
    if home:
        opened.store.open_home(home)
    click.echo(f"Imported {formats.restore(opened.store, records)} of {_entries(len(records))}.")


@memory.command()
@_with_memory
@owner_options
def consolidate(opened: Memory, whose: Whose) -> None:
    """Do the background work now: embed, extract, link, merge and supersede."""
    scope = whose.scope()
    before = sum(one.entries for one in opened.spaces(scope))
    try:
        opened.consolidate(scope)
    except (HelperError, LogInUseError, SemanticSearchError) as error:
        raise click.ClickException(f"{error}; the remaining work stays queued") from error
    click.echo(f"Consolidated. Derived {_entries(sum(one.entries for one in opened.spaces(scope)) - before)}.")


def _print_entries(opened: Memory, entries: Sequence[Entry], as_json: bool) -> None:
    labels = {one.name: one.label or one.name[:SHORT_NAME] for one in opened.spaces(EVERYONE)}
    rows = []
    for entry in map(Entry.masked, entries):
        origin = (entry.speaker or entry.role) if entry.kind == "turn" else entry.kind
        text = entry.text if len(entry.text) <= SHOWN_CHARACTERS else f"{entry.text[:SHOWN_CHARACTERS]}…"
        state = "(superseded) " if entry.is_history else ""
        rows.append((str(entry.id), labels.get(entry.space, ""), _when(entry.time), origin, state + text))
    records = [described(entry) | {"space": entry.space} for entry in entries]
    _print(records if as_json else None, ("id", "space", "time (UTC)", "from", "text"), rows)


def _print(records: list[dict[str, Any]] | None, headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    if records is not None:
        click.echo(json.dumps(records, indent=2))
    elif not rows:
        click.echo("Nothing found.")
    else:
        table = Table(box=None, pad_edge=False)
        for heading in headings:
            table.add_column(heading, overflow="fold", no_wrap=heading == "id")
        for row in rows:
            # Stored text must reach the terminal as neither markup nor control codes.
            table.add_row(*(Text(printable(cell, " ")) for cell in row))
        Console().print(table)


def _when(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%d %H:%M}"


def _entries(number: int) -> str:
    return f"{number} {'entry' if number == 1 else 'entries'}"
