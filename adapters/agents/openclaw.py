"""OpenClaw's set-up.

A provider that its configuration declares in full is copied as `trimtab`; any other only changes its address.
"""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from trimtab.adapters import files
from trimtab.adapters.agents.base import (
    ANTHROPIC,
    KEY_HEADER,
    OPENAI,
    Agent,
    Api,
    Enrolment,
    Invocation,
    Launch,
    NotRedirectedError,
    Problem,
    Provider,
    bearer,
    take_option,
)
from trimtab.adapters.editing.config_file import Changes, ConfigFile
from trimtab.adapters.editing.json_syntax import JsonSyntax, parse_json5
from trimtab.adapters.files import ConfigError
from trimtab.adapters.logs.base import Log
from trimtab.adapters.logs.openclaw import DATABASE, OpenClawLog
from trimtab.adapters.nested import Config, KeyPath, holding, lookup, merged, table_at, text_at

COPY = "trimtab"
PROVIDERS = ("models", "providers")
DEFAULTS = ("agents", "defaults")
APIS: dict[str, Api] = {"openai-completions": "chat", "openai-responses": "responses", "anthropic-messages": "messages"}
BUNDLED = {
    "anthropic": {"baseUrl": ANTHROPIC, "api": "anthropic-messages", "apiKey": "${ANTHROPIC_API_KEY}"},
    "openai": {"baseUrl": OPENAI, "api": "openai-responses", "apiKey": "${OPENAI_API_KEY}"},
}
MODEL_COMMANDS = ("agent", "chat", "infer", "terminal", "tui")
_VARIABLE = re.compile(r"(?<!\$)\$\{([A-Z_][A-Z0-9_]*)\}")


