"""Claude Code: its set-up, then its logs.

Its settings files can set its environment, and win over the shell's. A log is a tree of records linked by `parentUuid`.
"""

import json
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from trimtab.adapters import files
from trimtab.adapters.agents.base import ANTHROPIC, Agent, Launch, Problem, Provider, bearer, take_option
from trimtab.adapters.agents.logs import Log, between, seconds, total
from trimtab.adapters.dialects import DIALECTS
from trimtab.adapters.dialects.jsontext import Json
from trimtab.adapters.editing.config_file import Changes, ConfigFile
from trimtab.adapters.editing.json_syntax import JsonSyntax
from trimtab.adapters.files import ConfigError
from trimtab.adapters.nested import Config, merged, table_at, text_at
from trimtab.policies.conversation import Item, Kind
from trimtab.policies.replay.recording import Message, RecordedReply, Setup, items_of

BASE_URL = "ANTHROPIC_BASE_URL"
CLOUD_SWITCHES = ("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY")
MANAGED_FOLDERS = {"darwin": "/Library/Application Support/ClaudeCode", "win32": "C:/Program Files/ClaudeCode"}
MANAGED_FILE = Path(MANAGED_FOLDERS.get(sys.platform, "/etc/claude-code")) / "managed-settings.json"

CLIENT_MARKS = 3
LONG_LIFETIME = 3600
LINKED = ("user", "assistant", "attachment", "system", "progress")
# Records that say nothing about a prompt.
BOOKKEEPING = {
    *("summary", "file-history-snapshot", "queue-operation", "last-prompt", "custom-title", "ai-title", "tag"),
    *("agent-name", "agent-color", "agent-setting", "mode", "permission-mode", "pr-link", "cost-state"),
    *("tools-used", "api-request-route", "api-request-blob", "atis-latch", "worktree-state"),
}


class ClaudeCode(Agent):
    name = "claude-code"
    title = "Claude Code"
    program = "claude"
    syntax = JsonSyntax()
    skill_call = "/trimtab"

    @property
    def folder(self) -> Path:
        return self._path("CLAUDE_CONFIG_DIR", Path.home() / ".claude")

    @property
    def config_file(self) -> Path:
        return self.folder / "settings.json"

    @property
    def location(self) -> dict[str, str]:
        return {"CLAUDE_CONFIG_DIR": str(self.folder)}

    @staticmethod
    def log_format() -> type[Log]:
        return ClaudeCodeLog

    def log_places(self) -> list[Path]:
        return [self.folder / "projects"]

    def provider(self, config: Config) -> Provider:
        variables = {**self.environ, **table_at(config, "env")}
        for switch in CLOUD_SWITCHES:
            if str(variables.get(switch)).lower() in ("1", "true", "yes", "on"):
                raise ConfigError(f"{switch} is set, and trimtab carries only Claude Code's Messages API traffic")
        base_url, key = text_at(variables, BASE_URL), text_at(variables, "ANTHROPIC_API_KEY")
        credentials = bearer(text_at(variables, "ANTHROPIC_AUTH_TOKEN")) or ({"x-api-key": key} if key else {})
        model = text_at(variables, "ANTHROPIC_DEFAULT_HAIKU_MODEL") or text_at(variables, "ANTHROPIC_MODEL")
        return Provider(base_url or ANTHROPIC, "messages", bool(base_url), model, credentials)

    def redirect(self, config: Config, url: str, upstream: str) -> Changes:
        return Changes({("env", BASE_URL): url}, {url: upstream})

    def launch(self, arguments: list[str]) -> Launch:
        given, others = take_option(arguments, "--settings")
        own = self._given_settings(given[-1]) if given else {}
        sources = ["user,project,local", *take_option(arguments, "--setting-sources")[0]][-1].split(",")
        places = {"user": self.config_file, **_project_files()}
        layers = [ConfigFile.read(file, self.syntax).load() for source, file in places.items() if source in sources]

        def redirected(url: str, scratch: Path) -> list[str]:
            # A file, because the user's own settings may hold a key and arguments are public.
            file = scratch / "claude-settings.json"
            files.write(file, json.dumps(merged(own, {"env": {BASE_URL: url}})))
            return ["--settings", str(file), *others]

        return Launch(self.provider(merged(*layers, own)), redirected)

    def problems(self, original: Config, url: str, upstream: str) -> Iterator[Problem]:
        for file in (*_project_files().values(), MANAGED_FILE):
            if text_at(ConfigFile.read(file, self.syntax).load(), "env", BASE_URL) not in (None, url):
                yield Problem(f"{file} sets {BASE_URL} too, and wins", f"remove {BASE_URL} from that file")
        shell = self.environ.get(BASE_URL, "").rstrip("/")
        if not text_at(original, "env", BASE_URL) and shell not in ("", url, upstream.rstrip("/")):
            fix = f'unset it, or `trimtab install claude-code --upstream "${BASE_URL}"`'
            yield Problem(f"this shell's {BASE_URL} has no effect, since the route leads elsewhere", fix)

    def _given_settings(self, value: str) -> Config:
        if value.lstrip().startswith("{"):
            return ConfigFile(Path("--settings"), self.syntax, value).load()
        document = ConfigFile.read(Path(value), self.syntax)
        if document.text is None:
            raise ConfigError(f"--settings: there is no file {value}")
        return document.load()


