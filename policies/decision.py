"""What the gateway has decided about a history. It is stored, and replayed on every request that extends it."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Literal

from msgspec import Struct, field

from trimtab.policies.conversation import Item, Kind


class Cause(StrEnum):
    REDUCTION = "reduction"
    PROSE = "prose"
    KEEP_LAST = "keep_last"
    EVICTION = "eviction"
    OVERFLOW = "overflow"
    THINKING = "thinking"
    RECALL = "recall"
    MEMORY = "memory"
    STABILIZER = "stabilizer"


class Edit(Struct, frozen=True, omit_defaults=True):
    cause: Cause
    text: str | None = None  # None drops the item
    tokens: int = 0
    omits: bool = False  # the original is needed to get something back; images go too
    by_provider: bool = False  # thinking that still goes up, and that the provider drops
    passes: tuple[tuple[str, int], ...] = ()  # tokens saved by each reduction pass
    sources: tuple[int, ...] = ()  # the items that its text points into


class Addition(Struct, frozen=True, omit_defaults=True):
    """An item that the client does not know of."""

    cause: Cause
    kind: Kind
    text: str = ""
    tokens: int = 0
    call_id: str = ""
    wire: str = ""  # the provider's own JSON, where the model wrote the item
    signed: bool = False
    answers_custom: bool = False  # a result, for a tool that takes free text
    images_of: int | None = None  # the item whose images come with it
    thread: str = ""  # it came from memory that only this thread may see
    owner: int = -1  # it leaves the prompt with this item
    leads: bool = False  # it stands in front of its item, within the same message
    shown_once: bool = False  # the provider may stop showing it once the user's side has spoken again


class Fold(Struct, frozen=True, omit_defaults=True):
    """Items that left the prompt together, and for which a record or a note stands."""

    first: int
    end: int
    note: int  # where the prompt first differs because of it
    evicted: bool = False  # whole turns


class Head(Struct, frozen=True, omit_defaults=True):
    """What is known of a conversation's tools and system prompt. Lines are kept as checksums, never as text."""

    stabilized: bool = False
    target: Literal["developer", "user"] = "developer"
    tools_key: bytes = b""
    tools_order: bytes = b""
    tools_text: str = ""
    lines: tuple[int, ...] = ()
    shapes: tuple[int, ...] = ()
    varying: frozenset[int] = frozenset()
    changed_once: frozenset[int] = frozenset()
    keeps_sections: bool = False  # a head that was stored without this goes on as it was sent


class Decision(Struct, omit_defaults=True):
    """What is sent. The steps of `decide` fill in a copy of their own. Once returned, it never changes."""

    conversation: str = ""
    length: int = 0  # it was made for this many items
    time: float = 0.0
    model: str = ""
    head: Head = Head()
    sent_head: bytes = b""
    client_head: bytes = b""
    transients: tuple[int, ...] = ()
    cache_key: str = ""
    recall: bool = False  # the recall tool is declared
    resends: bool = False  # the client has been seen to send its history again
    paused_until: int = 0  # the upstream refused an edit: make none before this length
    reviewed: int = 0  # the length at which a rewrite was last considered
    edits: dict[int, Edit] = field(default_factory=dict)
    additions: dict[int, tuple[Addition, ...]] = field(default_factory=dict)  # by the item that they follow
    folds: tuple[Fold, ...] = ()
    regrets: tuple[int, ...] = ()  # results with which the model fetched again what had been omitted
    revisit: tuple[int, ...] = ()  # where later rewrites are likely to begin
    breakpoints: tuple[int, ...] = field(default=(), name="marks")  # items that carry one of the gateway's
    lifetime: float = 0.0  # seconds for which the provider should keep the prompt; 0 where that is not known
    longer: bool = False  # the gateway asks for the longer lifetime
    lapsed: int = 0  # tokens that were written again after pauses
    spaces: tuple[str, ...] = ()  # memory written by this lineage
    remembered: int = 0  # memory has had what the user and the model said before this item
    diverged: bool = False  # some thinking may have been made behind another prefix than the client's own

    @property
    def omits(self) -> bool:
        return bool(self.folds) or any(edit.omits for edit in self.edits.values())

    @property
    def points(self) -> bool:
        return any(edit.sources for edit in self.edits.values())

    @property
    def is_paused(self) -> bool:
        return self.length < self.paused_until

    def add(self, after: int, *additions: Addition) -> None:
        self.additions[after] = (*self.additions.get(after, ()), *additions)

    def sizes(self, items: Sequence[Item]) -> list[int]:
        """The tokens that go upstream for each item, with what is added behind it."""
        sizes = [item.tokens for item in items]
        for at, edit in self.edits.items():
            sizes[at] = edit.tokens
        for at, additions in self.additions.items():
            sizes[at] += sum(addition.tokens for addition in additions)
        return sizes

    def text_of(self, items: Sequence[Item], at: int) -> str:
        edit = self.edits.get(at)
        return items[at].readable if edit is None else edit.text or ""

    def visible_text(self, items: Sequence[Item]) -> str:
        added = (addition.text for additions in self.additions.values() for addition in additions)
        return "\n".join([*(self.text_of(items, at) for at in range(len(items))), *added])


class Outbound(Struct, frozen=True):
    """All that a dialect needs to write the upstream request."""

    edits: dict[int, Edit] = field(default_factory=dict)
    additions: dict[int, tuple[Addition, ...]] = field(default_factory=dict)
    breakpoints: frozenset[int] = frozenset()
    system_edits: dict[int, Edit] = field(default_factory=dict)
    behind_system: Addition | None = None
    system_breakpoints: frozenset[int] = frozenset()
    tools_text: str | None = None  # the same tools, in the order first seen
    recall: bool = False
    cache_key: str = ""
    lifetime: int = 0  # seconds, where the gateway asks for more than the client did
    closing: Addition | None = None  # the note with the current values of changing system lines
    tail: tuple[Addition, ...] = ()  # the rounds of this reply that the gateway has answered
    forbid_tools: bool = False
    drop_thinking: bool = False  # the provider is to leave out thinking that is no longer valid, and not refuse it

    @property
    def changes_prompt(self) -> bool:
        """As the model reads it. Breakpoints, the cache key and the order of tools do not count."""
        notes = self.behind_system or self.closing
        return bool(self.edits or self.additions or self.system_edits or notes or self.recall)
