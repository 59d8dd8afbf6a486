"""Whose memory a request may touch. A space is the unit of memory that one owner has."""

from collections.abc import Sequence
from dataclasses import dataclass

from trimtab.policies.conversation import digest


@dataclass(frozen=True)
class MemoryAccess:
    identity: str = ""  # the space of a named user
    thread: str = ""  # the space of a conversation that the client has named
    may_write: bool = True
    tenant: str = ""
    label: str = ""

    @property
    def private_to(self) -> str:
        """The thread that alone may see what is read here, or "" where memory belongs to an identity."""
        return "" if self.identity else self.thread

    def may_see(self, private_to: str) -> bool:
        """Two threads can have the same history."""
        return private_to in ("", self.private_to)

    def readable(self, written: Sequence[str], always: bool) -> list[str]:
        """`written` are the spaces that this history wrote to. The caller's own count if memory is `always` on."""
        own = (self.identity, self.thread) if always else ()
        return list(dict.fromkeys(filter(None, (*own, *written))))

    def writable(self, link: bytes) -> str:
        """With no name for the conversation, each rewrite has a space of its own, which only its descendants know."""
        return self.identity or self.thread or digest("lineage", link.hex()).hex()[:32]
