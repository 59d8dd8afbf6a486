"""Who may use the gateway."""

import ipaddress
import socket
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from urllib.parse import unquote_to_bytes, urlsplit

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from trimtab.adapters import owners
from trimtab.adapters.agents.base import KEY_PLACEHOLDER
from trimtab.adapters.store.database import Database, StoreError
from trimtab.adapters.store.keys import KEY, PREFIX, AccessKey, Keys, hash_of
from trimtab.proxy.credentials import CREDENTIAL_HEADERS
from trimtab.proxy.periodic import Poll
from trimtab.proxy.routing import address_of
from trimtab.proxy.services import Services
from trimtab.proxy.settings import Settings, SettingsError

KEY_HEADER = b"x-trimtab-key"
API_KEY_HEADERS = tuple(name.encode() for name in CREDENTIAL_HEADERS)
METRICS_PATH = "/metrics"
KEYS_NOTE_NAME = "keys-in-use"
LOOKUP_SECONDS = 3
FOREIGN = "without a key, only programs on this machine are served; other host names belong in `allowed_hosts`"


class RefusedError(Exception):
    """A request is not let through. The answer is in the caller's format, so that its agent shows the message."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"trimtab: {message}")
        self.status = status

    def response(self, request: Request) -> Response:
        headers = {401: {"www-authenticate": "Bearer"}, 503: {"retry-after": "2"}}.get(self.status)
        return JSONResponse(address_of(request).dialect.error(self.status, str(self)), self.status, headers)


def is_loopback(host: str) -> bool:
    """Whether listening on this address or name reaches this machine alone. Blocks."""
    try:
        return all(_is_loopback_address(str(entry[4][0])) for entry in socket.getaddrinfo(host, None))
    except (OSError, UnicodeError):
        return False


def is_foreign(headers: Mapping[str, str], settings: Settings) -> bool:
    """Keeps web pages away from a gateway that asks for no key.

    A page reaches loopback under its own name (DNS rebinding), which shows in Host, or directly, which shows in Origin.
    """
    host, origin = headers.get("host", "localhost"), headers.get("origin", "")
    # Desktop applications and extensions have schemes of their own. A sandboxed page's origin is "null".
    from_page = origin == "null" or origin.startswith(("http:", "https:"))
    return not _is_allowed(f"//{host}", settings) or (from_page and not _is_allowed(origin, settings))


def _is_allowed(url: str, settings: Settings) -> bool:
    try:
        name = (urlsplit(url).hostname or "").removesuffix(".")
    except ValueError:
        return False
    named = name == "localhost" or name.endswith(".localhost")
    listed = (host.lower().strip("[].") for host in (settings.host, *settings.allowed_hosts))
    return named or name in listed or _is_loopback_address(name)


@lru_cache(maxsize=16)
def _is_loopback_address(text: str) -> bool:
    try:
        return ipaddress.ip_address(text).is_loopback
    except ValueError:
        return False


def note_keys_in_use(state_dir: Path) -> None:
    """A note outside the store, so that a damaged or deleted store does not pass for one without keys."""
    owners.make_file(state_dir / KEYS_NOTE_NAME)


def refuse_open_exposure(settings: Settings) -> None:
    if is_loopback(settings.host):
        return
    if settings.require_keys is False:
        raise SettingsError("setting 'require_keys' can be false only on loopback")
    with closing(Database(settings.state_dir, settings.database)) as database:
        if not any(key.revoked is None and not key.monitor for key in Keys(database).all()):
            raise SettingsError(
                f"setting 'host': listening on {settings.host} needs an access key. Run `trimtab keys add NAME` first"
            )


class Keyring:
    """This process's copy of the access keys. One thread at a time refreshes it, and the event loop reads it.

    It goes by the settings that the gateway started with: an edit of the file cannot open a running gateway.
    """

    def __init__(self, database: Database, settings: Settings) -> None:
        self.failing = False
        self._keys, self._settings = Keys(database), settings
        self._valid: dict[bytes, AccessKey] = {}
        self._read_at: float | None = None
        self._exposed = not is_loopback(settings.host)
        self._in_use = True
        with suppress(OSError):
            self._in_use = (settings.state_dir / KEYS_NOTE_NAME).exists()

    @property
    def required(self) -> bool:
        if self._exposed:
            return True
        if self._settings.require_keys is not None:
            return self._settings.require_keys
        # Keys may have been added to a shared database from another machine, which left no note here.
        return self._in_use or (self._settings.database is not None and self._read_at is None)

    @property
    def usable(self) -> bool:
        """False once the store has been out of reach for so long that any key may have been revoked."""
        return self._read_at is not None and time.monotonic() - self._read_at < self._settings.keys_grace

    def find(self, key: bytes) -> AccessKey | None:
        return self._valid.get(hash_of(key)) if self.usable else None

    def refresh(self) -> None:
        """Blocks."""
        started = time.monotonic()
        try:
            keys = self._keys.all()
        except StoreError:
            self.failing = True
            return
        if keys and not self._in_use:
            self._in_use = True
            with suppress(OSError):
                note_keys_in_use(self._settings.state_dir)
        self._valid = {key.hash: key for key in keys if key.revoked is None}
        self._read_at, self.failing = started, False


class Admission:
    """Lets a caller in, names its tenant, and takes its access key out of the request."""

    def __init__(self, services: Services, keyring: Keyring, refresh: Poll) -> None:
        self._services, self._keyring, self._refresh = services, keyring, refresh

    def guard(self, app: ASGIApp) -> ASGIApp:
        """For the gateway's own routes. A request for an upstream is admitted as the first step of its way."""
        return _Guarded(app, self)

    def refuse(self, request: Request, refusal: RefusedError) -> Response:
        self._services.metrics.refusals.labels(refusal.status).inc()
        return refusal.response(request)

    async def admit(self, request: Request) -> Scope:
        """Sets "tenant", and "key_headers": those in which the access key stood for an API key."""
        scope = request.scope
        if KEY.search(unquote_to_bytes(scope["raw_path"] + b"?" + scope["query_string"])):
            raise RefusedError(400, "an access key belongs in a header, not in the URL")
        carrying = [(name, value) for name, value in scope["headers"] if _carries_key(name, value)]
        if not carrying:
            self._admit_without_key(request)
            return scope
        key = await self._verified({value.split()[-1] for _, value in carrying})
        if key.monitor and (request.method, scope["path"]) != ("GET", METRICS_PATH):
            raise RefusedError(403, f"a monitor key reads {METRICS_PATH} and nothing else")
        if scope["path"] == METRICS_PATH and not key.monitor:
            raise RefusedError(403, "the metrics cover all tenants, and need a key from `trimtab keys add --monitor`")
        carrying += [header for header in scope["headers"] if header[1].endswith(KEY_PLACEHOLDER.encode())]
        return {
            **scope,
            "tenant": key.name,
            "key_headers": [name for name, _ in carrying if name in API_KEY_HEADERS],
            "headers": [header for header in scope["headers"] if header not in carrying],
        }

    def _admit_without_key(self, request: Request) -> None:
        if self._keyring.required:
            self._need_store(self._keyring.usable)
            raise RefusedError(401, "this gateway needs an access key: send it in X-Trimtab-Key, or as the API key")
        if is_foreign(request.headers, self._services.configuration.settings):
            raise RefusedError(403, FOREIGN)

    async def _verified(self, offered: set[bytes]) -> AccessKey:
        if len(offered) > 1:
            raise RefusedError(401, "the request's headers hold different access keys")
        (secret,) = offered
        if KEY.fullmatch(secret) and not self._keyring.find(secret):
            # It may have been added a moment ago.
            answered = not self._keyring.failing and await self._refresh.fresh(LOOKUP_SECONDS)
            self._need_store(answered and not self._keyring.failing)
        if key := self._keyring.find(secret):
            return key
        raise RefusedError(401, "this access key is unknown or revoked")

    def _need_store(self, available: bool) -> None:
        if not available:
            raise RefusedError(503, "access keys cannot be checked while the gateway's store is failing")


@dataclass(frozen=True)
class _Guarded:
    app: ASGIApp
    admission: Admission

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        try:
            await self.app(await self.admission.admit(request), receive, send)
        except RefusedError as refusal:
            await self.admission.refuse(request, refusal)(scope, receive, send)


def _carries_key(name: bytes, value: bytes) -> bool:
    """A key that was cut short or put in the wrong header must not go upstream either."""
    if name == KEY_HEADER:
        return bool(value.strip())
    mistyped = name in API_KEY_HEADERS and any(word.startswith(PREFIX.encode()) for word in value.split())
    return mistyped or KEY.search(value) is not None
