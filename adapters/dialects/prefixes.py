"""Recognising, by its bytes, that a body starts as a recent one did, so that only the rest needs parsing."""

import threading
from dataclasses import dataclass

from trimtab.adapters.dialects.document import Entries

KEPT_BYTES, KEPT_BODIES = 4 * 2**20, 256
SMALLEST_BYTES = 16_384
RESTLESS_ENTRIES = 3  # clients move breakpoints and context messages among their last few
_PROBE_BYTES = 64


@dataclass(frozen=True, slots=True, eq=False)
class Prefix:
    start: memoryview  # of a body, up to where an entry of its history begins
    opening: int  # where the history's first entry begins
    count: int  # entries in `start`
    entries: Entries
    probe: bytes
    size: int  # of the whole body, which `start` keeps alive

    def shorten(self, body: bytes) -> bytes:
        """The same request without the known entries."""
        return body[: self.opening] + body[len(self.start) :]


class Prefixes:
    def __init__(self) -> None:
        self._recent: tuple[Prefix, ...] = ()  # newest first
        self._lock = threading.Lock()

    def find(self, body: bytes) -> Prefix | None:
        for prefix in self._recent if len(body) >= SMALLEST_BYTES else ():
            if body.startswith(prefix.probe, len(prefix.start) - _PROBE_BYTES) and body.startswith(prefix.start):
                return prefix
        return None

    def keep(self, body: bytes, opening: int, closing: int, entries: Entries, superseded: Prefix | None) -> None:
        """The history's entries lie in `body[opening:closing]`."""
        count = len(entries.all) - RESTLESS_ENTRIES
        if count < 1 or len(body) < SMALLEST_BYTES:
            return
        cut = closing
        for entry in reversed(entries.all[count:]):
            cut = body.rfind(entry.raw, opening, cut)
            if cut < _PROBE_BYTES:
                return
        prefix = Prefix(memoryview(body)[:cut], opening, count, entries, body[cut - _PROBE_BYTES : cut], len(body))
        with self._lock:
            kept, size = [prefix], len(body)
            for other in self._recent[:KEPT_BODIES]:
                if other is not superseded and (size := size + other.size) <= KEPT_BYTES:
                    kept.append(other)
            self._recent = tuple(kept)
