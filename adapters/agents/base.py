"""What trimtab needs to know about an agent."""

import shlex
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Literal

from trimtab.adapters.agents.edits import Changes, Config, ConfigFile, Syntax
from trimtab.adapters.dialects import DIALECTS

OPENAI, ANTHROPIC = DIALECTS["chat"].default_upstream, DIALECTS["messages"].default_upstream

Api = Literal["chat", "responses", "messages"]


@dataclass(frozen=True)
class Provider:
    """Where an agent sends its requests. `chosen` is false if nothing told it to leave its maker's API."""

    base_url: str
    api: Api
    chosen: bool = True
    model: str | None = None
    credentials: dict[str, str] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class Launch:
    """`arguments` gives the command's arguments for a gateway's base URL, and may write into a scratch folder."""

    provider: Provider
    arguments: Callable[[str, Path], list[str]]


@dataclass(frozen=True)
class Problem:
    description: str
    fix: str


class Agent(ABC):
    name: ClassVar[str]
    title: ClassVar[str]
    program: ClassVar[str]
    syntax: ClassVar[Syntax]
    skill_call: ClassVar[str]

    def __init__(self, environ: Mapping[str, str]) -> None:
        self.environ = environ

    @property
    @abstractmethod
    def folder(self) -> Path:
        """The agent's own folder, which holds its skills."""

    @property
    @abstractmethod
    def config_file(self) -> Path: ...

    @property
    @abstractmethod
    def location(self) -> dict[str, str]:
        """The variables under which this same folder and file are found from anywhere."""

    @abstractmethod
    def provider(self, config: Config) -> Provider:
        """Raises ConfigError if the agent's traffic is of a kind that the gateway cannot carry."""

    @abstractmethod
    def redirect(self, config: Config, url: str, upstream: str) -> Changes:
        """What makes the agent use the gateway's base URL `url`, which forwards to `upstream`."""

    def launch(self, arguments: list[str]) -> Launch | None:
        """How one run can be redirected, if the base URL variables are not enough."""
        return None

    def current_upstream(self, config: Config, upstream: str) -> str:
        """What should stand in for the upstream of an earlier install."""
        return upstream

    def problems(self, original: Config, url: str, upstream: str) -> Iterator[Problem]:
        """What, outside the configuration file, defeats an install. `original` is that file without the install."""
        return iter(())

    def document(self) -> ConfigFile:
        return ConfigFile.read(self.config_file, self.syntax)

    def _path(self, variable: str, default: Path) -> Path:
        value = self.environ.get(variable, "").strip()
        return Path(value).expanduser().absolute() if value else default


def bearer(key: str | None) -> dict[str, str]:
    return {"authorization": f"Bearer {key}"} if key else {}


def take_option(arguments: list[str], long: str, short: str | None = None) -> tuple[list[str], list[str]]:
    """The values given for an option, and the arguments without it."""
    values, others = [], []
    words = iter(arguments)
    for word in words:
        if word == "--":
            others += [word, *words]
        elif word in (long, short):
            values.append(next(words, ""))
        elif word.startswith(f"{long}="):
            values.append(word.removeprefix(f"{long}="))
        elif short and word.startswith(short):
            values.append(word.removeprefix(short).removeprefix("="))
        else:
            others.append(word)
    return values, others


COMMANDS = {
    "status": "whether the gateway is up, and which agents use it",
    "report": "what was spent and saved",
    "doctor": "check the set-up",
    "visual": "open the inspector",
    "mode": "show the mode; to switch, add `conservative`, `normal` or `aggressive`",
}

# Kept out of the prompt until it is called, where the agent allows that, so that it costs nothing.
TEXT = """\
---
name: trimtab
description: Status, savings report, doctor, inspector or mode of the trimtab gateway. Use only when asked for trimtab.
disable-model-invocation: true
---

Run the one command that the user asked for, or `status` if they named none, and show them its output as it is.

{commands}

These commands talk to a gateway on the loopback address and use its state folder. If a sandbox blocks either, ask
to run the command outside the sandbox. Do not apply the fixes that `doctor` suggests unless the user asks.
"""


def skill_file(host: Agent) -> Path:
    return host.folder / "skills" / "trimtab" / "SKILL.md"


def skill_text(program: list[str], flags: list[str]) -> str:
    lines = (f"- {name} ({purpose}): `{shlex.join([*program, name, *flags])}`" for name, purpose in COMMANDS.items())
    return TEXT.format(commands="\n".join(lines))
