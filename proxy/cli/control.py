"""Starting, stopping and looking at the gateway: `trimtab start`, `stop`, `status`, `doctor` and `visual`."""

import os
import sys
import webbrowser
from collections.abc import Iterable
from itertools import chain

import click
import tomlkit

from trimtab.adapters.agents import AGENTS
from trimtab.proxy.cli.options import FLAGS, given_flags, plain_errors, with_settings
from trimtab.proxy.cli.team_options import refuse_local_flags, with_team
from trimtab.proxy.inspector.login import TICKET_SECONDS, Access
from trimtab.proxy.printable import printable
from trimtab.proxy.settings import Settings, SettingsError
from trimtab.proxy.settings_file import edit_settings
from trimtab.proxy.setup import SetupError, background_gateway, checks, team_checks
from trimtab.proxy.setup.checks import Check
from trimtab.proxy.setup.local_gateways import answering_gateways, find_gateway, log_file
from trimtab.proxy.setup.receipts import local_receipts, receipts
from trimtab.proxy.setup.team import Team
from trimtab.proxy.setup.upstream_checks import upstream_checks
from trimtab.proxy.setup.user_service import user_service

COLOURS = {"ok": "green", "note": "yellow", "FAIL": "red"}
SUBJECT_WIDTH = 12


@click.command()
@click.option("--service", is_flag=True, help="Also start at each login. Other flags are saved in the settings file.")
@with_settings(*FLAGS)
@plain_errors()
def start(settings: Settings, service: bool) -> None:
    """Start the gateway in the background."""
    flags = given_flags()
    if service:
        background_gateway.require_service_manager(settings)
        _save(settings, flags)
        gateway = background_gateway.start_as_service(settings)
    elif running := find_gateway(settings):
        if flags:
            raise SetupError(f"a gateway is already running at {running.url}; `trimtab stop` it to use these flags")
        click.echo(f"The gateway is already running at {running.url}.")
        return
    elif flags and background_gateway.active_service(settings):
        raise SetupError("the gateway is a service, which reads the settings file: add --service to save these flags")
    else:
        gateway = background_gateway.start(settings, flags)
    manager = background_gateway.active_service(settings)
    click.echo(f"The gateway is running at {gateway.url}. Log: {manager.log_hint if manager else log_file(settings)}")


@click.command()
@click.option("--service", is_flag=True, help="Also remove the user service, so that it no longer starts at login.")
@with_settings("host", "port")
@plain_errors()
def stop(settings: Settings, service: bool) -> None:
    """Stop the background gateway, letting its streams finish."""
    click.echo("The gateway has stopped." if background_gateway.stop(settings) else "The gateway was not running.")
    if service and (manager := user_service(settings)).installed():
        manager.remove()
        click.echo(f"Removed {manager.file}.")
    for receipt in local_receipts(settings):
        title = AGENTS[receipt.agent_name].title
        click.echo(f"{title} cannot work until `trimtab start` or `trimtab uninstall {receipt.agent_name}`.", err=True)


@plain_errors()
def _show_unusable(located: Settings, error: SettingsError) -> None:
    _show(checks.unusable_settings_checks(located, error))


@click.command()
@with_settings("host", "port", if_unusable=_show_unusable)
@plain_errors()
def status(settings: Settings) -> None:
    """Show whether the gateway is up, and which agents use it. Contacts no upstream."""
    gateway, teams = find_gateway(settings), team_checks.enrolment_checks(settings, None)
    if not gateway and _only_teams(settings):
        _show(teams)
        return
    _show(
        chain(
            checks.gateway_checks(settings, gateway),
            checks.agent_checks(settings, gateway),
            teams,
            checks.usage_checks(settings, gateway, thorough=False),
        )
    )


@click.command()
@click.option("--ping", is_flag=True, help="Also send each upstream one tiny real request, which is billed.")
@click.option(
    "--model", metavar="NAME", help="The model to ping. Default: the agent's own, or one that the upstream lists."
)
@with_team
@with_settings("host", "port", if_unusable=_show_unusable)
@plain_errors()
def doctor(settings: Settings, ping: bool, model: str | None, team: Team | None) -> None:
    """Check the gateway, the agents, the upstreams, the store and the models, and say how to fix what fails.

    With --gateway, check only that gateway, as `trimtab run` would use it.
    """
    probe = team_checks.Probe(ping, model)
    if team:
        refuse_local_flags(given_flags())
        _show(team_checks.sdk_checks(team, probe))
        return
    gateway, teams = find_gateway(settings), team_checks.enrolment_checks(settings, probe)
    if not gateway and _only_teams(settings):
        _show(teams)
        return
    _show(
        chain(
            checks.gateway_checks(settings, gateway),
            checks.agent_checks(settings, gateway),
            teams,
            checks.proxy_checks(gateway),
            upstream_checks(settings, gateway, ping, model) if gateway and not _only_teams(settings) else (),
            checks.usage_checks(settings, gateway, thorough=True),
            checks.model_checks(settings),
        )
    )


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


def _only_teams(settings: Settings) -> bool:
    """Then this machine needs no gateway."""
    return bool(receipts(settings)) and not local_receipts(settings)


def _save(settings: Settings, flags: dict[str, str]) -> None:
    values = settings.model_dump(mode="json", include=set(flags))

    def change(document: tomlkit.TOMLDocument) -> None:
        document.update(values)

    edit_settings(settings.file, change)


def _show(results: Iterable[Check]) -> None:
    """Prints each check as it finishes, and exits with 1 if any failed."""
    failed = False
    for check in results:
        failed |= check.verdict == "FAIL"
        verdict = click.style(f"{check.verdict:<4}", fg=COLOURS[check.verdict])
        finding = printable(check.finding, " ")  # it may quote a server
        click.echo(f"{verdict}  {check.subject:<{SUBJECT_WIDTH}} {finding}")
        if check.fix:
            click.echo(f"      {'':<{SUBJECT_WIDTH}} fix: {check.fix}")
    if failed:
        sys.exit(1)


def _has_screen() -> bool:
    """Without one, Python would start a text browser, which cannot show the page."""
    return sys.platform in ("darwin", "win32") or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
