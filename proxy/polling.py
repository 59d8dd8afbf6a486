"""Looking at the store again and again, without piling up threads when it hangs."""

import asyncio
from collections.abc import Callable


class Poll:
    """A blocking call that runs in one thread at a time, however many wait for it."""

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
