"""The checks of `status` and `doctor` that look only at this machine."""

import os
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from trimtab.adapters.agents import AGENTS
from trimtab.adapters.files import ConfigError
from trimtab.adapters.store.database import Database, StoreError, write_problem
from trimtab.adapters.store.queries.summary import LedgerQueries
from trimtab.proxy.configuration import Catalog
from trimtab.proxy.processes import running_gateways
from trimtab.proxy.reports.summary import setbacks, summary_line
from trimtab.proxy.settings import Settings, SettingsError
from trimtab.proxy.setup.addresses import shown
from trimtab.proxy.setup.background_gateway import active_service
from trimtab.proxy.setup.installs import needs_access_key
from trimtab.proxy.setup.local_gateways import LocalGateway, answering_gateways, configured_url, gateway_at
from trimtab.proxy.setup.receipts import Receipt, local_receipts, receipts

RECENT_SECONDS = 24 * 3600
RESTART = "trimtab stop && trimtab start"


@dataclass(frozen=True)
class Check:
    """Only a failure changes the exit code."""

    verdict: Literal["ok", "note", "FAIL"]
    subject: str
    finding: str
    fix: str = ""


def gateway_checks(settings: Settings, gateway: LocalGateway | None) -> Iterator[Check]:
    for other in running_gateways(settings.state_dir):
        if not (gateway and gateway.health.pid == other.pid) and (answering := gateway_at(settings, other.url)):
            yield Check("note", "gateway", f"one from `run` or `serve` is at {other.url} (process {other.pid})")
            yield from _health_checks(settings, answering, "restart it")
    if not gateway:
        yield Check("FAIL", "gateway", f"not running at {configured_url(settings)}", "trimtab start")
        return
    health = gateway.health
    service = active_service(settings)
    kind = ", as a user service" if service else ""
    yield Check("ok", "gateway", f"running at {gateway.url} in mode {health.mode}{kind} (process {health.pid})")
    if health.version != version("trimtab"):
        yield Check("note", "gateway", f"runs version {health.version}, not {version('trimtab')}", RESTART)
    if not service and local_receipts(settings):
        yield Check("note", "gateway", "will not come back after a reboot", "trimtab start --service")
    yield from _health_checks(settings, gateway, RESTART)


def unusable_settings_checks(located: Settings, error: SettingsError) -> Iterator[Check]:
    """All that can be said while the settings do not load."""
    yield Check("FAIL", "settings", str(error), "correct that: no gateway can start until then")
    for gateway in answering_gateways(located):
        rejected = "rejected the file, and " if gateway.health.settings != "ok" else ""
        yield Check("note", "gateway", f"the one at {gateway.url} {rejected}keeps its earlier settings")


def agent_checks(settings: Settings, gateway: LocalGateway | None) -> Iterator[Check]:
    installed = local_receipts(settings)
    for receipt in installed:
        try:
            yield from _install_checks(settings, receipt, gateway.url if gateway else configured_url(settings))
        except ConfigError as error:
            yield unreadable(receipt, error)
    if installed and needs_access_key(settings):
        finding = "the gateway asks for access keys, and installed agents send none"
        yield Check("FAIL", "agents", finding, f"set require_keys = false in {settings.file}, then `{RESTART}`")
    if not receipts(settings):
        yield Check("note", "agents", "none is installed", f"trimtab install {'|'.join(AGENTS)}")


def usage_checks(settings: Settings, gateway: LocalGateway | None, thorough: bool) -> Iterator[Check]:
    try:
        with closing(Database(settings.state_dir, settings.database)) as database:
            totals = LedgerQueries(database, Catalog(settings).tariff, time.time() - RECENT_SECONDS).totals()
            # A gateway has tried for itself, and this command may be in a sandbox.
            problem = "" if gateway else write_problem(database)
    except StoreError as error:
        yield _store_failure(settings, str(error))
        return
    yield Check("ok", "last day", summary_line(totals).removeprefix("trimtab: "))
    yield from (Check("note", subject.lower(), finding) for subject, finding in setbacks(totals))
    if problem:
        yield _store_failure(settings, f"it takes no writes: {problem}")
    if not thorough:
        return
    if not problem and (not gateway or gateway.health.store == "ok"):
        yield Check("ok", "store", "PostgreSQL" if settings.database else f"SQLite in {settings.state_dir}")
    answered = totals.requests - totals.failed
    if not answered:
        yield Check("note", "cache", "no reply in the last day to read cached tokens from", "trimtab doctor --ping")
    elif totals.reporting_cache:
        yield Check("ok", "cache", f"{totals.reporting_cache} of {answered} replies reported cached tokens")
    else:
        yield unreported_cache("cache")


