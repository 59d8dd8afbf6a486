"""A clock that a test moves, for the times of requests and the sleep between renewals."""

import asyncio
import time
from types import SimpleNamespace

from trimtab.proxy.gateway import keep_warm, request
from trimtab.proxy.gateway.flight import Flight


class Clock:
    def __init__(self, monkeypatch):
        self.now = time.time()
        self.sleepers = []
        monkeypatch.setattr(request, "Flight", lambda *fields: Flight(*fields, time=self._tick()))
        monkeypatch.setattr(keep_warm, "time", SimpleNamespace(time=lambda: self.now))
        monkeypatch.setattr(keep_warm, "asyncio", SimpleNamespace(**vars(asyncio) | {"sleep": self._sleep}))

    def _tick(self):
        self.now += 1
        return self.now

    async def _sleep(self, seconds):
        self.sleepers.append(due := self.now + seconds)
        try:
            while self.now < due:
                await asyncio.sleep(0.002)
        finally:
            self.sleepers.remove(due)
