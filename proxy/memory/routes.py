"""The HTTP interface to a caller's own memory, under /trimtab/memory."""

from collections.abc import Awaitable, Callable
from typing import Protocol

from starlette.requests import Request
from starlette.routing import Route

from trimtab.proxy.memory.service import Memory


class Caller(Protocol):
    @property
    def space(self) -> str | None: ...
    @property
    def tenant(self) -> str: ...
    @property
    def label(self) -> str: ...


def memory_routes(memory: Memory, identify: Callable[[Request], Awaitable[Caller]]) -> list[Route]:
    return []