def _project_files() -> dict[str, Path]:
    folder = Path.cwd() / ".claude"
    return {"project": folder / "settings.json", "local": folder / "settings.local.json"}


class ClaudeCodeLog(Log):
    title = "Claude Code"
    dialect = DIALECTS["messages"]

    def __init__(self) -> None:
        super().__init__()
        self._by_uuid: dict[str, Message | None] = {}
        self._replies: dict[str, Message] = {}  # by the provider's message id
        self._callers: dict[str, Message] = {}  # by call id
        self._latest: dict[object, Message | None] = {}  # for the main chain and each side chain
        self._preserved: dict[str, tuple[str, list[Item]]] = {}  # by the record that they follow
        self._setups: dict[str, Setup] = {}  # by shape hash and by request id
        self._lifetime: int | None = None

    @staticmethod
    def recognises(record: Json) -> bool:
        return "parentUuid" in record

    def take(self, record: Json) -> None:
        kind = record["type"]
        if "parentUuid" in record:
            self._link(record)
        elif kind == "api-request-shape":
            shape = record["shape"]
            self._setups[record["shapeHash"]] = Setup(self.tools(shape.get("tools")), self.system(shape.get("system")))
        elif kind == "api-request":
            self._setups[record["id"]] = self._setups.get(record["shapeHash"], Setup())
        elif kind not in BOOKKEEPING:
            raise ValueError(kind)

    def _link(self, record: Json) -> None:
        uuid, chain = record["uuid"], (bool(record.get("isSidechain")), record.get("agentId"))
        if uuid in self._by_uuid:
            return
        # A parent may be torn or never have been written. The newest record of the same chain stands in for it.
        named = record["parentUuid"]
        parent = self._by_uuid.get(named, self._latest.get(chain)) if named else None
        message = self._message(record, parent)
        if uuid in self._preserved:
            tail, items = self._preserved.pop(uuid)
            message = self._by_uuid[tail] = self.add(message, items)
        self._by_uuid[uuid] = self._latest[chain] = message

    def _message(self, record: Json, parent: Message | None) -> Message | None:
        """The message that this record's children follow."""
        kind, time = record["type"], seconds(record.get("timestamp"))
        if kind == "assistant" and not record.get("isApiErrorMessage"):
            return self._reply(record, parent, time)
        if kind == "user":
            items = self.items({"role": "user", "content": record["message"]["content"]})
            # The results of parallel calls hang off different records, and all of them were sent.
            if items and (caller := self._callers.get(items[0].call_id)):
                caller.items += items
                caller.time = time
                return parent or caller
            return self.add(parent, items, time)
        if kind == "attachment" and record.get("rendered"):
            role = record.get("renderedRole", "user")
            parts = [self.items({"role": role, "content": part["content"]}) for part in record["rendered"]]
            return self.add(parent, [item for part in parts for item in part], time)
        if record.get("subtype") == "compact_boundary":
            self._preserve(record.get("compactMetadata") or {})
            return None
        self.skipped += kind not in LINKED  # its children still hang on its parent
        return parent

    def _reply(self, record: Json, parent: Message | None, time: float | None) -> Message:
        sent = record["message"]
        items, usage = self.items({"role": "assistant", "content": sent["content"]}), sent.get("usage") or {}
        if sent.get("model") == "<synthetic>":  # written by Claude Code itself
            return self.add(parent, items, time)
        if record.get("promptCacheRequested") == "1h" or total(
            usage.get("cache_creation"), "ephemeral_1h_input_tokens"
        ):
            self._lifetime = LONG_LIFETIME
        elif total(usage.get("cache_creation"), "ephemeral_5m_input_tokens"):
            self._lifetime = None
        name = sent.get("id") or record["uuid"]
        known = self._replies.get(name)
        if known is None:
            setup = self._setups.get(record.get("requestRef", ""), Setup())
            setup = replace(setup, client_breakpoints=CLIENT_MARKS, cache_lifetime=self._lifetime)
            parent = known = self.add(
                parent, [], time, RecordedReply([], str(sent.get("model") or ""), setup, name=name)
            )
            self._replies[name] = known
        assert known.reply
        known.reply.items += items
        known.reply.prompt_tokens = total(
            usage, "input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"
        )
        known.reply.output_tokens = total(usage, "output_tokens")
        self._callers |= {item.call_id: known for item in items if item.kind is Kind.CALL}
        return parent or known

    def _preserve(self, metadata: Json) -> None:
        """A compaction can keep the newest messages, which are not written again."""
        if (listed := metadata.get("preservedMessages")) and listed["uuids"]:
            kept = dict.fromkeys(filter(None, map(self._by_uuid.get, listed["uuids"])))
            self._preserved[listed["anchorUuid"]] = listed["uuids"][-1], items_of(kept)
        elif segment := metadata.get("preservedSegment"):
            head, tail = (self._by_uuid.get(segment[name]) for name in ("headUuid", "tailUuid"))
            self._preserved[segment["anchorUuid"]] = segment["tailUuid"], between(head, tail)
