"""A request as it was read: the conversation for the policies, and the client's bytes to apply their edits to."""

from dataclasses import dataclass, field

from trimtab.adapters.dialects.base import Dialect
from trimtab.adapters.dialects.jsontext import Encoded, Json
from trimtab.policies.conversation import Conversation, Item
from trimtab.policies.decision import Outbound
from trimtab.policies.provider import Rules


@dataclass(slots=True, eq=False)
class Element:
    """One element of a request's history. Transient messages and tool declarations have no items.

    Requests in several threads share it. Only `rendered` changes, by one assignment of a value that names the edits
    it is for, so a race costs at most some work done twice. The same holds for `Elements.written`.
    """

    raw: bytes
    items: tuple[Item, ...] = ()
    breakpoints: tuple[Json, ...] = ()
    transient: bool = False
    starts_compaction: bool = False
    unknown: tuple[str, ...] = ()  # kinds of item
    tools: bytes = b""
    rendered: tuple[object, bytes] | None = None  # the edits last applied, and their result


@dataclass(slots=True)
class Elements:
    """A history's elements, with what would otherwise take a pass over them all."""

    all: list[Element] = field(default_factory=list)
    items: list[Item] = field(default_factory=list)
    starts: list[int] = field(default_factory=lambda: [0])  # of each element's items, and the end of the last
    notable: list[int] = field(default_factory=list)  # elements with a breakpoint, something unknown or no items
    written: tuple[Outbound, int, list[bytes]] | None = None  # edits, at an item offset, and each element under them

    def append(self, element: Element) -> None:
        if element.breakpoints or element.unknown or not element.items:
            self.notable.append(len(self.all))
        self.all.append(element)
        self.items += element.items
        self.starts.append(len(self.items))

    def first(self, count: int) -> "Elements":
        written = self.written and (*self.written[:2], self.written[2][:count])
        notable = [at for at in self.notable if at < count]
        return Elements(self.all[:count], self.items[: self.starts[count]], self.starts[: count + 1], notable, written)


@dataclass(frozen=True, repr=False)
class Document:
    dialect: Dialect
    body: bytes
    fields: dict[str, Encoded]  # the history's is not to be used: it may lack the elements that were known
    options: Json  # the fields other than history, system prompt and tools
    system_element: Element | None  # for a system prompt that has a field of its own
    tools_element: Element | None
    elements: Elements
    conversation: Conversation
    rules: Rules
