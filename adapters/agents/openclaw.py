"""OpenClaw: its set-up, then its logs, which lie in files or in a SQLite database.

A provider that its configuration declares in full is copied as `trimtab`; any other only changes its address.
"""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import zstandard

from trimtab.adapters.agents.base import ANTHROPIC, OPENAI, Agent, Api, Problem, Provider, bearer
from trimtab.adapters.agents.logs import Log, LogError, Source, between, seconds, total
from trimtab.adapters.dialects import DIALECTS
from trimtab.adapters.dialects.jsontext import Json
from trimtab.adapters.editing.config_file import Changes, ConfigFile
from trimtab.adapters.editing.json_syntax import JsonSyntax, parse_json5
from trimtab.adapters.files import ConfigError
from trimtab.adapters.nested import Config, KeyPath, lookup, merged, table_at, text_at
from trimtab.policies.replay.recording import Message, RecordedReply, Setup

COPY = "trimtab"
PROVIDERS = ("models", "providers")
DEFAULTS = ("agents", "defaults")
APIS: dict[str, Api] = {"openai-completions": "chat", "openai-responses": "responses", "anthropic-messages": "messages"}
BUNDLED = {
    "anthropic": {"baseUrl": ANTHROPIC, "api": "anthropic-messages", "apiKey": "${ANTHROPIC_API_KEY}"},
    "openai": {"baseUrl": OPENAI, "api": "openai-responses", "apiKey": "${OPENAI_API_KEY}"},
}
_VARIABLE = re.compile(r"(?<!\$)\$\{([A-Z_][A-Z0-9_]*)\}")

DATABASE = "openclaw-agent.sqlite"
LARGEST_EVENT_BYTES = 2**22
# Records that say nothing about a prompt.
BOOKKEEPING = {"session", "model_change", "thinking_level_change", "custom", "label", "session_info"}
ANTHROPIC_BREAKPOINTS = 3
_RETIRED_LOG = re.compile(r"\.(jsonl?|ndjson)\.(reset|deleted)\.", re.IGNORECASE)


class OpenClaw(Agent):
    name = "openclaw"
    title = "OpenClaw"
    program = "openclaw"
    syntax = JsonSyntax(parse_json5)
    skill_call = "/trimtab"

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
        return Provider(base_url, APIS[kind], model=model, credentials=credentials)

    def redirect(self, config: Config, url: str, upstream: str) -> Changes:
        name, model = self._primary(config)
        entry = table_at(config, *PROVIDERS, name)
        _refuse_other_ways(config, name, model)
        declared = entry.get("apiKey") and entry.get("baseUrl") and _model_entry(entry, model)
        if declared and not table_at(config, *PROVIDERS, COPY):
            return _copy(config, name, url, upstream)
        values: dict[KeyPath, Any] = {(*PROVIDERS, name, "baseUrl"): url}
        if "api" not in entry and name in BUNDLED:
            values[(*PROVIDERS, name, "api")] = BUNDLED[name]["api"]
        return Changes(values, {url: upstream})

    def problems(self, original: Config, url: str, upstream: str) -> Iterator[Problem]:
        config = self.document().load()
        if text_at(config, "models", "mode") == "replace":
            return
        name = self._primary(config)[0]
        for file in sorted(self.folder.glob("agents/*/agent/models.json")):
            address = text_at(ConfigFile.read(file, self.syntax).load(), "providers", name, "baseUrl")
            if address and address != url:
                yield Problem(f"{file} gives '{name}' another baseUrl, and wins", "remove that baseUrl")

    def _primary(self, config: Config) -> tuple[str, str]:
        for path in ((), ("models",), PROVIDERS, ("agents",), DEFAULTS, (*DEFAULTS, "model")):
            if "$include" in table_at(config, *path):
                raise ConfigError(f"{self.config_file} takes its models from an $include, which trimtab does not edit")
        reference = lookup(config, _primary_key(config, DEFAULTS))
        aliases = {text_at(entry, "alias"): key for key, entry in table_at(config, *DEFAULTS, "models").items()}
        name, _, model = aliases.get(reference, reference).partition("/") if isinstance(reference, str) else ("",) * 3
        if not model:
            raise ConfigError(f"{self.config_file} names no default model: run `openclaw models set PROVIDER/MODEL`")
        return name, model

    def _expanded(self, config: Config, text: str | None) -> str | None:
        """With each ${VARIABLE} filled in, or None if one of them is not set."""
        variables = {**table_at(config, "env"), **table_at(config, "env", "vars"), **self.environ}
        if text is None or not all(variables.get(name) for name in _VARIABLE.findall(text)):
            return None
        return _VARIABLE.sub(lambda match: str(variables[match[1]]), text)