class OpenClaw(Agent):
    name = "openclaw"
    title = "OpenClaw"
    program = "openclaw"
    syntax = JsonSyntax(parse_json5)
    skill_call = "/trimtab"
    secret_settings = ("apiKey",)

    @property
    def folder(self) -> Path:
        profile = self.environ.get("OPENCLAW_PROFILE", "").strip()
        name = ".openclaw" if profile.lower() in ("", "default") else f".openclaw-{profile}"
        return self._path("OPENCLAW_STATE_DIR", self._path("OPENCLAW_HOME", Path.home()) / name)

    @property
    def config_file(self) -> Path:
        return self._path("OPENCLAW_CONFIG_PATH", self.folder / "openclaw.json")

    @property
    def location(self) -> dict[str, str]:
        return {"OPENCLAW_STATE_DIR": str(self.folder), "OPENCLAW_CONFIG_PATH": str(self.config_file)}

    @staticmethod
    def log_format() -> type[Log]:
        return OpenClawLog

    def log_places(self) -> list[Path]:
        agents = self.folder / "agents"
        return sorted([*agents.glob("*/sessions"), *agents.glob(f"*/agent/{DATABASE}")]) or [agents]

    def provider(self, config: Config) -> Provider:
        name, model = self._primary(config)
        entry = merged(BUNDLED.get(name, {}), table_at(config, *PROVIDERS, name))
        base_url = self._expanded(config, text_at(entry, "baseUrl"))
        if not base_url:
            raise ConfigError(f"cannot tell the address of '{name}': set models.providers.{name}.baseUrl and api")
        kind = text_at(_model_entry(entry, model), "api") or text_at(entry, "api") or "openai-completions"
        if kind not in APIS:
            raise ConfigError(f"'{name}' speaks {kind}, and trimtab carries only {', '.join(APIS)}")
        key = self._expanded(config, text_at(entry, "apiKey")) or self.environ.get(text_at(entry, "apiKey", "id") or "")
        credentials = {"x-api-key": key} if key and APIS[kind] == "messages" else bearer(key)
        chosen = bool(text_at(config, *PROVIDERS, name, "baseUrl"))
        return Provider(base_url, APIS[kind], chosen, model, credentials)

    def redirect(self, config: Config, url: str, upstream: str) -> Changes:
        name, model = self._primary(config)
        _refuse_other_ways(config, name, model)
        if _is_copied(config, name, model):
            return _copy(config, name, url, upstream)
        return Changes(_readdressed(config, name, url), {url: upstream})

    def enrol(self, config: Config, url: str, upstream: str, enrolment: Enrolment) -> Changes:
        name, model = self._primary(config)
        changes = self.redirect(config, url, upstream)
        _refuse_other_addresses(config, name)
        if _is_copied(config, name, model):
            name = COPY
            if enrolment.lent:
                del changes.values[(*PROVIDERS, COPY)]["apiKey"]
        models = {ours: theirs for ours, theirs in changes.substitutes.items() if ours != url}
        return Changes(changes.values | _credentials(config, name, enrolment), models)

    def launch(self, arguments: list[str]) -> Launch | None:
        # Other commands would write their changes to the temporary configuration, or its path into a service.
        if not _calls_model(arguments):
            return None
        profiles = ["dev"] * (arguments[:1] == ["--dev"]) + take_option(arguments, "--profile")[0]
        agent = OpenClaw({**self.environ, "OPENCLAW_PROFILE": profiles[-1]}) if profiles else self
        try:
            config = agent.document().load()
            provider, (name, model) = agent.provider(config), agent._primary(config)
            _refuse_other_ways(config, name, model)
        except ConfigError as error:
            raise NotRedirectedError(str(error)) from error

        def redirected(url: str, scratch: Path, enrolment: Enrolment | None) -> Invocation:
            values = _readdressed(config, name, url)
            if enrolment:
                _refuse_other_addresses(config, name)
                values |= _credentials(config, name, enrolment)
            # It includes the user's file and does not copy it, since that may hold keys.
            file, own = scratch / "openclaw.json", agent.config_file
            files.write(file, json.dumps(merged({"$include": str(own)}, *map(holding, values, values.values()))))
            roots = filter(
                None, [str(own.parent), str(own.resolve().parent), self.environ.get("OPENCLAW_INCLUDE_ROOTS")]
            )
            places = {"OPENCLAW_CONFIG_PATH": str(file), "OPENCLAW_INCLUDE_ROOTS": os.pathsep.join(roots)}
            return Invocation(arguments, agent.location | places)

        return Launch(provider, redirected)

    def problems(self, original: Config, url: str, upstream: str | None) -> Iterator[Problem]:
        config = self.document().load()
        if text_at(config, "models", "mode") == "replace":
            return
        name = self._primary(config)[0]
        for file in sorted(self.folder.glob("agents/*/agent/models.json")):
            address = text_at(ConfigFile.read(file, self.syntax).load(), "providers", name, "baseUrl")
            if address and address != url:
                yield Problem(f"{file} gives '{name}' another baseUrl, and wins", "remove that baseUrl")

    def _primary(self, config: Config) -> tuple[str, str]:
        self._refuse_includes(config, (), ("models",), PROVIDERS, ("agents",), DEFAULTS, (*DEFAULTS, "model"))
        reference = lookup(config, _primary_key(config, DEFAULTS))
        aliases = {text_at(entry, "alias"): key for key, entry in table_at(config, *DEFAULTS, "models").items()}
        name, _, model = aliases.get(reference, reference).partition("/") if isinstance(reference, str) else ("",) * 3
        if not model:
            raise ConfigError(f"{self.config_file} names no default model: run `openclaw models set PROVIDER/MODEL`")
        self._refuse_includes(config, (*PROVIDERS, name), (*PROVIDERS, name, "models"))
        return name, model

    def _refuse_includes(self, config: Config, *paths: tuple[str, ...]) -> None:
        if any("$include" in table_at(config, *path) for path in paths):
            raise ConfigError(f"{self.config_file} takes its models from an $include, which trimtab does not edit")

    def _expanded(self, config: Config, text: str | None) -> str | None:
        """With each ${VARIABLE} filled in, or None if one of them is not set."""
        variables = {**table_at(config, "env"), **table_at(config, "env", "vars"), **self.environ}
        if text is None or not all(variables.get(name) for name in _VARIABLE.findall(text)):
            return None
        return _VARIABLE.sub(lambda match: str(variables[match[1]]), text)


def _calls_model(arguments: list[str]) -> bool:
    for option in ("--profile", "--log-level"):
        arguments = take_option(arguments, option)[1]
    command, *rest = [word for word in arguments if word not in ("--dev", "--no-color")] or [""]
    serves = command == "gateway" and (not rest or rest[0] == "run" or rest[0].startswith("-"))
    return serves or command in MODEL_COMMANDS


def _is_copied(config: Config, name: str, model: str) -> bool:
    entry = table_at(config, *PROVIDERS, name)
    declared = entry.get("apiKey") and entry.get("baseUrl") and _model_entry(entry, model)
    return bool(declared) and not table_at(config, *PROVIDERS, COPY)


