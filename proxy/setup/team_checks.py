"""The checks of `status` and `doctor` for a team's gateway. Only a ping calls a model."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import httpx2

from trimtab.adapters.agents.base import Provider, bearer
from trimtab.adapters.files import ConfigError
from trimtab.adapters.nested import dotted, lookup
from trimtab.proxy.settings import Settings
from trimtab.proxy.setup.answers import reason
from trimtab.proxy.setup.checks import Check, unreadable
from trimtab.proxy.setup.receipts import Receipt, receipts
from trimtab.proxy.setup.team import SDKS, UNENCRYPTED, Team, TeamError, require_fitting_login, sdk_address
from trimtab.proxy.setup.upstream_checks import format_headers, garbled_key, models_path, ping_checks, sdk_provider
from trimtab.proxy.team_routes import Terms, UpstreamTerms

OPERATOR = "tell the gateway's operator"


@dataclass(frozen=True)
class Probe:
    """How upstreams are tried."""

    ping: bool
    model: str | None


def enrolment_checks(settings: Settings, probe: Probe | None) -> Iterator[Check]:
    """Of each agent that is installed for a team. Without a probe, no upstream is contacted."""
    for receipt in receipts(settings):
        try:
            yield from _agent_checks(receipt, receipt.team, probe) if receipt.team else ()
        except ConfigError as error:
            yield unreadable(receipt, error)
        except TeamError as error:
            yield Check("FAIL", receipt.route, error.cause, error.fix)


def sdk_checks(team: Team, probe: Probe) -> Iterator[Check]:
    try:
        terms = team.terms()
    except TeamError as error:
        yield Check("FAIL", "gateway", error.cause, error.fix)
        return
    yield from _admitted("gateway", team, terms)
    for sdk, api in SDKS.items():
        name, provider = "messages" if api == "messages" else "upstream", sdk_provider(team.url, api)
        settled = team.settled(terms, api)
        if not (settled.lent or provider.credentials):
            yield Check("note", name, "not checked, because neither the gateway nor this shell has a key for it")
            continue
        try:
            team.require_same_provider(terms, api, sdk_address(sdk), f"{sdk}_API_KEY")
        except TeamError as error:
            yield Check("note", name, f"not checked, because {error.cause}", error.fix)
        else:
            yield from _upstream_checks(name, settled, terms.upstreams[api], provider, probe)


def _agent_checks(receipt: Receipt, team: Team, probe: Probe | None) -> Iterator[Check]:
    agent, name = receipt.agent(), receipt.route
    document = agent.document()
    config = document.load()
    provider, original = agent.provider(config), document.restored(receipt.undo).load()
    again = f"trimtab install {agent.name} --gateway {team.url} --key-variable {team.key_variable}"
    if provider.base_url != receipt.url:
        yield Check("FAIL", name, f"bypasses the gateway: {document.file} no longer leads to {receipt.url}", again)
        return
    if lost := [path for path in receipt.key_settings if team.key_variable not in str(lookup(config, path))]:
        yield Check("FAIL", name, f"sends no access key: {dotted(lost[0])} in {document.file} has changed", again)
        return
    for problem in agent.problems(original, receipt.url, None):
        yield Check("FAIL", name, problem.description, problem.fix)
    terms = team.terms()
    yield from _admitted(name, team, terms)
    upstream = terms.upstreams[provider.api]
    if not team.lent:
        require_fitting_login(agent, original, upstream.url)
    if probe:
        yield from _upstream_checks(name, team, upstream, provider, probe)


def _admitted(name: str, team: Team, terms: Terms) -> Iterator[Check]:
    yield Check("ok", name, f"{team.url} takes the key in {team.key_variable}, as the tenant {terms.tenant}")
    if team.is_unencrypted:
        yield Check("note", name, UNENCRYPTED, "have a TLS proxy put in front of it")


def _upstream_checks(
    name: str, team: Team, upstream: UpstreamTerms, provider: Provider, probe: Probe
) -> Iterator[Check]:
    """Asks for the list of models, with the credentials that a model call would have."""
    if team.lent:
        provider = replace(provider, credentials=bearer(team.key()))
    if garbled := garbled_key(name, provider):
        yield garbled
        return
    with team.client(provider.base_url, format_headers(provider) | provider.credentials) as client:
        try:
            reached = _verdict(name, team, upstream, provider, client.get(models_path(provider)))
            yield reached
            if probe.ping and reached.verdict == "ok":
                yield from ping_checks(client, name, provider, probe.model)
        except httpx2.HTTPError as error:
            yield Check("FAIL", name, f"no answer through the gateway: {type(error).__name__}", OPERATOR)


def _verdict(name: str, team: Team, upstream: UpstreamTerms, provider: Provider, answer: httpx2.Response) -> Check:
    if answer.is_error and (said := reason(answer)).startswith("trimtab: "):
        return Check("FAIL", name, said.removeprefix("trimtab: "), OPERATOR)
    if answer.is_server_error:
        return Check("note", name, f"a request gets through to {upstream.url}, which answers HTTP {answer.status_code}")
    # A key may be good for model calls and not for the list, so 403 and 404 prove nothing against it.
    if answer.status_code == 401 and provider.credentials:
        if team.lent and not upstream.lends_key:
            fix = f"{OPERATOR}, or install again with --provider-key own"
            return Check("FAIL", name, f"{upstream.url} needs a key, and the gateway holds none for it", fix)
        return Check(
            "FAIL", name, f"{upstream.url} refuses {team.whose_key}", OPERATOR if team.lent else "check the key"
        )
    if not provider.credentials:
        return Check("ok", name, f"a request gets through to {upstream.url}; a login of your own cannot be checked")
    accepted = f", which takes {team.whose_key}" if answer.is_success else ""
    return Check("ok", name, f"a request gets through to {upstream.url}{accepted}")
