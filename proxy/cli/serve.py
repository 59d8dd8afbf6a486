"""`trimtab serve`."""

import os
import signal

import click

from trimtab.proxy import server
from trimtab.proxy.cli.options import FLAGS, with_settings
from trimtab.proxy.processes import on_parent_exit
from trimtab.proxy.settings import Settings


@click.command()
@click.option("--exit-with-parent", is_flag=True, hidden=True, help="Stop when standard input closes.")
@with_settings(*FLAGS)
def serve(settings: Settings, exit_with_parent: bool) -> None:
    """Run the gateway in the foreground."""
    if exit_with_parent:
        on_parent_exit(lambda: os.kill(os.getpid(), signal.SIGTERM))

    def announce(url: str) -> None:
        click.echo(f"trimtab is serving in mode {settings.mode}. Point your agent at it:")
        click.echo(f"  OPENAI_BASE_URL={url}/v1\n  ANTHROPIC_BASE_URL={url}")

    server.serve(settings, announce)
