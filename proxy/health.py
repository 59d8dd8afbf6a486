"""`GET /healthz`."""

import asyncio
import time
from importlib.metadata import version

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from trimtab.adapters.store.database import write_problem
from trimtab.proxy.access import FOREIGN, Keyring, RefusedError, is_foreign
from trimtab.proxy.periodic import Poll
from trimtab.proxy.services import Services

HEALTH_SECONDS = 1
PROBE_GAP_SECONDS = 0.1  # anybody may ask, and must not be able to keep the store's one writer busy


class HealthCheck:
    """One thread at a time probes the store, and the event loop reads what it found."""

    def __init__(self, services: Services, keyring: Keyring, facts: Poll, pid: int) -> None:
        self._services, self._keyring, self._facts = services, keyring, facts
        self._identity = {"service": "trimtab", "version": version("trimtab"), "pid": pid}
        self._probe = Poll(self._try_writing)
        self._problem, self._next_probe = "", 0.0

    async def answer(self, request: Request) -> Response:
        """It asks for no key. So where keys are needed it keeps back the messages, which may name hosts and files."""
        configuration, keyring = self._services.configuration, self._keyring
        if not keyring.required and is_foreign(request.headers, configuration.settings):
            return RefusedError(403, FOREIGN).response(request)
        store, settings = await self._store_problem(), configuration.rejection
        if keyring.required:
            store, settings = store and "failing", settings and "rejected"
        admits = keyring.usable or not keyring.required
        state = {
            "status": "unavailable" if not admits else "degraded" if store else "ok",
            "mode": configuration.mode,
            "store": store or "ok",
            "settings": settings or "ok",
            "needs_restart": configuration.needing_restart,
        }
        return JSONResponse(state | self._identity, 200 if admits else 503)

    async def _store_problem(self) -> str:
        answered = await asyncio.gather(self._facts.fresh(HEALTH_SECONDS), self._probe.fresh(HEALTH_SECONDS))
        if not all(answered):
            return "it is locked, or does not answer"
        return self._problem or self._services.bookkeeper.problem

    def _try_writing(self) -> None:
        time.sleep(max(self._next_probe - time.monotonic(), 0))
        self._problem = write_problem(self._services.database)
        self._next_probe = time.monotonic() + PROBE_GAP_SECONDS
