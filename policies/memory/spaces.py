"""Whose memory a request or a command may touch. A space is the unit of memory that one owner has."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from trimtab.policies.conversation import digest


@dataclass(frozen=True)
class Scope:
    """Every read and write of memory takes one. The default admits nothing.

    With `spaces`, it admits those alone. What is written goes to the first, whose owner the other fields describe.
    With None for `spaces`, it admits all that the tenant, user and project have, None standing for any.
    """

    spaces: tuple[str, ...] | None = ()
    tenant: str | None = None
    user: str | None = None
    project: str | None = None
    caller: str = ""  # a digest that all the spaces of one caller share
    private_to: str = ""  # the thread that alone may see what is read here
    may_write: bool = True
    stranger: bool = False  # it shares its histories with an account whose memory is closed to it

    @classmethod
    def of(cls, *spaces: str) -> "Scope":
        return cls(spaces)

    @property
    def label(self) -> str:
        return " in ".join(filter(None, (self.user, self.project)))

    @property
    def home(self) -> str:
        """The space that takes what is written."""
        if not (self.spaces and self.spaces[0]):
            raise ValueError("memory cannot be written without a space")
        return self.spaces[0]

    def may_see(self, private_to: str) -> bool:
        """Two threads can have the same history."""
        return private_to in ("", self.private_to)

    def inherited(self, written: Sequence[str], links: Sequence[bytes]) -> tuple[str, ...]:
        """Of the spaces that a history wrote to, those that are open here.

        A thread goes on writing to its space after another has parted from it, so that one is not.
        """
        foreign = set(written).difference(self.spaces or ())
        for link in links if foreign else ():
            foreign.discard(_lineage(link))
        return tuple(space for space in written if space not in foreign)

    def reading(self, inherited: Sequence[str], always: bool) -> "Scope":
        """The caller's own space counts if memory is `always` on, and otherwise only if the history wrote to it."""
        own = self.spaces if always else ()
        return replace(self, spaces=tuple(dict.fromkeys((*(own or ()), *inherited))))

    def writing(self, inherited: Sequence[str], link: bytes) -> "Scope":
        """With no name for the conversation, each rewrite has a space of its own, which only its descendants know."""
        return replace(self, spaces=self.spaces or (_lineage(link),)).reading(inherited, always=True)


EVERYONE = Scope(None)


def _lineage(link: bytes) -> str:
    return digest("lineage", link.hex()).hex()[:32]
