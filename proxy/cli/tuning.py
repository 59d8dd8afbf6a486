"""The mode and its options: `trimtab mode`, `stabilizer`, `reduction` and `eviction`."""

import json
import os
from dataclasses import asdict, dataclass
from difflib import get_close_matches

import click

from trimtab.adapters.store.database import Database, StoreError
from trimtab.policies.mode import Mode
from trimtab.proxy.cli.options import with_settings
from trimtab.proxy.configuration import MODE_NAMES, announce_mode
from trimtab.proxy.mode_options import FILE, OptionValue, option_names, option_values, tune
from trimtab.proxy.processes import running_gateways
from trimtab.proxy.settings import PREFIX, Settings
from trimtab.proxy.settings_file import edit_settings
from trimtab.proxy.setup.local_gateways import answering_gateways

MODE_VARIABLE = f"{PREFIX}MODE"
USAGE = """Show or set {subject}.

NAME shows an option or a table of them, and NAME=VALUE saves an option in the settings file, where it holds for
every mode. The leading `{command}.` can be left out, and so can `.enabled`.

\b
{examples}
"""


@click.command()
@click.argument("name", type=click.Choice(MODE_NAMES, case_sensitive=False), required=False)
@with_settings()
def mode(settings: Settings, name: str | None) -> None:
    """Show the mode in force, or switch to another.

    A switch reaches the running gateways and is saved for later ones. Conversations under way keep their prefix.
    """
    if name is None:
        _show_mode(settings)
        return
    edit_settings(settings.file, lambda document: document.update(mode=name))
    click.echo(f"Saved mode {name} in {settings.file}.")
    if os.environ.get(MODE_VARIABLE, name) not in (name, ""):
        click.echo(f"{MODE_VARIABLE} is set, and overrides the file for a gateway that starts with it.", err=True)
    _switch_mode(settings, name)


def _show_mode(settings: Settings) -> None:
    gateways = answering_gateways(settings)
    for gateway in gateways:
        click.echo(f"{gateway.health.mode} (the gateway at {gateway.url})")
    if not gateways:
        click.echo(f"{settings.mode} (no gateway is running)")
    elif any(gateway.health.mode != settings.mode for gateway in gateways):
        click.echo(f"A new gateway starts in mode {settings.mode}.")


def _switch_mode(settings: Settings, name: str) -> None:
    # Gateways on other machines may share a database, and are not in the state folder's list.
    if running_gateways(settings.state_dir) or settings.database:
        try:
            announce_mode(Database(settings.state_dir, settings.database), name)
        except StoreError as error:
            click.echo(f"The store did not take the switch: {error}", err=True)
    gateways = answering_gateways(settings)
    for gateway in gateways:
        if gateway.health.mode == name:
            click.echo(f"The gateway at {gateway.url} is in mode {name}.")
    if not gateways:
        click.echo("No gateway of this state folder answers, so the mode applies from the next start.")
    if behind := [gateway for gateway in gateways if gateway.health.mode != name]:
        states = "; ".join(f"the gateway at {gateway.url} is still in mode {gateway.health.mode}" for gateway in behind)
        raise click.ClickException(f"{states}. Repeat this with the --database that it uses, or restart it.")


@dataclass(frozen=True)
class Group:
    """The tables of the settings file that one command covers."""

    command: str
    tables: tuple[str, ...]

    @property
    def names(self) -> list[str]:
        return [name for name in option_names() if name.split(".")[0] in self.tables]

    def matching(self, typed: str) -> list[str]:
        """The option of this name, or all in the table of this name."""
        for spelling in self._spellings(typed):
            if found := [name for name in self.names if f"{name}.".startswith(f"{spelling}.")]:
                return found
        raise self._unknown(typed)

    def assignment(self, word: str) -> tuple[str, str]:
        typed, _, value = word.partition("=")
        for spelling in self._spellings(typed):
            for name in (spelling, f"{spelling}.enabled"):
                if name in self.names:
                    return name, value.strip()
        raise click.UsageError(f"{typed!r} is a table. Set one of: {', '.join(self.matching(typed))}")

    def _spellings(self, typed: str) -> tuple[str, str]:
        name = typed.strip().lower().replace("-", "_")
        return name, f"{self.command}.{name}"

    def _unknown(self, typed: str) -> click.UsageError:
        close = get_close_matches(typed, [name.removeprefix(f"{self.command}.") for name in self.names], 1)
        hint = f"Did you mean {close[0]}?" if close else f"`trimtab {self.command}` lists them; set one as NAME=VALUE."
        return click.UsageError(f"there is no option {typed!r}. {hint}")


def _command(group: Group, subject: str, *examples: str) -> click.Command:
    lines = "\n".join(f"  trimtab {group.command} {example}" for example in examples)

    @click.command(group.command, help=USAGE.format(subject=subject, command=group.command, examples=lines))
    @click.argument("words", nargs=-1, metavar="[NAME[=VALUE]]...")
    @click.option("--unset", multiple=True, metavar="NAME", help="Give an option or a table back to the mode.")
    @click.option("--mode", "shown", type=click.Choice(MODE_NAMES), help="The mode to show. Default: the one in force.")
    @click.option("--json", "as_json", is_flag=True, help="Print the options as JSON.")
    @with_settings()
    def command(settings: Settings, words: list[str], unset: list[str], shown: str | None, as_json: bool) -> None:
        words = [f"{group.command}={word}" if word in ("on", "off") else word for word in words]
        asked = [name for word in words if "=" not in word for name in group.matching(word)]
        typed = dict(group.assignment(word) for word in words if "=" in word)
        removed = [name for word in unset for name in group.matching(word) if name not in typed]
        if typed or removed:
            tune(settings, typed, removed)
            settings = settings.reloaded()
        shown = shown or next((gateway.health.mode for gateway in answering_gateways(settings)), settings.mode)
        names = [*asked, *typed, *removed] or group.names
        options = [option for option in option_values(settings, shown) if option.name in names]
        if as_json:
            click.echo(json.dumps({"mode": shown, "options": list(map(asdict, options))}, indent=2))
        else:
            click.echo(f"Mode {shown}, with {settings.file}\n\n{_table(options)}")
        for option in options:
            if option.name in typed and option.source != FILE:
                click.echo(f"{option.name} is saved, but the variable {option.source} overrides it.", err=True)

    return command


def _table(options: list[OptionValue]) -> str:
    rows = [("OPTION", "FROM", "VALUE")]
    for option in options:
        rows.append((option.name, option.source, "none" if option.value is None else json.dumps(option.value)))
    names, sources = (max(len(row[column]) for row in rows) for column in (0, 1))
    return "\n".join(f"{name:{names}}  {source:{sources}}  {value}" for name, source, value in rows)


_STABILIZER = Group("stabilizer", ("stabilizer",))
_REDUCTION = Group("reduction", ("reduction", "prose"))
_EVICTION = Group("eviction", tuple(set(Mode.model_fields) - {*_STABILIZER.tables, *_REDUCTION.tables}))

stabilizer = _command(_STABILIZER, "the stabilizer's options", "off", "--unset enabled")
reduction = _command(_REDUCTION, "the reduction passes and prose compression", "html", "html=on prose=off")
eviction = _command(_EVICTION, "the options of rewrites and eviction", "on", "keep=off", "--unset keep")
