"""A user service that starts the gateway at login and restarts it after a crash."""

import os
import plistlib
import shutil
import subprocess
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trimtab.adapters import files
from trimtab.adapters.editing.config_file import text_digest
from trimtab.proxy.settings import PREFIX, Settings, holds_key
from trimtab.proxy.setup import SetupError
from trimtab.proxy.setup.addresses import has_password
from trimtab.proxy.setup.local_gateways import PROGRAM, location_flags, log_file

# A service starts with none of the shell's variables. Keys are not among these, since they would be written to disk.
INHERITED = {
    *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "SSL_CERT_FILE", "SSL_CERT_DIR"),
    *("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "TIKTOKEN_CACHE_DIR", "HF_HOME", "HF_HUB_CACHE", "HF_ENDPOINT"),
    *("PGHOST", "PGPORT", "PGUSER", "PGDATABASE", "PGPASSFILE", "PGSSLMODE", "PGSSLROOTCERT", "PGSSLCERT", "PGSSLKEY"),
}

UNIT = """\
[Unit]
Description=trimtab gateway

[Service]
ExecStart={command}
{environment}
Restart=on-failure
RestartSec=2

[Install]
WantedBy=default.target
"""


class Service(ABC):
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        folder = settings.state_dir.absolute()
        usual = folder == Settings.model_construct().state_dir
        self.name = "trimtab" if usual else f"trimtab-{text_digest(str(folder))[:8]}"

    @property
    @abstractmethod
    def file(self) -> Path: ...

    @property
    @abstractmethod
    def log_hint(self) -> str: ...

    @abstractmethod
    def available(self) -> bool:
        """False in containers and other places with no session for user services."""

    @abstractmethod
    def has_variable(self, name: str) -> bool: ...

    @abstractmethod
    def definition(self, command: list[str], variables: dict[str, str]) -> str: ...

    @abstractmethod
    def how_to_share(self, name: str) -> str: ...

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def stop(self) -> None: ...

    def obstacle(self) -> str | None:
        """Why the gateway cannot be a service here, if it cannot."""
        if not self.available():
            return "there is no systemd or launchd user session here"
        secrets = {name: "password" for name, value in _shell_variables().items() if has_password(value)}
        if self._settings.database and os.environ.get("PGPASSWORD"):
            secrets["PGPASSWORD"] = "password"
        for name, kind in (secrets | dict.fromkeys(_key_variables(self._settings.model_dump()), "key")).items():
            if not self.has_variable(name):
                how = self.how_to_share(name)
                return f"a service would lack the {kind} in {name}, which trimtab does not store ({how})"
        return None

    def installed(self) -> bool:
        return self.file.exists()

    def install(self) -> None:
        variables = {name: value for name, value in _shell_variables().items() if not has_password(value)}
        command = [*PROGRAM, "serve", *location_flags(self._settings)]
        files.write(self.file, self.definition(command, variables), mode=0o600)

    def remove(self) -> None:
        self.stop()
        self.file.unlink()


class Systemd(Service):
    @property
    def file(self) -> Path:
        folder = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        return folder / "systemd" / "user" / f"{self.name}.service"

    @property
    def log_hint(self) -> str:
        return f"journalctl --user -u {self.name}"

    def available(self) -> bool:
        return _succeeds("systemctl", "--user", "show-environment")

    def has_variable(self, name: str) -> bool:
        return f"\n{name}=" in "\n" + _run("systemctl", "--user", "show-environment")

    def how_to_share(self, name: str) -> str:
        return f"set {name} in a file under ~/.config/environment.d, and log in again"

    def definition(self, command: list[str], variables: dict[str, str]) -> str:
        program, *arguments = map(_unit_word, command)
        return UNIT.format(
            command=" ".join([program, *(word.replace("$", "$$") for word in arguments)]),
            environment="\n".join(f"Environment={_unit_word(f'{name}={value}')}" for name, value in variables.items()),
        )

    def install(self) -> None:
        super().install()
        _run("systemctl", "--user", "daemon-reload")
        _run("systemctl", "--user", "enable", self.file.name)

    def start(self) -> None:
        _run("systemctl", "--user", "start", self.file.name)

    def stop(self) -> None:
        _run("systemctl", "--user", "stop", self.file.name)

    def remove(self) -> None:
        _run("systemctl", "--user", "disable", self.file.name)
        super().remove()
        _run("systemctl", "--user", "daemon-reload")


class Launchd(Service):
    @property
    def file(self) -> Path:
        return Path.home() / "Library" / "LaunchAgents" / f"{self._label}.plist"

    @property
    def log_hint(self) -> str:
        return str(log_file(self._settings))

    def available(self) -> bool:
        return _succeeds("launchctl", "print", self._domain)

    def has_variable(self, name: str) -> bool:
        return _succeeds("launchctl", "getenv", name) and bool(_run("launchctl", "getenv", name).strip())

    def how_to_share(self, name: str) -> str:
        return f"run `launchctl setenv {name} VALUE` at each login"

    def definition(self, command: list[str], variables: dict[str, str]) -> str:
        job = {
            "Label": self._label,
            "ProgramArguments": command,
            "EnvironmentVariables": variables,
            "RunAtLoad": True,
            "KeepAlive": {"SuccessfulExit": False},
            "StandardErrorPath": self.log_hint,
            "Umask": 0o077,
        }
        return plistlib.dumps(job).decode()

    def start(self) -> None:
        if self._loaded():
            _run("launchctl", "kickstart", f"{self._domain}/{self._label}")
        else:
            _run("launchctl", "bootstrap", self._domain, str(self.file))

    def stop(self) -> None:
        if self._loaded():
            _run("launchctl", "bootout", f"{self._domain}/{self._label}")

    @property
    def _label(self) -> str:
        return f"local.{self.name}"

    @property
    def _domain(self) -> str:
        return f"gui/{os.getuid()}"

    def _loaded(self) -> bool:
        return _succeeds("launchctl", "print", f"{self._domain}/{self._label}")


def user_service(settings: Settings) -> Service:
    return Launchd(settings) if sys.platform == "darwin" else Systemd(settings)


def _shell_variables() -> dict[str, str]:
    names = (name for name in sorted(os.environ) if name.upper() in INHERITED or name.startswith(PREFIX))
    return {name: os.environ[name] for name in names if not holds_key(name)}


def _key_variables(options: dict[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, dict):
            yield from _key_variables(value)
        elif value and name.endswith("key_variable"):
            yield value


def _unit_word(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n").replace("%", "%%")
    return f'"{escaped}"'


def _succeeds(*command: str) -> bool:
    return bool(shutil.which(command[0])) and subprocess.run(command, capture_output=True).returncode == 0


def _run(*command: str) -> str:
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if result.returncode:
        raise SetupError(f"`{' '.join(command)}` failed: {result.stderr.strip()}")
    return result.stdout