def _readdressed(config: Config, name: str, url: str) -> dict[KeyPath, Any]:
    values: dict[KeyPath, Any] = {(*PROVIDERS, name, "baseUrl"): url}
    if "api" not in table_at(config, *PROVIDERS, name) and name in BUNDLED:
        values[(*PROVIDERS, name, "api")] = BUNDLED[name]["api"]
    return values


def _credentials(config: Config, name: str, enrolment: Enrolment) -> dict[KeyPath, Any]:
    # OpenClaw keeps the value of such a reference out of the files that it generates, unlike that of a ${VARIABLE}.
    source = text_at(config, "secrets", "defaults", "env") or "default"
    key = {"source": "env", "provider": source, "id": enrolment.key_variable}
    values: dict[KeyPath, Any] = {
        (*PROVIDERS, name, "headers", header): value for header, value in {KEY_HEADER: key, **enrolment.headers}.items()
    }
    # Without `auth`, a key from the shell or from a profile would win.
    return values | (
        {(*PROVIDERS, name, "apiKey"): key, (*PROVIDERS, name, "auth"): "api-key"} if enrolment.lent else {}
    )


def _refuse_other_ways(config: Config, name: str, model: str) -> None:
    if "baseUrl" in _model_entry(table_at(config, *PROVIDERS, name), model):
        raise ConfigError(f"the model '{model}' has a baseUrl of its own: move it to models.providers.{name}")
    profiles = table_at(config, "auth", "profiles").values()
    modes = {text_at(profile, "mode") for profile in profiles if text_at(profile, "provider") == name}
    if name in BUNDLED and modes & {"oauth", "token"}:
        raise ConfigError(
            f"OpenClaw uses a subscription login for '{name}', which works only at that provider's address"
        )


def _refuse_other_addresses(config: Config, name: str) -> None:
    """Each model of a provider sends that provider's key and headers."""
    for model in _models(table_at(config, *PROVIDERS, name)):
        if "baseUrl" in model:
            raise ConfigError(
                f"the model '{model['id']}' has a baseUrl of its own, which would get the access key: "
                f"move it from models.providers.{name} to a provider of its own"
            )


def _copy(config: Config, name: str, base_url: str, upstream: str) -> Changes:
    """The provider under our name, and every setting that went with its models."""
    entry = table_at(config, *PROVIDERS, name)
    models = [merged(_cache_flags(upstream, model), model) for model in _models(entry)]
    renamed = {f"{name}/{model['id']}": f"{COPY}/{model['id']}" for model in models}
    values: dict[KeyPath, Any] = {(*PROVIDERS, COPY): {**entry, "baseUrl": base_url, "models": models}}
    for agent in (DEFAULTS, *(("agents", "entries", key) for key in table_at(config, "agents", "entries"))):
        settings = table_at(config, *agent, "models")
        aliases = {text_at(settings, old, "alias") or old: new for old, new in renamed.items()}
        key = _primary_key(config, agent)
        if new := {**aliases, **renamed}.get(str(lookup(config, key))):
            values[key] = new
        for old in filter(settings.__contains__, renamed):
            values[(*agent, "models", renamed[old])] = {
                setting: value for setting, value in table_at(settings, old).items() if setting != "alias"
            }
        values |= _allowances(config, (*agent, "modelPolicy", "allow"), name)
    return Changes(values, {base_url: upstream} | {new: old for old, new in renamed.items()})


def _allowances(config: Config, path: KeyPath, name: str) -> dict[KeyPath, Any]:
    allowed = lookup(config, path)
    if not isinstance(allowed, list):
        return {}
    added = [COPY + rule.removeprefix(name) for rule in map(str, allowed) if rule.startswith(f"{name}/")]
    return {(*path, index): rule for index, rule in enumerate(added, len(allowed))}


def _cache_flags(upstream: str, model: Config) -> Config:
    """OpenClaw turns these on when it recognises the address, which the gateway now hides."""
    server = urlsplit(upstream).hostname
    if server == "api.openai.com":
        return {"compat": {"supportsPromptCacheKey": True}}
    if server == "openrouter.ai" and model["id"].startswith("anthropic/"):
        return {"compat": {"cacheControlFormat": "anthropic"}}
    return {}


def _primary_key(config: Config, agent: KeyPath) -> KeyPath:
    return (*agent, "model") if isinstance(lookup(config, (*agent, "model")), str) else (*agent, "model", "primary")


def _models(entry: Config) -> list[Config]:
    models = entry.get("models")
    return [model for model in models if text_at(model, "id")] if isinstance(models, list) else []


def _model_entry(entry: Config, model: str) -> Config:
    return next((candidate for candidate in _models(entry) if candidate["id"] == model), {})
