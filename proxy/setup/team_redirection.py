"""For `trimtab run --gateway`: how the command is pointed at a team's gateway, and says whose run it is."""

import os
import secrets
from pathlib import Path

from msgspec.structs import replace

from trimtab.adapters.agents.base import KEY_HEADER, Agent, Invocation, Launch, with_header_lines
from trimtab.proxy.run_prefix import Identity, appended, masked
from trimtab.proxy.settings import Settings
from trimtab.proxy.setup import SetupError
from trimtab.proxy.setup.receipts import receipt_for
from trimtab.proxy.setup.redirection import environment_for
from trimtab.proxy.setup.team import SDKS, Team, TeamError, require_fitting_login, sdk_address
from trimtab.proxy.team_routes import Terms

SDK_KEYS = {"OPENAI_API_KEY": "OPENAI", "ANTHROPIC_API_KEY": "ANTHROPIC", "ANTHROPIC_AUTH_TOKEN": "ANTHROPIC"}


def team_for(settings: Settings, agent: Agent, launch: Launch, typed: Team | None) -> Team | None:
    """An agent that is installed for a team sends its access key with every request, so it stays with that team."""
    receipt = receipt_for(settings, agent)
    if not (receipt and receipt.team and launch.provider.base_url == receipt.url):
        return typed
    installed = receipt.team
    if typed and typed not in (installed, replace(installed, lent=None)):
        raise SetupError(
            f"{agent.title} is installed for {installed.url}, with {installed.key_variable} and {installed.whose_key}: "
            f"leave out these flags, or run `trimtab uninstall {agent.name}` first"
        )
    return installed


def require_fitting_agent(team: Team, terms: Terms, agent: Agent, launch: Launch) -> None:
    api = launch.provider.api
    if not team.settled(terms, api).lent:
        require_fitting_login(agent, agent.document().load(), terms.upstreams[api].url)
    team.require_same_provider(terms, api, launch.provider.base_url, agent.title)


def withheld_keys(team: Team, terms: Terms) -> dict[str, TeamError]:
    """The SDKs' variables whose key is for another provider than the gateway's, each with the reason."""
    withheld = {}
    for variable, sdk in SDK_KEYS.items():
        if os.environ.get(variable) and variable != team.key_variable:
            try:
                team.require_same_provider(terms, SDKS[sdk], sdk_address(sdk), variable)
            except TeamError as error:
                # A shell often has a key that the command does not use. An address beside it shows an intent.
                if os.environ.get(f"{sdk}_BASE_URL"):
                    raise
                withheld[variable] = error
    return withheld


def team_invocation(
    team: Team, terms: Terms, identity: Identity, command: list[str], launch: Launch | None, scratch: Path
) -> Invocation:
    """The whole command, and its whole environment."""
    mask = secrets.token_urlsafe(16)
    prefix, key = identity.prefix(mask), masked(team.key(), mask)
    environ = environment_for(team.base_url("chat", prefix), team.base_url("messages", prefix))
    for sdk, api in SDKS.items():
        api_key, headers = f"{sdk}_API_KEY", f"{sdk}_CUSTOM_HEADERS"
        if team.settled(terms, api).lent or api_key == team.key_variable:
            environ[api_key] = key
            continue
        environ[headers] = with_header_lines(environ.get(headers), {KEY_HEADER: key})
        # Setting one that is absent would hide a login or a .env file. The agents send the header.
        if environ.get(api_key) and not launch:
            environ[api_key] = appended(environ[api_key], key)
    if not launch:
        return Invocation(command, environ)
    # The agent reads this variable itself, even if it is one of the SDKs'.
    environ[team.key_variable] = team.key()
    api = launch.provider.api
    enrolment = team.settled(terms, api).enrolment(identity.headers, key)
    own = launch.invocation(team.base_url(api, prefix), scratch, enrolment)
    return Invocation([command[0], *own.arguments], environ | own.variables)
