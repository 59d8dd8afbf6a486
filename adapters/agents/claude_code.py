"""Claude Code's set-up.

Its settings files can set its environment, and win over the shell's.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trimtab.adapters import files
from trimtab.adapters.agents.base import (
    ANTHROPIC,
    KEY_HEADER,
    KEY_PLACEHOLDER,
    Agent,
    Enrolment,
    Invocation,
    Launch,
    Problem,
    Provider,
    bearer,
    take_option,
    with_header_lines,
)
from trimtab.adapters.editing.config_file import Changes, ConfigFile
from trimtab.adapters.editing.json_syntax import JsonSyntax
from trimtab.adapters.files import ConfigError
from trimtab.adapters.logs.base import Log
from trimtab.adapters.logs.claude_code import ClaudeCodeLog
from trimtab.adapters.nested import Config, KeyPath, merged, table_at, text_at

BASE_URL = "ANTHROPIC_BASE_URL"
HEADERS, API_KEY, TOKEN = "ANTHROPIC_CUSTOM_HEADERS", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"
# Settings cannot refer to a variable, but these two name a shell command whose output is used.
HEADERS_HELPER, KEY_HELPER = "customHeadersHelper", "apiKeyHelper"
MASKED_KEY = "TRIMTAB_MASKED_KEY"
# A variable that sends its requests to a cloud provider, whatever the base URL. Both Python and grep read this.
CLOUD_SWITCH = (
    "CLAUDE_CODE_USE_(BEDROCK|MANTLE|VERTEX|FOUNDRY|ANTHROPIC_AWS|ANTHROPIC_GOOGLE_CLOUD)= *(1|true|yes|on) *"
)
MANAGED_FOLDERS = {"darwin": "/Library/Application Support/ClaudeCode", "win32": "C:/Program Files/ClaudeCode"}
MANAGED_FILE = Path(MANAGED_FOLDERS.get(sys.platform, "/etc/claude-code")) / "managed-settings.json"


class ClaudeCode(Agent):
    name = "claude-code"
    title = "Claude Code"
    program = "claude"
    syntax = JsonSyntax()
    skill_call = "/trimtab"
    secret_settings = (KEY_HELPER,)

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
        for name, value in variables.items():
            if re.fullmatch(CLOUD_SWITCH, f"{name}={value}", re.IGNORECASE):
                raise ConfigError(f"{name} is set, and trimtab carries only Claude Code's Messages API traffic")
        base_url, key = text_at(variables, BASE_URL), text_at(variables, API_KEY)
        credentials = bearer(text_at(variables, TOKEN)) or ({"x-api-key": key} if key else {})
        model = text_at(variables, "ANTHROPIC_DEFAULT_HAIKU_MODEL") or text_at(variables, "ANTHROPIC_MODEL")
        return Provider(base_url or ANTHROPIC, "messages", bool(base_url), model, credentials)

    def redirect(self, config: Config, url: str, upstream: str) -> Changes:
        return Changes({("env", BASE_URL): url}, {url: upstream})

    def enrol(self, config: Config, url: str, upstream: str, enrolment: Enrolment) -> Changes:
        if sys.platform == "win32":
            raise ConfigError("on Windows, Claude Code joins a team's gateway only with `trimtab run --gateway`")
        if config.get(HEADERS_HELPER):
            raise ConfigError(
                f"{self.config_file} has a {HEADERS_HELPER}, and trimtab needs that setting for the access key: "
                "remove it, or use `trimtab run --gateway`"
            )
        helpers = {HEADERS_HELPER: _headers_command(enrolment)}
        if enrolment.lent:
            # Claude Code runs this one without a project's variables, so it cannot tell where a key would go.
            helpers[KEY_HELPER] = f"echo {KEY_PLACEHOLDER}"
        # If something else gives Claude Code another address, the access key stays here.
        only_there = f'[ "${BASE_URL}" = {shlex.quote(url)} ] && ! env | grep -qixE {shlex.quote(CLOUD_SWITCH)} && '
        values: dict[KeyPath, Any] = {(name,): only_there + command for name, command in helpers.items()}
        return Changes({("env", BASE_URL): url} | values)

    def launch(self, arguments: list[str]) -> Launch:
        given, others = take_option(arguments, "--settings")
        own = self._given_settings(given[-1]) if given else {}
        sources = ["user,project,local", *take_option(arguments, "--setting-sources")[0]][-1].split(",")
        places = [("user", self.config_file), *_project_files()]
        layers = [ConfigFile.read(file, self.syntax).load() for source, file in places if source in sources]
        config = merged(*layers, own)

        def redirected(url: str, scratch: Path, enrolment: Enrolment | None) -> Invocation:
            settings, variables = self._for_one_run(config, enrolment) if enrolment else ({}, {})
            # A file, because the user's own settings may hold a key and arguments are public.
            file = scratch / "claude-settings.json"
            files.write(file, json.dumps(merged(own, settings, {"env": {BASE_URL: url}})))
            return Invocation(["--settings", str(file), *others], variables)

        return Launch(self.provider(config), redirected)

    def problems(self, original: Config, url: str, upstream: str | None) -> Iterator[Problem]:
        for _, file in (*_project_files(), ("managed", MANAGED_FILE)):
            if text_at(ConfigFile.read(file, self.syntax).load(), "env", BASE_URL) not in (None, url):
                yield Problem(f"{file} sets {BASE_URL} too, and wins", f"remove {BASE_URL} from that file")
        shell = self.environ.get(BASE_URL, "").rstrip("/")
        if upstream and not text_at(original, "env", BASE_URL) and shell not in ("", url, upstream.rstrip("/")):
            fix = f'unset it, or `trimtab install claude-code --upstream "${BASE_URL}"`'
            yield Problem(f"this shell's {BASE_URL} has no effect, since the route leads elsewhere", fix)

    def _for_one_run(self, config: Config, enrolment: Enrolment) -> tuple[Config, dict[str, str]]:
        """Settings, and variables. Only the variables hold the key, and `config` wins over them."""
        key, filed = enrolment.masked_key, table_at(config, "env")
        # An install's helper would win over this run's headers.
        settings: Config = {HEADERS_HELPER: ""} if KEY_HEADER in str(config.get(HEADERS_HELPER)) else {}
        if not enrolment.lent:
            if HEADERS in filed:
                raise ConfigError(
                    f"Claude Code's settings set {HEADERS}, and would hide the access key: set it in the shell instead"
                )
            return settings, {
                HEADERS: with_header_lines(self.environ.get(HEADERS), enrolment.headers | {KEY_HEADER: key})
            }
        lines = with_header_lines(text_at({**self.environ, **filed}, HEADERS), enrolment.headers)
        if TOKEN in filed or KEY_HELPER in config:
            settings[KEY_HELPER] = f'printf %s "${MASKED_KEY}"'
        # As a token, since Claude Code asks its user about a new API key, and then stores the end of it.
        return settings | {"env": {HEADERS: lines}}, {API_KEY: "", TOKEN: key, MASKED_KEY: key}

    def _given_settings(self, value: str) -> Config:
        if value.lstrip().startswith("{"):
            return ConfigFile(Path("--settings"), self.syntax, value).load()
        document = ConfigFile.read(Path(value), self.syntax)
        if document.text is None:
            raise ConfigError(f"--settings: there is no file {value}")
        return document.load()


def _headers_command(enrolment: Enrolment) -> str:
    """printf is built into the shell, so the key is in no process's arguments."""
    template = json.dumps(
        {name: value.replace("%", "%%") for name, value in enrolment.headers.items()} | {KEY_HEADER: "%s"}
    )
    return f'printf {shlex.quote(template)} "${enrolment.key_variable}"'


def _project_files() -> list[tuple[str, Path]]:
    """Each with its source, as --setting-sources names it. Later ones win."""
    local = [folder / ".claude" / "settings.local.json" for folder in dict.fromkeys([Path.cwd(), _repository()])]
    return [("project", Path.cwd() / ".claude" / "settings.json"), *(("local", file) for file in local)]


def _repository() -> Path:
    """The main checkout, whose local settings also hold in its subfolders and worktrees."""
    command = ["git", "rev-parse", "--show-toplevel", "--git-common-dir"]
    found = subprocess.run(command, capture_output=True).stdout.splitlines() if shutil.which("git") else []
    if len(found) != 2:
        return Path.cwd()
    top, common = (Path(os.fsdecode(line)).resolve() for line in found)
    return common.parent if common.name == ".git" else top