def _refuse_other_ways(config: Config, name: str, model: str) -> None:
    if "baseUrl" in _model_entry(table_at(config, *PROVIDERS, name), model):
        raise ConfigError(f"the model '{model}' has a baseUrl of its own: move it to models.providers.{name}")
    profiles = table_at(config, "auth", "profiles").values()
    modes = {text_at(profile, "mode") for profile in profiles if text_at(profile, "provider") == name}
    if name in BUNDLED and modes & {"oauth", "token"}:
        raise ConfigError(
            f"OpenClaw uses a subscription login for '{name}', which works only at that provider's address"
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
    allowed = lookup(config, path) or []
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
    return [model for model in entry.get("models") or [] if text_at(model, "id")]


def _model_entry(entry: Config, model: str) -> Config:
    return next((candidate for candidate in _models(entry) if candidate["id"] == model), {})


class OpenClawLog(Log):
    title = "OpenClaw"
    dialect = DIALECTS["messages"]

    def __init__(self) -> None:
        super().__init__()
        self._by_id: dict[object, Message | None] = {None: None}
        self._last: Message | None = None

    @staticmethod
    def recognises(record: Json) -> bool:
        return record.get("type") == "session" or (record.get("type") == "message" and "message" in record)

    @staticmethod
    def is_own_file(name: str) -> bool:
        return name.lower() == DATABASE or bool(_RETIRED_LOG.search(name))

    @staticmethod
    def sources_in(file: Path) -> list[Source] | None:
        if file.suffix != ".sqlite":
            return None
        query = "SELECT session_id FROM transcript_events GROUP BY session_id ORDER BY min(created_at)"
        return [StoredSession(file, row["session_id"]) for row in _select(file, query)]

    def take(self, record: Json) -> None:
        # The first version of the format had no ids: each entry follows the one before, and is known by its index.
        parent = self._by_id.get(record.get("parentId", ""), self._last)
        name = record.get("id", len(self._by_id) - 1)
        self._by_id[name] = parent
        self._by_id[name] = self._last = self._entry(record, parent)

    def _entry(self, record: Json, parent: Message | None) -> Message | None:
        kind, time = record["type"], seconds(record.get("timestamp"))
        if kind == "message":
            return self._message(record["message"], parent, time)
        if kind in ("compaction", "reset"):
            first = self._by_id.get(record.get("firstKeptEntryId", record.get("firstKeptEntryIndex")))
            summary = self.items({"role": "user", "content": record["summary"]}) if record.get("summary") else []
            return self.add(None, summary + between(first, parent), time)
        if kind in ("custom_message", "branch_summary"):
            content = record.get("content") or record.get("summary")
            return self.add(parent, self.items({"role": "user", "content": content}), time)
        if kind == "leaf":
            return self._by_id.get(record["targetId"], parent)
        if kind not in BOOKKEEPING:
            raise ValueError(kind)
        return self.add(parent, [], time=parent.time if parent else None)  # a compaction may keep from here on

    def _message(self, sent: Json, parent: Message | None, time: float | None) -> Message | None:
        role, content = sent["role"], sent.get("content")
        if role == "assistant":
            return self._reply(sent, parent, time)
        if role == "toolResult":
            content = [{"type": "tool_result", "tool_use_id": sent["toolCallId"], "content": content}]
        elif role == "bashExecution":
            content = None if sent.get("excludeFromContext") else f"{sent['command']}\n{sent['output']}"
        return self.add(parent, self.items({"role": "user", "content": content}) if content else [], time)

    def _reply(self, sent: Json, parent: Message | None, time: float | None) -> Message | None:
        # Failed replies are not sent again, and what OpenClaw writes in its own name cost no request.
        if not sent["content"] or sent.get("stopReason") in ("error", "aborted") or sent.get("provider") == "openclaw":
            return parent
        anthropic, content, usage = sent.get("api") == "anthropic-messages", sent["content"], sent.get("usage")
        blocks = content if isinstance(content, str) else [_block(block, anthropic) for block in content]
        reply = RecordedReply(
            self.items({"role": "assistant", "content": blocks}),
            str(sent.get("model") or ""),
            Setup(client_breakpoints=ANTHROPIC_BREAKPOINTS if anthropic else 0),
            total(usage, "input", "cacheRead", "cacheWrite"),
            total(usage, "output"),
            name=str(time),
        )
        return self.add(parent, [], time, reply)


def _block(block: Json, signs: bool) -> Any:
    if block["type"] == "toolCall":
        return {"type": "tool_use", "id": block["id"], "name": block["name"], "input": block.get("arguments")}
    if block["type"] == "thinking" and signs:
        return block | {"signature": block.get("thinkingSignature")}
    return block


@dataclass(frozen=True)
class StoredSession(Source):
    """One log in the database."""

    session: str

    def text(self) -> str:
        rows = _select(self.path, "SELECT * FROM transcript_events WHERE session_id = ? ORDER BY seq", self.session)
        return "\n".join(row["event_json"] or _unpacked(row["event_zstd"]) for row in rows)


def _unpacked(event: bytes) -> str:
    try:
        return zstandard.decompress(event, LARGEST_EVENT_BYTES).decode(errors="replace")
    except zstandard.ZstdError:
        return "null"


def _select(database: Path, query: str, *parameters: str) -> list[sqlite3.Row]:
    # Without `immutable`, even a reader leaves files beside a database that nobody else has open.
    in_use = database.with_name(f"{database.name}-wal").exists()
    address = f"{database.absolute().as_uri()}?{'mode=ro' if in_use else 'immutable=1'}"
    try:
        with closing(sqlite3.connect(address, uri=True)) as connection:
            connection.row_factory = sqlite3.Row
            return connection.execute(query, parameters).fetchall()
    except sqlite3.Error as error:
        raise LogError(f"not readable as OpenClaw's database: {error}") from error
