"""Installing into an agent, and undoing it. Each install has a receipt, and a local one has a route."""

import dataclasses
import itertools
import secrets
import shlex
from contextlib import closing, suppress
from dataclasses import dataclass

import tomlkit
from msgspec.structs import replace
from pydantic import HttpUrl

from trimtab.adapters import files
from trimtab.adapters.agents.base import Agent
from trimtab.adapters.editing.config_file import ConfigFile, text_digest
from trimtab.adapters.store.database import Database
from trimtab.proxy.access import Keyring
from trimtab.proxy.identity import AUTO_PROJECT
from trimtab.proxy.run_prefix import Identity
from trimtab.proxy.settings import Settings
from trimtab.proxy.settings_file import edit_settings
from trimtab.proxy.setup import SetupError
from trimtab.proxy.setup.addresses import base_url_at, completed, is_gateway, parsed
from trimtab.proxy.setup.local_gateways import PROGRAM, configured_url, local_user, location_flags
from trimtab.proxy.setup.receipts import Receipt, key_of, receipt_file, receipt_for, receipts, save_receipt
from trimtab.proxy.setup.team import Team, require_fitting_login
from trimtab.proxy.team_routes import Terms

SKILL_COMMANDS = {
    "status": "whether the gateway is up, and which agents use it",
    "report": "what was spent and saved",
    "doctor": "check the set-up",
    "visual": "open the inspector",
    "mode": "show the mode; to switch, add `conservative`, `normal` or `aggressive`",
}
# The others need the gateway's own machine.
TEAM_SKILL_COMMANDS = ("status", "doctor")

# Kept out of the prompt until it is called, where the agent allows that, so that it costs nothing.
SKILL_TEXT = """\
---
name: trimtab
description: Status, savings report, doctor, inspector or mode of the trimtab gateway. Use only when asked for trimtab.
disable-model-invocation: true
---

Run the one command that the user asked for, or `status` if they named none, and show them its output as it is.

{commands}

These commands talk to a gateway {place} and use its state folder. If a sandbox blocks either, ask
to run the command outside the sandbox. Do not apply the fixes that `doctor` suggests unless the user asks.
"""


@dataclass(frozen=True)
class Installation:
    agent: Agent
    before: ConfigFile
    after: ConfigFile
    upstream: str  # of its route. An install for a team has a route only to hold `receipt_key`, and it goes unused
    receipt: Receipt
    receipt_key: str | None
    skill: str | None


def plan_install(settings: Settings, agent: Agent, typed_upstream: str | None) -> Installation:
    """Changes nothing. An earlier install that still holds is left as it is."""
    before, earlier, original = _present_state(settings, agent)
    config = original.load()
    provider = agent.provider(config)
    route = earlier.route if earlier else _free_route(settings, agent)
    holds = earlier is not None and not earlier.team and agent.provider(before.load()).base_url == earlier.url
    if typed_upstream:
        upstream = completed(str(parsed(typed_upstream, "--upstream")), provider.api)
    elif holds and route in settings.routes:
        upstream = agent.current_upstream(config, str(settings.routes[route].upstream))
    else:
        upstream = provider.base_url
    if is_gateway(settings, parsed(upstream, agent.title)):
        raise SetupError(f"the upstream of {agent.title} would be this gateway: name the provider with --upstream")
    former = settings.routes.get(route)
    if former and not holds and former.upstream != HttpUrl(upstream):
        # A session that is still open sends the former provider's key, which must not reach the new one.
        route = _free_route(settings, agent)
    url = base_url_at(f"{configured_url(settings)}/via/{route}", provider.api, upstream)
    if earlier and holds and earlier.url == url:
        after, undo = before, earlier.undo
    else:
        after, undo = original.changed(agent.redirect(config, url, upstream))
    receipt = Receipt(agent.name, agent.location, route, url, undo, "")
    return _finished(settings, Installation(agent, before, after, upstream, receipt, None, None), earlier)


def plan_enrolment(settings: Settings, agent: Agent, team: Team, terms: Terms | None) -> tuple[Installation, str]:
    """As `plan_install`, for a team's gateway. With it comes that gateway's upstream, if `terms` name it."""
    before, earlier, original = _present_state(settings, agent)
    config = original.load()
    provider = agent.provider(config)
    typed, team = team, team.settled(terms, provider.api)
    upstream = terms.upstreams[provider.api].url if terms else ""
    if terms and not team.lent:
        require_fitting_login(agent, config, upstream)
        typed.require_same_provider(terms, provider.api, provider.base_url, agent.title)
    url = team.base_url(provider.api)
    identity = Identity(local_user(settings), settings.project or AUTO_PROJECT)
    changes = agent.enrol(config, url, upstream, team.enrolment(identity.headers))
    after, undo = original.changed(changes)
    naming = [path for path, value in changes.values.items() if team.key_variable in str(value)]
    route = earlier.route if earlier else _free_route(settings, agent)
    receipt = Receipt(agent.name, agent.location, route, url, undo, "", team=team, key_settings=naming)
    plan = Installation(agent, before, after, provider.base_url, receipt, None, None)
    return _finished(settings, plan, earlier), upstream


