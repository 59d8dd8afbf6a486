"""What trimtab needs to know about an agent."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Literal

from trimtab.adapters.dialects import DIALECTS
from trimtab.adapters.editing.config_file import Changes, ConfigFile, Syntax
from trimtab.adapters.files import ConfigError
from trimtab.adapters.logs.base import Log
from trimtab.adapters.nested import Config

OPENAI, ANTHROPIC = DIALECTS["chat"].default_upstream, DIALECTS["messages"].default_upstream

KEY_HEADER = "X-Trimtab-Key"
KEY_PLACEHOLDER = "see-x-trimtab-key"  # as an API key, it stands for the access key in that header

Api = Literal["chat", "responses", "messages"]


class NotRedirectedError(ConfigError):
    """The agent's override cannot be made, but its command can run like any other program."""


@dataclass(frozen=True)
class Provider:
    """Where an agent sends its requests. `chosen` is false if nothing told it to leave its maker's API."""

    base_url: str
    api: Api
    chosen: bool = True
    model: str | None = None
    credentials: dict[str, str] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class Enrolment:
    """What an agent sends to a team's gateway: the access key in `key_variable`, and `headers`, which are no secret."""

    key_variable: str
    lent: bool  # the gateway lends its provider key, so the access key stands in for the agent's own
    headers: dict[str, str]
    masked_key: str = ""  # for one run: what stands for the access key in variables that other programs inherit


@dataclass(frozen=True)
class Invocation:
    arguments: list[str]
    variables: dict[str, str] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class Launch:
    """`invocation` points the command at a gateway's base URL, and may write into a scratch folder."""

    provider: Provider
    invocation: Callable[[str, Path, Enrolment | None], Invocation]


@dataclass(frozen=True)
class Problem:
    description: str
    fix: str


class Agent(ABC):
    """One agent on this machine, as the variables in `environ` locate it."""

    name: ClassVar[str]  # on the command line, in routes and in receipts
    title: ClassVar[str]
    program: ClassVar[str]  # by which `trimtab run` knows it
    syntax: ClassVar[Syntax]  # of its configuration file
    skill_call: ClassVar[str]  # what a user types in it to call trimtab's skill
    secret_settings: ClassVar[tuple[str, ...]] = ()  # those that `enrol` replaces, and that may have held a key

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

    @abstractmethod
    def enrol(self, config: Config, url: str, upstream: str, enrolment: Enrolment) -> Changes:
        """As `redirect`, for a team's gateway.

        Each mention of the key's variable is a value of its own, and the address has no substitute. So whatever the
        user edits or copies later, undoing never leaves the access key beside a provider's address.
        """

    @abstractmethod
    def launch(self, arguments: list[str]) -> Launch | None:
        """How one run is redirected, since the base URL variables are not enough. None if it calls no model."""

    @staticmethod
    @abstractmethod
    def log_format() -> type[Log]: ...

    @abstractmethod
    def log_places(self) -> list[Path]:
        """The files and folders in which it keeps its logs. They need not exist."""

    @property
    def skill_file(self) -> Path:
        return self.folder / "skills" / "trimtab" / "SKILL.md"

    def current_upstream(self, config: Config, upstream: str) -> str:
        """What should stand in for the upstream of an earlier install."""
        return upstream

    def problems(self, original: Config, url: str, upstream: str | None) -> Iterator[Problem]:
        """What, outside the configuration file, defeats an install.

        `original` is that file without the install. `upstream` is None where a team's gateway chooses it.
        """
        return iter(())

    def document(self) -> ConfigFile:
        return ConfigFile.read(self.config_file, self.syntax)

    def _path(self, variable: str, default: Path) -> Path:
        value = self.environ.get(variable, "").strip()
        return Path(value).expanduser().absolute() if value else default


def bearer(key: str | None) -> dict[str, str]:
    return {"authorization": f"Bearer {key}"} if key else {}


def with_header_lines(lines: str | None, headers: Mapping[str, str]) -> str:
    """A *_CUSTOM_HEADERS variable of the SDKs, with these headers in place of any of the same name."""
    names = set(map(str.lower, headers))
    kept = [line for line in (lines or "").splitlines() if line.partition(":")[0].strip().lower() not in names]
    return "\n".join([*kept, *(f"{name}: {value}" for name, value in headers.items())])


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
