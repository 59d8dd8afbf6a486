"""`trimtab doctor`."""

from itertools import chain

import click

from trimtab.proxy.cli.options import with_settings
from trimtab.proxy.cli.status import show
from trimtab.proxy.settings import Settings
from trimtab.proxy.setup import checks
from trimtab.proxy.setup.console import plain_errors
from trimtab.proxy.setup.gateway import find_gateway
from trimtab.proxy.setup.probes import upstream_checks


@click.command()
@click.option("--ping", is_flag=True, help="Also send each upstream one tiny real request, which is billed.")
@click.option(
    "--model", metavar="NAME", help="The model to ping. Default: the agent's own, or one that the upstream lists."
)
@with_settings("host", "port")
@plain_errors()
def doctor(settings: Settings, ping: bool, model: str | None) -> None:
    """Check the gateway, the agents, the upstreams, the store and the models, and say how to fix what fails."""
    gateway = find_gateway(settings)
    show(
        chain(
            checks.gateway_checks(settings, gateway),
            checks.agent_checks(settings, gateway),
            checks.proxy_checks(gateway),
            upstream_checks(settings, gateway, ping, model) if gateway else (),
            checks.usage_checks(settings, thorough=True),
            checks.model_checks(settings),
        )
    )
