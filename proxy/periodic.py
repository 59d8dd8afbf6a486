"""Blocking work that is done again and again, away from the event loop."""

import asyncio
import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass

logger = logging.getLogger("trimtab")


@dataclass(frozen=True, slots=True)
class Pause:
    """Seconds until the next step: `rest` passes in any case, then `idle` unless the loop is woken."""

    rest: float = 0
    idle: float | None = 0
    """None waits until it is woken."""


AFTER_FAILURE = Pause(rest=5)


class Loop:
    """A thread that repeats a step. Each step says how long to pause, so how to retry is its own affair.

    Only that thread runs the step. Any thread may call the methods, which touch nothing but events and a lock.
    """

    def __init__(self, name: str, step: Callable[[], Pause], first: Pause) -> None:
        self._step = step
        self._thread = threading.Thread(target=self._run, args=(first,), name=name, daemon=True)
        self._starting = threading.Lock()
        self._woken, self._stopping = threading.Event(), threading.Event()

    def start(self) -> None:
        """Does nothing the second time."""
        with self._starting:
            if self._thread.ident is None:
                self._thread.start()

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        """No further step begins."""
        self._stopping.set()
        self.wake()

    def join(self, seconds: float | None = None) -> None:
        """After `stop`, wait for the step that is under way."""
        if self._thread.is_alive():
            self._thread.join(seconds)

    def rest(self, seconds: float) -> bool:
        """False, and at once, if the loop is stopping."""
        return not self._stopping.wait(seconds)

    def _run(self, pause: Pause) -> None:
        while self.rest(pause.rest):
            self._woken.wait(pause.idle)
            self._woken.clear()
            if self._stopping.is_set():
                return
            try:
                pause = self._step()
            except Exception as error:
                pause = AFTER_FAILURE
                if not self._stopping.is_set():
                    logger.warning(
                        "Background work on %s failed, and will be tried again: %r", self._thread.name, error
                    )


class Poll:
    """A blocking call that runs in one thread at a time, so that none pile up when it hangs.

    Only the event loop may call the methods.
    """

    def __init__(self, call: Callable[[], None]) -> None:
        self._call = call
        self._running: asyncio.Future[None] | None = None

    def start(self) -> asyncio.Future[None]:
        if self._running is None or self._running.done():
            self._running = asyncio.get_running_loop().run_in_executor(None, self._call)
        return self._running

    async def fresh(self, seconds: float) -> bool:
        """Wait for a call that starts from now on. False if that takes too long."""
        try:
            async with asyncio.timeout(seconds):
                if self._running and not self._running.done():
                    await asyncio.shield(self._running)
                await asyncio.shield(self.start())
        except TimeoutError:
            return False
        return True
