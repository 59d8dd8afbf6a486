"""`trimtab start` and `trimtab stop`."""

import click
import tomlkit

from trimtab.adapters.agents import AGENTS
from trimtab.proxy.cli.options import FLAGS, with_settings
from trimtab.proxy.settings import Settings
from trimtab.proxy.settings_file import edit_settings
from trimtab.proxy.setup import background, installs
from trimtab.proxy.setup.console import given_flags, plain_errors
from trimtab.proxy.setup.gateway import SetupError, find_gateway, log_file
from trimtab.proxy.setup.service import user_service


@click.command()
@click.option("--service", is_flag=True, help="Also start at each login. Other flags are saved in the settings file.")
@with_settings(*FLAGS)
@plain_errors()
def start(settings: Settings, service: bool) -> None:
    """Start the gateway in the background."""
    flags = given_flags()
    if service:
        background.require_service_manager(settings)
        _save(settings, flags)
        gateway = background.start_as_service(settings)
    elif running := find_gateway(settings):
        if flags:
            raise SetupError(f"a gateway is already running at {running.url}; `trimtab stop` it to use these flags")
        click.echo(f"The gateway is already running at {running.url}.")
        return
    elif flags and background.active_service(settings):
        raise SetupError("the gateway is a service, which reads the settings file: add --service to save these flags")
    else:
        gateway = background.start(settings, flags)
    manager = background.active_service(settings)
    click.echo(f"The gateway is running at {gateway.url}. Log: {manager.log_hint if manager else log_file(settings)}")


@click.command()
@click.option("--service", is_flag=True, help="Also remove the user service, so that it no longer starts at login.")
@with_settings("host", "port")
@plain_errors()
def stop(settings: Settings, service: bool) -> None:
    """Stop the background gateway, letting its streams finish."""
    click.echo("The gateway has stopped." if background.stop(settings) else "The gateway was not running.")
    if service and (manager := user_service(settings)).installed():
        manager.remove()
        click.echo(f"Removed {manager.file}.")
    for receipt in installs.receipts(settings):
        title = AGENTS[receipt.host].title
        click.echo(f"{title} cannot work until `trimtab start` or `trimtab uninstall {receipt.host}`.", err=True)


def _save(settings: Settings, flags: dict[str, str]) -> None:
    values = settings.model_dump(mode="json", include=set(flags))

    def change(document: tomlkit.TOMLDocument) -> None:
        document.update(values)

    edit_settings(settings.file, change)
