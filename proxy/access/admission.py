"""ASGI middleware that lets a caller in, names its tenant, and takes its access key out of the request."""

from urllib.parse import unquote_to_bytes

from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from trimtab.adapters.store.keys import KEY, PREFIX, AccessKey
from trimtab.proxy.access.keyring import Keyring
from trimtab.proxy.access.local import is_foreign
from trimtab.proxy.access.refusal import RefusedError
from trimtab.proxy.polling import Poll
from trimtab.proxy.services import Services

KEY_HEADER = b"x-trimtab-key"
API_KEY_HEADERS = (b"authorization", b"x-api-key", b"api-key", b"x-goog-api-key")
METRICS_PATH = "/metrics"
LOOKUP_SECONDS = 3

FOREIGN = "without a key, only programs on this machine are served; other host names belong in `allowed_hosts`"


class Admission:
    """Sets `scope["tenant"]`, and `scope["key_headers"]`: those in which the access key stood for an API key."""

    def __init__(self, app: ASGIApp, services: Services, keyring: Keyring, refresh: Poll) -> None:
        self._app, self._services, self._keyring, self._refresh = app, services, keyring, refresh

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        try:
            await self._app(await self._admitted(request), receive, send)
        except RefusedError as refusal:
            self._services.metrics.refusals.labels(refusal.status).inc()
            await refusal.response(request)(scope, receive, send)

    async def _admitted(self, request: Request) -> Scope:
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


def _carries_key(name: bytes, value: bytes) -> bool:
    """A key that was cut short or put in the wrong header must not go upstream either."""
    if name == KEY_HEADER:
        return bool(value.strip())
    mistyped = name in API_KEY_HEADERS and any(word.startswith(PREFIX.encode()) for word in value.split())
    return mistyped or KEY.search(value) is not None