def skill_commands(receipt: Receipt) -> dict[str, str]:
    return {name: use for name, use in SKILL_COMMANDS.items() if not receipt.team or name in TEAM_SKILL_COMMANDS}


def save_route(settings: Settings, plan: Installation) -> None:
    def change(document: tomlkit.TOMLDocument) -> None:
        # However the address was given, the next start has to use it too.
        for name in ("host", "port"):
            if document.get(name, Settings.model_fields[name].default) != getattr(settings, name):
                document[name] = getattr(settings, name)
        routes = document.setdefault("routes", tomlkit.table(is_super_table=True))
        if plan.receipt.route not in routes:
            routes[plan.receipt.route] = {"upstream": plan.upstream, **_owner(settings, plan.agent)}
        elif HttpUrl(str(routes[plan.receipt.route]["upstream"])) != HttpUrl(plan.upstream):
            routes[plan.receipt.route]["upstream"] = plan.upstream
        if plan.receipt_key and "receipt_key" not in routes[plan.receipt.route]:
            routes[plan.receipt.route]["receipt_key"] = plan.receipt_key

    edit_settings(settings.file, change)


def apply_enrolment(settings: Settings, plan: Installation) -> None:
    if plan.receipt_key:
        save_route(settings, plan)
    apply(settings, plan)
    if not plan.receipt_key:
        _remove_route(settings, plan.receipt.route)


def apply(settings: Settings, plan: Installation) -> None:
    if plan.agent.document() != plan.before:
        raise SetupError(f"{plan.before.file} changed just now; run the command again")
    # The receipt comes first, so that no change is ever without one.
    earlier, record = receipt_for(settings, plan.agent), receipt_file(settings, plan.receipt.route)
    recorded = files.read(record)
    save_receipt(settings, plan.receipt, plan.receipt_key)
    try:
        plan.after.save()
    except files.ConfigError:
        files.put(record, recorded)
        raise
    if earlier and earlier.route != plan.receipt.route:
        _forget(settings, earlier)
    if plan.skill:
        files.put(plan.agent.skill_file, plan.skill)


def undo_install(settings: Settings, agent: Agent, receipt: Receipt, restored: ConfigFile) -> None:
    restored.save()
    if _skill_is_ours(agent, receipt):
        skill = agent.skill_file
        skill.unlink(missing_ok=True)
        with suppress(OSError):
            skill.parent.rmdir()
            skill.parent.parent.rmdir()
    _forget(settings, receipt)


def needs_access_key(settings: Settings) -> bool:
    with closing(Database(settings.state_dir, settings.database)) as database:
        keyring = Keyring(database, settings)
        if settings.database:
            keyring.refresh()
        return keyring.required


def _present_state(settings: Settings, agent: Agent) -> tuple[ConfigFile, Receipt | None, ConfigFile]:
    """The agent's file, any earlier install, and the file without that install."""
    document, earlier = agent.document(), receipt_for(settings, agent)
    return document, earlier, document.restored(earlier.undo) if earlier else document


def _finished(settings: Settings, plan: Installation, earlier: Receipt | None) -> Installation:
    """With its skill, and the key that its receipt needs."""
    skill = _skill_text(plan.receipt, location_flags(settings))
    receipt = replace(plan.receipt, skill_digest=text_digest(skill))
    if earlier and receipt.undo is earlier.undo:
        receipt = replace(receipt, sealed=earlier.sealed)  # its key may yet be found
    key = (key_of(settings, receipt.route) or secrets.token_urlsafe(24)) if receipt.has_secret else None
    ours = _skill_is_ours(plan.agent, earlier)
    return dataclasses.replace(plan, receipt=receipt, receipt_key=key, skill=skill if ours else None)


def _owner(settings: Settings, agent: Agent) -> dict[str, str]:
    """The user and project of a new route. Memory goes by them, so they outlast a switch of provider."""
    earlier = receipt_for(settings, agent)
    if earlier and (former := settings.routes.get(earlier.route)):
        return former.model_dump(include={"user", "project"}, exclude_none=True)
    return {"user": local_user(settings), "project": AUTO_PROJECT}


def _forget(settings: Settings, receipt: Receipt) -> None:
    receipt_file(settings, receipt.route).unlink()
    _remove_route(settings, receipt.route)


def _remove_route(settings: Settings, route: str) -> None:
    edit_settings(settings.file, lambda document: document.get("routes", {}).pop(route, None))


def _skill_text(receipt: Receipt, flags: list[str]) -> str:
    commands = skill_commands(receipt).items()
    lines = (f"- {name} ({use}): `{shlex.join([*PROGRAM, name, *flags])}`" for name, use in commands)
    place = "on the network" if receipt.team else "on the loopback address"
    return SKILL_TEXT.format(commands="\n".join(lines), place=place)


def _skill_is_ours(agent: Agent, receipt: Receipt | None) -> bool:
    text = files.read(agent.skill_file)
    return text is None or (receipt is not None and text_digest(text) == receipt.skill_digest)


def _free_route(settings: Settings, agent: Agent) -> str:
    taken = {*settings.routes, *(receipt.route for receipt in receipts(settings))}
    names = itertools.chain([agent.name], (f"{agent.name}-{number}" for number in itertools.count(2)))
    return next(name for name in names if name not in taken)
