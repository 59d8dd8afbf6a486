"""For `trimtab run`: which upstreams its gateway gets, and how the command is pointed at that gateway."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from trimtab.adapters.agents import AGENTS
from trimtab.adapters.agents.base import Agent, Api, Invocation, Launch
from trimtab.adapters.dialects import DIALECTS
from trimtab.proxy.processes import running_gateways
from trimtab.proxy.routing import upstream_for
from trimtab.proxy.settings import Settings
from trimtab.proxy.setup import SetupError
from trimtab.proxy.setup.addresses import base_url_at, completed, is_gateway, is_local, parsed, shown_upstreams

AGENT_ROUTE = "run"
WINDOWS_SUFFIXES = (".exe", ".cmd", ".bat")


@dataclass(frozen=True)
class Redirection:
    command: list[str]
    upstream: str
    messages_upstream: str
    launch: Launch | None = None
    # An agent has a route of its own, so that the programs that it runs keep their upstreams.
    agent_upstream: str = ""

    def gateway_flags(self) -> dict[str, str]:
        routes = {AGENT_ROUTE: {"upstream": self.agent_upstream}} if self.launch else {}
        return {"upstream": self.upstream, "messages_upstream": self.messages_upstream, "routes": json.dumps(routes)}

    def invocation(self, url: str, scratch: Path) -> Invocation:
        """The whole command, and its whole environment."""
        environ = environment_for(base_url_at(url, "chat", self.upstream), url)
        if not self.launch:
            return Invocation(self.command, environ)
        base_url = base_url_at(f"{url}/via/{AGENT_ROUTE}", self.launch.provider.api, self.agent_upstream)
        own = self.launch.invocation(base_url, scratch, None)
        return Invocation([self.command[0], *own.arguments], environ | own.variables)


def environment_for(openai_url: str, anthropic_url: str) -> dict[str, str]:
    environ = {**os.environ, "OPENAI_BASE_URL": openai_url, "ANTHROPIC_BASE_URL": anthropic_url}
    if is_local(openai_url) and any(name.lower() in ("http_proxy", "all_proxy") for name in environ):
        # A proxy elsewhere cannot reach this machine's loopback address.
        for name, other in (("no_proxy", "NO_PROXY"), ("NO_PROXY", "no_proxy")):
            exempt = os.environ.get(name) or os.environ.get(other)
            listed = ",".join(filter(None, [exempt, urlsplit(openai_url).hostname]))
            environ[name] = exempt if exempt == "*" else listed
    return environ


def agent_of(program: str) -> Agent | None:
    """A script of the user's, such as codex.py, is not the agent."""
    file = Path(program)
    name = file.stem if file.suffix.lower() in WINDOWS_SUFFIXES else file.name
    return next((agent(os.environ) for agent in AGENTS.values() if agent.program == name), None)


def redirection(settings: Settings, flags: Mapping[str, str], command: list[str], launch: Launch | None) -> Redirection:
    """A flag wins; then what the command would have used by itself; then the settings; then the makers' APIs."""

    def upstream(api: Api, flagged: bool, *earlier: tuple[str, str | None]) -> str:
        own = (_behind_gateway(settings, api, address, source) for source, address in earlier if not flagged)
        return next(filter(None, own), None) or _configured(settings, api)

    openai, anthropic = ((name, os.environ.get(name)) for name in ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL"))
    for_openai = upstream("chat", "upstream" in flags, openai)
    for_messages = upstream("messages", "messages_upstream" in flags, anthropic)
    if not launch:
        return Redirection(command, for_openai, for_messages)
    api = launch.provider.api
    flagged = "upstream" in flags or (api == "messages" and "messages_upstream" in flags)
    chosen = (Path(command[0]).name, launch.provider.base_url if launch.provider.chosen else None)
    for_agent = upstream(api, flagged, chosen, anthropic if api == "messages" else openai)
    return Redirection(command, for_openai, for_messages, launch, for_agent)


def _configured(settings: Settings, api: Api) -> str:
    return completed(upstream_for(settings, DIALECTS[api])[0], api)


def _behind_gateway(settings: Settings, api: Api, address: str | None, source: str) -> str | None:
    """An address of the background gateway stands for that gateway's upstream, so that no request passes two."""
    if not address:
        return None
    url = parsed(address, source)
    if not is_gateway(settings, url):
        return address
    if not (url.path or "").startswith("/via/"):
        there = (entry for entry in running_gateways(settings.state_dir) if urlsplit(entry.url).port == url.port)
        # One that was started with another upstream stays in the way, since the command's key is for that one.
        differs = any(entry.upstreams.get(api) != shown_upstreams(settings)[api] for entry in there)
        return address if differs else _configured(settings, api)
    route = (url.path or "").split("/")[2]
    if route not in settings.routes:
        raise SetupError(f"{source} points at the route '{route}', which is not in {settings.file}")
    return str(settings.routes[route].upstream)
