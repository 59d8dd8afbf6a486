"""`trimtab run`."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path

import click

from trimtab.adapters.agents.base import Agent, Invocation, Launch, NotRedirectedError
from trimtab.adapters.store.database import Database, StoreError
from trimtab.adapters.store.queries.totals import Totals
from trimtab.proxy.cli.options import FLAGS, given_flags, plain_errors, with_settings
from trimtab.proxy.cli.team_options import refuse_local_flags, with_team
from trimtab.proxy.configuration import Catalog
from trimtab.proxy.origin import storable
from trimtab.proxy.printable import printable
from trimtab.proxy.reports.summary import summary_line, summary_markdown
from trimtab.proxy.run_prefix import Identity
from trimtab.proxy.settings import Settings, load_settings
from trimtab.proxy.setup import SetupError
from trimtab.proxy.setup.foreground import Foreground, exit_like
from trimtab.proxy.setup.local_gateways import last_lines, local_user, private_gateway
from trimtab.proxy.setup.redirection import agent_of, redirection
from trimtab.proxy.setup.team import UNENCRYPTED, Team
from trimtab.proxy.setup.team_redirection import require_fitting_agent, team_for, team_invocation, withheld_keys
from trimtab.proxy.team_routes import finish_run

# Whatever the settings say about a shared gateway, this one serves only its command.
PRIVATE = {"host": "127.0.0.1", "port": "0", "workers": "1", "require_keys": "false"}
# As shells have them.
CANNOT_EXECUTE = 126
NOT_FOUND = 127


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
@click.option("--label", metavar="TEXT", help="A name for this run's requests, for `trimtab report --by label`.")
@with_team
@with_settings(*FLAGS)
@plain_errors()
def run(settings: Settings, command: tuple[str, ...], label: str | None, team: Team | None) -> None:
    """Run COMMAND through a gateway of its own, on a free port, or through your team's.

    OPENAI_BASE_URL and ANTHROPIC_BASE_URL point at the gateway, and their earlier values become its upstreams.
    No file of yours changes. The exit code is the command's, and the savings go to standard error.
    """
    if team:
        refuse_local_flags(given_flags())
    words = [_program(command[0]), *command[1:]]
    agent = agent_of(words[0])
    launch = _launch(agent, words[1:], team) if agent else None
    if agent and launch and (team := team_for(settings, agent, launch, team)):
        refuse_local_flags(given_flags(), f"run `trimtab uninstall {agent.name}` first, or leave that out")
    identity = Identity(
        local_user(settings),
        settings.project or str(Path.cwd()),
        storable(settings.run_id.strip()) or uuid.uuid4().hex,
        settings.label if label is None else label,
    )
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="trimtab-")))
        if team:
            code = _execute(_for_team(team, identity, words, agent, launch, scratch), stack)
            _summarise(partial(team.finish, identity.run, code))
        else:
            code = _run_with_own_gateway(settings, identity, words, launch, scratch, stack)
    exit_like(code)


def _program(name: str) -> str:
    program = shutil.which(name)
    if not program:
        found = os.sep in name and Path(name).exists()
        click.echo(f"trimtab: {name}: {'cannot be executed' if found else 'command not found'}", err=True)
        exit_like(CANNOT_EXECUTE if found else NOT_FOUND)
    return program


def _launch(agent: Agent, arguments: list[str], team: Team | None) -> Launch | None:
    try:
        return agent.launch(arguments)
    except NotRedirectedError as error:
        if team:
            raise
        click.echo(f"trimtab: {agent.title} gets only the base URL variables, which it may ignore: {error}", err=True)
        return None


def _for_team(
    team: Team, identity: Identity, command: list[str], agent: Agent | None, launch: Launch | None, scratch: Path
) -> Invocation:
    terms = team.terms()
    if agent and launch:
        require_fitting_agent(team, terms, agent, launch)
    if team.is_unencrypted:
        click.echo(f"trimtab: {UNENCRYPTED}", err=True)
    invocation = team_invocation(team, terms, identity, command, launch, scratch)
    # An agent may use these variables for its own provider, which has just been checked.
    for variable, reason in ({} if launch else withheld_keys(team, terms)).items():
        del invocation.variables[variable]
        click.echo(printable(f"trimtab: the command does not get {variable}, because {reason}"), err=True)
    return invocation


def _run_with_own_gateway(
    settings: Settings, identity: Identity, command: list[str], launch: Launch | None, scratch: Path, stack: ExitStack
) -> int:
    flags, log = given_flags(), scratch / "gateway.log"
    # --port and --host are about this run's gateway; an installed agent points at the background one.
    saved = load_settings(state_dir=settings.state_dir, config=settings.config)
    background = settings.model_copy(update={"host": saved.host, "port": saved.port})
    plan = redirection(background, flags, command, launch)
    names = {"user": identity.login, "project": identity.project, "run_id": identity.run, "label": identity.label}
    with private_gateway(settings, {**PRIVATE, **names, **flags, **plan.gateway_flags()}, log) as gateway:
        code = _execute(plan.invocation(gateway.url, scratch), stack)

    def finish() -> Totals:
        with closing(Database(settings.state_dir, settings.database)) as database:
            totals = finish_run(database, Catalog(settings), identity.run, "", code)
        if totals.fail_opens:
            click.echo(f"trimtab: a policy or the store failed. The gateway's log:\n{last_lines(log)}", err=True)
        return totals

    _summarise(finish)
    return code


def _execute(invocation: Invocation, stack: ExitStack) -> int:
    """Signals are held off until `stack` closes, so that the summary and the cleaning up finish."""
    foreground = Foreground()
    stack.enter_context(foreground.forwarding())
    try:
        return foreground.run(invocation.arguments, invocation.variables)
    except OSError as error:
        click.echo(f"trimtab: {invocation.arguments[0]}: cannot be executed: {error.strerror}", err=True)
        return CANNOT_EXECUTE


def _summarise(finish: Callable[[], Totals]) -> None:
    """A failure here must not change the command's exit code."""
    try:
        totals = finish()
        click.echo(summary_line(totals), err=True)
        if step_summary := os.environ.get("GITHUB_STEP_SUMMARY"):
            with Path(step_summary).open("a", encoding="utf-8") as stream:
                stream.write(f"\n{summary_markdown(totals)}\n")
    except (StoreError, SetupError, OSError) as error:
        with suppress(OSError):
            click.echo(f"trimtab: no summary, and the exit code may not be recorded: {error}", err=True)
