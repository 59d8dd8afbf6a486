"""`trimtab visual`."""

import os
import sys
import webbrowser

import click

from trimtab.proxy.cli.options import with_settings
from trimtab.proxy.inspector.access import TICKET_SECONDS, Access
from trimtab.proxy.inspector.finding import answering_gateways
from trimtab.proxy.settings import Settings


@click.command()
@click.option("--no-browser", is_flag=True, help="Print a link in place of opening it.")
@click.option("--port", "chosen_port", type=int, metavar="N", help="Which gateway, where several are running.")
@with_settings()
def visual(settings: Settings, no_browser: bool, chosen_port: int | None) -> None:
    """Open the inspector of the running gateway in a browser."""
    urls = [gateway.url for gateway in answering_gateways(settings)]
    if not urls:
        raise click.ClickException("no gateway is running. Start one with `trimtab start`, then try again.")
    matching = [url for url in urls if chosen_port is None or url.endswith(f":{chosen_port}")]
    if not matching:
        raise click.ClickException(f"no gateway is on port {chosen_port}. Running: {', '.join(urls)}")
    page = f"{matching[0]}/trimtab/"
    try:
        link = f"{page}#ticket={Access(settings.state_dir).issue_ticket()}"
    except OSError as error:
        raise click.ClickException(f"cannot write to {settings.state_dir}: {error.strerror}") from error
    if not no_browser and _has_screen() and webbrowser.open(link):
        click.echo(f"Opened {page} in your browser. If nothing appeared, add --no-browser to get a link.")
    else:
        click.echo(f"Open this link. It works once, within {TICKET_SECONDS // 60} minutes:\n{link}")


def _has_screen() -> bool:
    """Without one, Python would start a text browser, which cannot show the page."""
    return sys.platform in ("darwin", "win32") or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
