"""Every setting, from flags, TRIMTAB_* variables and a TOML file, in that order of precedence."""

import os
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

import platformdirs
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    HttpUrl,
    PositiveFloat,
    PositiveInt,
    PrivateAttr,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, EnvSettingsSource, NoDecode, SettingsConfigDict
from pydantic_settings import SettingsError as SourceError

from trimtab.adapters import files
from trimtab.adapters.dialects import DIALECTS
from trimtab.adapters.nested import merged
from trimtab.policies.memory.options import MemoryOptions
from trimtab.policies.mode import Mode
from trimtab.policies.options import Options, VariableName
from trimtab.policies.provider import Rules
from trimtab.proxy.retired import without_retired

PREFIX = "TRIMTAB_"
FILE_NAME = "trimtab.toml"

ModeName = Literal["conservative", "normal", "aggressive"]
UserPath = Annotated[Path, AfterValidator(Path.expanduser)]
HostName = Annotated[str, AfterValidator(lambda text: HttpUrl(text if "//" in text else f"http://{text.strip()}").host)]
HostNames = Annotated[
    list[HostName], NoDecode, BeforeValidator(lambda given: given.split(",") if isinstance(given, str) else given)
]


class SettingsError(Exception):
    """A setting is wrong. The message names it."""


class HelperSettings(Options):
    """An OpenAI-compatible model for task estimates, summaries and memory extraction."""

    base_url: HttpUrl
    model: str
    key_variable: VariableName | None = None
    timeout: PositiveFloat = 60


class Route(Options):
    """A further upstream, served under /via/NAME."""

    upstream: HttpUrl
    key_variable: VariableName | None = None
    user: str | None = None
    project: str | None = None
    receipt_key: str | None = Field(None, repr=False)  # opens what the record of an install keeps secret


class ModelSettings(Rules):
    """What the user says of a model, over config/providers.toml."""

    @field_validator("breakpoint_field")
    @classmethod
    def _known_to_a_dialect(cls, name: str | None) -> str | None:
        known = sorted({name for dialect in DIALECTS.values() for name in dialect.breakpoint_fields})
        if name not in (None, *known):
            raise ValueError(f"it must be one of: {', '.join(known)}")
        return name


class Retention(Options):
    """How long, and how much, the store keeps. Memories are not affected."""

    conversation_days: PositiveFloat = 30
    conversation_bytes: PositiveInt = 2**30
    ledger_days: PositiveFloat = 400
    ledger_rows: int = Field(2_000_000, gt=0, lt=2**63)


