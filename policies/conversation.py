"""A request as policies see it, whatever its wire format."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from functools import wraps
from hashlib import sha256
from typing import Any, Generic, TypeVar

from trimtab.policies.commands import (
    commands_in_call,
    commands_in_message,
    failed,
    file_name,
    files_changed_by,
    files_in_call,
)
from trimtab.policies.terms import argument_text, terms_of, words_of

FRAMING_TOKENS = 4  # around each item

CountTokens = Callable[[str], int]


def estimate_tokens(text: str) -> int:
    """Bytes track tokens across scripts better than characters do."""
    return (len(text.encode(errors="surrogatepass")) + 3) // 4


Value = TypeVar("Value")


class lazy(Generic[Value]):
    """An attribute that is computed on first use.

    Before Python 3.12, `functools.cached_property` takes one lock for all instances of a class, so a large
    conversation in one thread would hold up every other request.
    """

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute = compute

    def __get__(self, instance: Any, owner: type | None = None) -> Value:
        if instance is None:
            raise AttributeError(self._compute.__name__)
        value = instance.__dict__[self._compute.__name__] = self._compute(instance)
        return value


class Kind(StrEnum):
    SYSTEM = "system"
    USER = "user"
    ASSISTANT = "assistant"
    REASONING = "reasoning"
    CALL = "call"
    RESULT = "result"
    OTHER = "other"  # not understood, so never touched


BY_MODEL = frozenset({Kind.ASSISTANT, Kind.REASONING, Kind.CALL})


def digest(*parts: str) -> bytes:
    joined = "".join([f"{len(part)}:{part}" for part in parts])
    return sha256(joined.encode(errors="surrogatepass")).digest()


class _Derived:
    """Gives a class with slots a place for lazy values. Loops over a history then read its fields faster."""


@dataclass(eq=False, slots=True)
class Item(_Derived):
    """One block of a prompt.

    Requests in several threads share an item, so what is derived from one is derived once. That needs no lock: the
    reader sets the fields before it shares the item, a lazy value is the same whoever computes it, and `link` is
    replaced whole and checked on use.
    """

    kind: Kind
    text: str = ""  # of a call, its arguments
    call_id: str = ""  # empty for a result that arrived in a user message
    name: str = ""
    opaque: str = ""  # a digest of what `text` does not show: images, signatures, unknown blocks
    tokens: int = 0
    images: int = 0
    image_tokens: int = 0  # of `tokens`
    interleaved: bool = False  # text and images take turns, and one new text could not keep that order
    signed: bool = False  # thinking that is valid only behind the prefix it was made with
    issued: str = ""  # of unsigned thinking, the ciphertext's digest or the id that the provider gave it
    is_error: bool = False  # a result that the client has marked as one
    pinned: bool = False  # holds something that the provider acts on
    breakpoint: str | None = None  # the lifetime of a cache breakpoint of the client's on it, "" for the default
    keyed_as: Kind | None = None  # the kind under which stored conversations know it, if that is another
    link: tuple[bytes, bytes] = (b"", b"")  # the hash of the history in which it was last seen, before and after it

    @property
    def has_breakpoint(self) -> bool:
        return self.breakpoint is not None

    @lazy
    def key(self) -> bytes:
        return digest(self.keyed_as or self.kind, self.text, self.call_id, self.name, self.opaque)

    @lazy
    def readable(self) -> str:
        return argument_text(self.text) if self.kind is Kind.CALL else self.text

    @lazy
    def terms(self) -> tuple[str, ...]:
        return terms_of(self.readable)

    @lazy
    def files(self) -> tuple[str, ...]:
        """The paths that a call is about."""
        return files_in_call(self.text, self.readable)

    @lazy
    def changed_files(self) -> tuple[str, ...]:
        return files_changed_by(self.name, self.text, self.readable)

    @lazy
    def file_names(self) -> tuple[str, ...]:
        return tuple(map(file_name, self.files))

    @lazy
    def changed_names(self) -> tuple[str, ...]:
        return tuple(map(file_name, self.changed_files))

    @lazy
    def commands(self) -> tuple[str, ...]:
        if self.kind is Kind.CALL:
            return commands_in_call(self.text)
        return commands_in_message(self.text) if self.kind is Kind.ASSISTANT else ()

    @lazy
    def failed(self) -> bool:
        return failed(self.text)

    @lazy
    def lines(self) -> int:
        return self.readable.count("\n") + 1

    @lazy
    def words(self) -> frozenset[str]:
        return words_of(self.readable)


def once_per_item(compute: Callable[[Item], Value]) -> Callable[[Item], Value]:
    """Like `lazy`, for what another module derives from an item alone. The value lives as long as the item."""
    name = f"{compute.__module__}.{compute.__name__}"

    @wraps(compute)
    def remembered(item: Item) -> Value:
        try:
            value: Value = item.__dict__[name]
        except KeyError:
            value = item.__dict__[name] = compute(item)
        return value

    return remembered


@dataclass(frozen=True)
class Tools:
    text: str = ""  # as the client wrote them
    key: bytes = b""  # the same for any order of the tools and of their keys
    order: bytes = bytes(32)  # of those in the cached prefix, as written: a deferred tool is not in it
    tokens: int = 0
    has_recall: bool = False  # the client has a tool of that name: it is another gateway


@dataclass(frozen=True)
class Conversation:
    model: str
    tools: Tools
    system: list[Item]  # the instructions that open the prompt
    items: list[Item]  # all that follows them
    may_declare_recall: bool = True  # the gateway could add its tool and intercept the reply
    forces_tool: bool = False  # `tool_choice` keeps the model from calling it
    stored: bool = False  # the provider keeps this request, and a later one may continue it
    continues: str = ""  # the id of history that the provider holds
    thinks: bool = False
    may_drop_thinking: bool = False  # the request can ask the provider to leave out thinking that is no longer valid
    unknown: str = ""  # a field or kind of item that the gateway does not know, and that may change what history means
    provider_trims: bool = False  # the request lets the provider take old results out of the prompt
    compacting: bool = False  # the client asks for a summary to replace its history
    has_cache_key: bool = False
    client_breakpoints: int = 0  # cache breakpoints, wherever they are
    automatic_breakpoint: bool = False  # the provider puts a breakpoint on the last block by itself
    caches_unasked: bool = True  # the provider caches a request that has no breakpoint at all
    cache_lifetime: int | None = None  # seconds, where the request asks for more than the default
    trailing: tuple[Item, ...] = ()  # instructions that the provider reads after the history, and never caches
    transients: tuple[int, ...] = ()  # the places, between items, of messages that the client will move or remove

    @property
    def can_recall(self) -> bool:
        return self.may_declare_recall and not self.forces_tool and not self.continues

    def is_in_hand(self, resent: bool) -> bool:
        """The gateway understands the history, will be sent it again, and can answer a call in the reply itself."""
        return self.may_declare_recall and not self.continues and not self.unknown and (resent or not self.stored)

    @lazy
    def head_tokens(self) -> int:
        return self.tools.tokens + sum(item.tokens for item in self.system)

    @lazy
    def head_key(self) -> bytes:
        return self.tools.order + sha256(b"".join(item.key for item in self.system)).digest()

    @lazy
    def sizes(self) -> list[int]:
        return [item.tokens for item in self.items]

    @lazy
    def tokens(self) -> int:
        return self.head_tokens + sum(self.sizes) + self.trailing_tokens

    @lazy
    def trailing_tokens(self) -> int:
        return sum(item.tokens for item in self.trailing)

    @lazy
    def shown_tokens(self) -> int:
        """The history without its thinking."""
        reasoning = Kind.REASONING  # looking a member up takes longer than the rest of the loop
        return sum([item.tokens for item in self.items if item.kind is not reasoning])

    @lazy
    def reply_end(self) -> int:
        """The index after the model's latest item, or 0."""
        return next((at + 1 for at in reversed(range(len(self.items))) if self.items[at].kind in BY_MODEL), 0)

    @lazy
    def length(self) -> int:
        """How many items are sure to recur. Some clients move a message behind the newest results each time."""
        tail = range(self.reply_end, len(self.items))
        results = (at for at in reversed(tail) if self.items[at].kind is Kind.RESULT and not self.items[at].keyed_as)
        return next(results, len(self.items) - 1) + 1

    @lazy
    def new_turn(self) -> bool:
        """A person has just spoken, and no tool call is in progress."""
        kinds = {item.kind for item in self.items[self.reply_end :]}
        return Kind.USER in kinds and Kind.RESULT not in kinds

    @lazy
    def reasoning_end(self) -> int:
        """The index after the model's latest thinking, or 0."""
        return next((at + 1 for at in reversed(range(len(self.items))) if self.items[at].kind is Kind.REASONING), 0)

    @lazy
    def signed_end(self) -> int:
        """The index after the last signed thinking, or 0. Changing anything before it invalidates that thinking."""
        return next((at + 1 for at in reversed(range(len(self.items))) if self.items[at].signed), 0)


def chain(caller: str, conversation: Conversation) -> list[bytes]:
    """A hash for every prefix of the items, the empty one first.

    The system prompt and the tools are left out: they drift within a conversation and are shared between many.
    """
    links = [link := digest(caller, conversation.continues)]
    for item in conversation.items:
        before, after = item.link
        if before != link:
            after = sha256(link + item.key).digest()
            item.link = (link, after)
        links.append(link := after)
    return links
