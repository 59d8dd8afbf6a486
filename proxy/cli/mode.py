"""`trimtab mode`."""

import os

import click

from trimtab.adapters.store.database import Database, StoreError
from trimtab.proxy.cli.options import with_settings
from trimtab.proxy.configuration import MODE_NAMES, announce_mode
from trimtab.proxy.inspector.finding import answering_gateways
from trimtab.proxy.registry import running_gateways
from trimtab.proxy.settings import PREFIX, Settings
from trimtab.proxy.settings_file import edit_settings

VARIABLE = f"{PREFIX}MODE"


@click.command()
@click.argument("name", type=click.Choice(MODE_NAMES, case_sensitive=False), required=False)
@with_settings()
def mode(settings: Settings, name: str | None) -> None:
    """Show the mode in force, or switch to another.

    A switch reaches the running gateways and is saved for later ones. Conversations under way keep their prefix.
    """
    if name is None:
        _show(settings)
        return
    edit_settings(settings.file, lambda document: document.update(mode=name))
    click.echo(f"Saved mode {name} in {settings.file}.")
    if os.environ.get(VARIABLE, name) not in (name, ""):
        click.echo(f"{VARIABLE} is set, and overrides the file for a gateway that starts with it.", err=True)
    _switch(settings, name)


def _show(settings: Settings) -> None:
    gateways = answering_gateways(settings)
    for gateway in gateways:
        click.echo(f"{gateway.health.mode} (the gateway at {gateway.url})")
    if not gateways:
        click.echo(f"{settings.mode} (no gateway is running)")
    elif any(gateway.health.mode != settings.mode for gateway in gateways):
        click.echo(f"A new gateway starts in mode {settings.mode}.")


def _switch(settings: Settings, name: str) -> None:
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
