"""Finding, starting and stopping gateway processes on this machine."""

import getpass
import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TypeVar

import httpx2
import msgspec

from trimtab.adapters import files, owners
from trimtab.proxy.processes import local_url, module_command, running_gateways
from trimtab.proxy.settings import PREFIX, Settings
from trimtab.proxy.setup import SetupError

PROGRAM = module_command("trimtab.proxy")
START_SECONDS = 60
STOP_SECONDS = 30
PROBE_SECONDS = 10
_POLL_SECONDS = 0.05
_LOG_LINES = 10

Found = TypeVar("Found")


@dataclass(frozen=True)
class Health:
    service: str
    status: str
    version: str
    pid: int
    mode: str
    store: str
    # A gateway of an earlier release may still be running.
    settings: str = "ok"
    needs_restart: tuple[str, ...] = ()


@dataclass(frozen=True)
class LocalGateway:
    url: str
    health: Health


def configured_url(settings: Settings) -> str:
    return local_url(settings.host, settings.port)


def location_flags(settings: Settings) -> list[str]:
    """What another trimtab process needs to find the same state and settings."""
    config = ["--config", str(settings.config.absolute())] if settings.config else []
    return ["--state-dir", str(settings.state_dir.absolute()), *config]


def as_variables(flags: Mapping[str, str]) -> dict[str, str]:
    """Settings reach a child as variables, since a URL may hold a password and arguments are public."""
    return {f"{PREFIX}{name.upper()}": value for name, value in flags.items()}


def local_user(settings: Settings) -> str:
    try:
        return settings.user or getpass.getuser()
    except (KeyError, OSError):
        # Containers often run under a user id that has no name.
        return "local"


def log_file(settings: Settings) -> Path:
    return settings.state_dir.absolute() / "gateway.log"


def last_lines(log: Path) -> str:
    return "\n".join(log.read_text(errors="replace").splitlines()[-_LOG_LINES:])


def gateway_at(settings: Settings, url: str) -> LocalGateway | None:
    """The gateway of this state folder that answers there. Nothing is sent to an address that it did not record."""
    pids = {entry.pid for entry in running_gateways(settings.state_dir) if _port(entry.url) == _port(url)}
    if not pids:
        return None
    try:
        answer = _client().get(f"{url}/healthz")
        health = msgspec.json.decode(answer.content, type=Health)
    except (httpx2.HTTPError, msgspec.DecodeError):
        return None
    return LocalGateway(url, health) if health.service == "trimtab" and health.pid in pids else None


def find_gateway(settings: Settings) -> LocalGateway | None:
    """The one at the configured address, or else the one that `start` put elsewhere."""
    started = files.read(_address_file(settings))
    return gateway_at(settings, configured_url(settings)) or (gateway_at(settings, started) if started else None)


def answering_gateways(settings: Settings) -> list[LocalGateway]:
    """Those of this state folder. The background gateway comes before those that `trimtab run` started."""
    background = find_gateway(settings)
    others = (
        entry for entry in running_gateways(settings.state_dir) if not background or entry.pid != background.health.pid
    )
    found = [background, *(gateway_at(settings, entry.url) for entry in others)]
    return list({gateway.health.pid: gateway for gateway in found if gateway}.values())


def start_in_background(settings: Settings, flags: Mapping[str, str]) -> LocalGateway:
    process = _spawn(settings, flags, log_file(settings), private=False)
    gateway = _listening(settings, process, log_file(settings))
    files.write(_address_file(settings), gateway.url)
    return gateway


@contextmanager
def private_gateway(settings: Settings, flags: Mapping[str, str], log: Path) -> Iterator[LocalGateway]:
    """A gateway that ends with the block, or with this process however that ends."""
    with _spawn(settings, flags, log, private=True) as process:
        try:
            yield _listening(settings, process, log)
        finally:
            _end(process)


def stop_gateway(settings: Settings, gateway: LocalGateway) -> None:
    pid = gateway.health.pid
    try:
        os.kill(pid, signal.SIGTERM)
    except OSError as error:
        raise SetupError(f"cannot stop process {pid}: {error.strerror}") from error
    if not wait_for(lambda: pid not in {entry.pid for entry in running_gateways(settings.state_dir)}, STOP_SECONDS):
        raise SetupError(f"process {pid} takes no new requests, but is still finishing its streams")


def wait_for(look: Callable[[], Found], seconds: float) -> Found:
    deadline = time.monotonic() + seconds
    while not (found := look()) and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    return found


def _spawn(settings: Settings, flags: Mapping[str, str], log: Path, private: bool) -> subprocess.Popen[bytes]:
    try:
        # The previous log is kept once, so that a restart does not wipe the reason for it.
        if log.exists():
            log.replace(log.with_suffix(".old.log"))
        owners.make_file(log)
        with log.open("ab") as stream:
            return subprocess.Popen(
                [*PROGRAM, "serve", *location_flags(settings), *(["--exit-with-parent"] if private else [])],
                env={**os.environ, **as_variables(flags)},
                stdin=subprocess.PIPE if private else subprocess.DEVNULL,
                stdout=stream,
                stderr=stream,
                start_new_session=True,
            )
    except OSError as error:
        raise SetupError(f"cannot start the gateway: {error}") from error


def _listening(settings: Settings, process: subprocess.Popen[bytes], log: Path) -> LocalGateway:
    def look() -> LocalGateway | None:
        if process.poll() is not None:
            raise SetupError(f"the gateway did not start:\n{last_lines(log)}")
        urls = [entry.url for entry in running_gateways(settings.state_dir) if entry.pid == process.pid]
        return gateway_at(settings, urls[0]) if urls else None

    if gateway := wait_for(look, START_SECONDS):
        return gateway
    _end(process)
    raise SetupError(f"the gateway did not answer within {START_SECONDS} seconds")


def _end(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    try:
        process.wait(STOP_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()


@cache
def _client() -> httpx2.Client:
    """Making a client takes far longer than a probe. It keeps no connection, since gateways come and go."""
    return httpx2.Client(timeout=PROBE_SECONDS, limits=httpx2.Limits(max_keepalive_connections=0), trust_env=False)


def _address_file(settings: Settings) -> Path:
    return settings.state_dir / "background.url"


def _port(url: str) -> int | None:
    return httpx2.URL(url).port
