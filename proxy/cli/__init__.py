"""The `trimtab` command. Each subcommand is imported only when it runs, so that `--help` is instant."""

import gc
import sys
from importlib import import_module
from types import ModuleType

import click

# name: (module in this package, whose attribute of that name is the command; summary)
COMMANDS = {
    "serve": ("serve", "Run the gateway."),
    "run": ("run", "Run one command through a gateway of its own."),
    "install": ("install", "Route an agent through the gateway."),
    "uninstall": ("install", "Undo an install."),
    "start": ("control", "Start the gateway in the background."),
    "stop": ("control", "Stop the background gateway."),
    "status": ("control", "Show whether the gateway is up, and who uses it."),
    "doctor": ("control", "Check the set-up, and say how to fix it."),
    "report": ("report", "Show what was spent and saved."),
    "replay": ("replay", "Estimate the saving on your own logs, offline."),
    "visual": ("control", "Open the inspector."),
    "mode": ("tuning", "Show or switch the mode."),
    "stabilizer": ("tuning", "Show or set the stabilizer's options."),
    "reduction": ("tuning", "Show or set the reduction passes."),
    "eviction": ("tuning", "Show or set eviction's options."),
    "memory": ("memory", "Search and manage long-term memory."),
    "keys": ("keys", "Manage access keys for a shared gateway."),
}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(_load(f"{__name__}.{COMMANDS[cmd_name][0]}"), cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])


def _load(module: str) -> ModuleType:
    """What imports build lives to the end. Keeping the collector off it shortens the start, the exit and each pause."""
    if module not in sys.modules:
        gc.disable()
        try:
            import_module(module)
            gc.freeze()
        finally:
            gc.enable()
    return sys.modules[module]


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="trimtab")
def main() -> None:
    """A proxy that cuts the bill of long agent runs."""
