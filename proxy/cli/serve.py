"""`trimtab serve`."""

import click

from trimtab.proxy.cli.options import FLAGS, with_settings
from trimtab.proxy.settings import Settings


@click.command()
@with_settings(*FLAGS)
def serve(settings: Settings) -> None:
    """Run the gateway in the foreground."""
    from trimtab.proxy import server

    def announce(url: str) -> None:
        click.echo(f"trimtab is serving in mode {settings.mode}. Point your agent at it:")
        click.echo(f"  OPENAI_BASE_URL={url}/v1\n  ANTHROPIC_BASE_URL={url}")

    server.serve(settings, announce)