class Settings(BaseSettings, Mode):
    """Of a mode's fields, only what the user sets is laid over the mode's own values."""

    model_config = SettingsConfigDict(env_prefix=PREFIX, env_nested_delimiter="__", env_ignore_empty=True, frozen=True)

    upstream: HttpUrl | None = None
    messages_upstream: HttpUrl | None = None
    routes: dict[str, Route] = {}
    host: str = "127.0.0.1"
    port: int = Field(8746, ge=0, le=65535)
    workers: PositiveInt = 1
    mode: ModeName = "normal"
    state_dir: UserPath = Field(default_factory=lambda: platformdirs.user_data_path("trimtab", appauthor=False))
    config: UserPath | None = None
    database: str | None = Field(None, pattern=r"^postgres(ql)?://", repr=False)
    user: str | None = None
    project: str | None = None
    run_id: str = ""
    label: str = ""
    holdout: float = Field(0, ge=0, le=1)
    compacts_at: PositiveInt | None = None  # the size at which the agent compacts, for the estimate

    require_keys: bool | None = None  # unset: beyond loopback, and once any key has been added
    keys_grace: float = Field(300, ge=5)  # seconds for which known keys work while the store fails
    allowed_hosts: HostNames = ["host.docker.internal"]  # besides loopback, for callers without a key
    upstream_key_variable: VariableName | None = None
    messages_upstream_key_variable: VariableName | None = None
    retention: Retention = Retention()

    connect_timeout: PositiveFloat = 10
    idle_timeout: PositiveFloat = 900
    deadline: PositiveFloat = 10
    max_body_bytes: PositiveInt = 128 * 2**20
    max_recalls: PositiveInt = 4
    keep_warm: bool = False
    tokenizer: Literal["tiktoken", "estimate"] = "tiktoken"
    helper: HelperSettings | None = None
    memory: MemoryOptions = MemoryOptions()
    models: dict[str, ModelSettings] = {}

    _flags: dict[str, Any] = PrivateAttr(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _ignore_retired(cls, values: Any) -> Any:
        return without_retired(values) if isinstance(values, dict) else values

    def reloaded(self) -> "Settings":
        """With the file as it is now, under the same flags."""
        return load_settings(**self._flags)

    def with_file(self, text: str) -> "Settings":
        """As if the file held this text, under the same flags."""
        return _built(self._flags, _parsed(text, self.file))

    @property
    def upstreams(self) -> dict[str, tuple[HttpUrl | None, str | None]]:
        """By the name of its setting, each upstream's address and the variable that holds its shared key."""
        names = dict.fromkeys(dialect.upstream_setting for dialect in DIALECTS.values())
        named = {name: (getattr(self, name), getattr(self, f"{name}_key_variable")) for name in names}
        return named | {
            f"routes.{name}.upstream": (one.upstream, one.key_variable) for name, one in self.routes.items()
        }

    @property
    def file(self) -> Path:
        return self.config or self.state_dir / FILE_NAME


def load_settings(**flags: Any) -> Settings:
    located = locate(**flags)
    text = read_settings(located.file)
    if text is None and located.config:
        raise SettingsError(f"cannot read {located.file}: there is no such file")
    settings = _built(flags, _parsed(text or "", located.file))
    # A file that moves the state folder is still the one to follow, and to edit.
    return settings if settings.file == located.file else settings.model_copy(update={"config": located.file})


def locate(**flags: Any) -> Settings:
    """Only where the state and the file are, which is known before the file is read."""
    given = _given(flags)
    return _validated({name: given[name] for name in ("state_dir", "config") if name in given})


def read_settings(file: Path) -> str | None:
    try:
        text = files.read(file)
    except files.ConfigError as error:
        raise SettingsError(str(error)) from error
    return text and files.plain(text)


def check_shared_keys(settings: Settings) -> None:
    for _, variable in settings.upstreams.values():
        if variable:
            key_in(variable)


def key_in(variable: str) -> str:
    """The API key in an environment variable. No error quotes it, which the HTTP client's would."""
    key = os.environ.get(variable, "").strip()
    if not re.fullmatch(r"[!-~]+", key):
        problem = "has spaces or characters that no key has" if key else "is not set"
        raise SettingsError(f"the variable {variable}, which should hold a key, {problem}")
    return key


def holds_key(variable: str) -> bool:
    """People give the variable of a key a name such as TRIMTAB_KEY. It is no setting, and must not be stored."""
    return variable.endswith(("_KEY", "_TOKEN")) and "__" not in variable


def explain(error: ValidationError) -> str:
    """One line for each wrong setting. Values are left out, since a URL may hold a password."""
    lines = []
    for problem in error.errors():
        name = ".".join(map(str, problem["loc"]))
        unknown = problem["type"] == "extra_forbidden"
        lines.append(f"unknown setting '{name}'" if unknown else f"setting '{name}': {problem['msg']}")
    return "\n".join(lines)


def _built(flags: dict[str, Any], from_file: dict[str, Any]) -> Settings:
    settings = _validated(merged(from_file, _given(flags)))
    _refuse_keys_without_upstream(settings)
    settings._flags = flags
    return settings


def _given(flags: dict[str, Any]) -> dict[str, Any]:
    _refuse_unknown_variables()
    try:
        return merged(EnvSettingsSource(Settings)(), flags)
    except SourceError as error:
        raise SettingsError(str(error)) from error


def _validated(values: dict[str, Any]) -> Settings:
    try:
        return Settings(**values)
    except ValidationError as error:
        raise SettingsError(explain(error)) from error


def _parsed(text: str, file: Path) -> dict[str, Any]:
    try:
        values = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"cannot read {file}: {error}") from error
    # Some names with an underscore would be taken as options of the settings library.
    if unknown := sorted(values.keys() - Settings.model_fields.keys()):
        raise SettingsError("\n".join(f"unknown setting '{name}' in {file}" for name in unknown))
    return values


def _refuse_unknown_variables() -> None:
    for variable in os.environ:
        name = variable.removeprefix(PREFIX).lower().partition("__")[0]
        if variable.startswith(PREFIX) and name not in Settings.model_fields and not holds_key(variable):
            raise SettingsError(f"unknown setting '{name}' in the variable {variable}")


def _refuse_keys_without_upstream(settings: Settings) -> None:
    """A forgotten setting must not send one provider's key to the default one."""
    for name, (url, key_variable) in settings.upstreams.items():
        if key_variable and not url:
            raise SettingsError(f"setting '{name}_key_variable': also set '{name}', the address that the key is for")