def unreadable(receipt: Receipt, error: ConfigError) -> Check:
    return Check("FAIL", receipt.route, str(error), f"correct that, or `trimtab uninstall {receipt.agent_name}`")


def unreported_cache(subject: str) -> Check:
    fix = "turn the figure on, if the server has it (vLLM: --enable-prompt-tokens-details)"
    return Check("note", subject, "the upstream reports no cached tokens, so cache hits are estimated", fix)


def model_checks(settings: Settings) -> Iterator[Check]:
    """Looks only on disk: loading a model takes longer than all the other checks."""
    if not find_spec("sentence_transformers"):
        finding = "not installed: no prose compression, and memory searches by keyword"
        yield Check("note", "models", finding, "install trimtab with its `ml` extra")
        return
    prose = settings.prose
    wanted = [prose.llmlingua2_model if prose.method == "llmlingua2" else prose.self_information_model]
    if settings.memory.models and not settings.memory.embedding_url:
        wanted.append(settings.memory.embedding_model)
    for model in wanted:
        if _on_disk(model):
            yield Check("ok", "models", f"{model} is on disk")
        else:
            yield Check("note", "models", f"{model} will be downloaded when first needed", f"hf download {model}")


def proxy_checks(gateway: LocalGateway | None) -> Iterator[Check]:
    variables = {name.lower(): value for name, value in os.environ.items()}
    exempt = [name.strip() for name in variables.get("no_proxy", "").split(",")]
    if gateway and (variables.get("http_proxy") or variables.get("all_proxy")) and not {"*", "127.0.0.1"} & {*exempt}:
        finding = "a proxy is set, and agents may send it their requests for the gateway"
        yield Check("note", "proxy", finding, "add 127.0.0.1 to NO_PROXY")


def _health_checks(settings: Settings, gateway: LocalGateway, restart: str) -> Iterator[Check]:
    health, which = gateway.health, f"the gateway at {gateway.url}"
    if health.store != "ok":
        yield _store_failure(settings, f"{which} cannot write to it, and saves nothing: {health.store}")
    if health.settings != "ok":
        finding = f"{which} rejected the file, and keeps its earlier settings: {health.settings}"
        yield Check("FAIL", "settings", finding, f"correct {settings.file} or, if it is as you want it: {restart}")
    elif health.needs_restart:
        yield Check("note", "settings", f"{which} needs a restart for: {', '.join(health.needs_restart)}", restart)


def _install_checks(settings: Settings, receipt: Receipt, gateway_url: str) -> Iterator[Check]:
    agent = receipt.agent()
    document = agent.document()
    again = f"trimtab install {agent.name}"
    address = agent.provider(document.load()).base_url
    if address != receipt.url:
        yield Check("FAIL", receipt.route, f"bypasses the gateway: {document.file} leads to {shown(address)}", again)
    elif receipt.route not in settings.routes:
        yield Check("FAIL", receipt.route, f"its route is missing from {settings.file}", again)
    elif not address.startswith(f"{gateway_url}/"):
        yield Check("FAIL", receipt.route, f"points at {address}, but the gateway is at {gateway_url}", again)
    else:
        upstream = str(settings.routes[receipt.route].upstream)
        problems = list(agent.problems(document.restored(receipt.undo).load(), receipt.url, upstream))
        yield from (Check("FAIL", receipt.route, problem.description, problem.fix) for problem in problems)
        if not problems:
            yield Check("ok", receipt.route, f"goes through the gateway to {shown(upstream)}")


def _store_failure(settings: Settings, finding: str) -> Check:
    if settings.database:
        return Check(
            "FAIL", "store", finding, "check the `database` setting, and that PostgreSQL is up and takes writes"
        )
    fix = f"check the space, permissions and locks in {settings.state_dir}; if trimtab.db is damaged, move it away"
    return Check("FAIL", "store", finding, fix)


def _on_disk(model: str) -> bool:
    if Path(model).is_dir():
        return True
    from huggingface_hub import try_to_load_from_cache

    try:
        return isinstance(try_to_load_from_cache(model, "config.json"), str)
    except ValueError:
        return False
