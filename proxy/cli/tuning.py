"""`trimtab stabilizer`, `trimtab reduction` and `trimtab eviction`."""

import json
from dataclasses import asdict, dataclass
from difflib import get_close_matches

import click

from trimtab.policies.mode import Mode
from trimtab.proxy.cli.options import with_settings
from trimtab.proxy.configuration import MODE_NAMES
from trimtab.proxy.inspector.finding import answering_gateways
from trimtab.proxy.inspector.tunables import FILE, Tunable, option_names, tunables, tune
from trimtab.proxy.settings import Settings

USAGE = """Show or set {subject}.

NAME shows an option or a table of them, and NAME=VALUE saves an option in the settings file, where it holds for
every mode. The leading `{command}.` can be left out, and so can `.enabled`.

\b
{examples}
"""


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
        mode = shown or next((gateway.health.mode for gateway in answering_gateways(settings)), settings.mode)
        names = [*asked, *typed, *removed] or group.names
        options = [option for option in tunables(settings, mode) if option.name in names]
        if as_json:
            click.echo(json.dumps({"mode": mode, "options": list(map(asdict, options))}, indent=2))
        else:
            click.echo(f"Mode {mode}, with {settings.file}\n\n{_table(options)}")
        for option in options:
            if option.name in typed and option.source != FILE:
                click.echo(f"{option.name} is saved, but the variable {option.source} overrides it.", err=True)

    return command


def _table(options: list[Tunable]) -> str:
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
eviction = _command(_EVICTION, "the options of eviction and keep-last-N", "on", "keep=off", "--unset keep")
