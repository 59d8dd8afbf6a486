"""What each wire format has to provide."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, TypedDict

from trimtab.adapters.dialects.jsontext import Json
from trimtab.adapters.dialects.reply import CallFilter, Reply
from trimtab.policies.conversation import Item
from trimtab.policies.decision import Addition

Field = Callable[[str], Any]  # a request's field by name, parsed; None if absent
Piece = tuple[Item, Json]  # an item, and a message that holds it alone


class Traits(TypedDict, total=False):
    """Fields of Conversation that come from a request's options."""

    may_declare_recall: bool
    forces_tool: bool
    stored: bool
    continues: str
    thinks: bool
    marks_last: bool


class Dialect(ABC):
    """Edits work on pieces: a message is split, its pieces are changed, and those that remain are joined again."""

    name: ClassVar[str]
    path: ClassVar[str]
    history_field: ClassVar[str]
    message_shape: ClassVar[Any]
    system_field: ClassVar[str | None] = None
    mark_field: ClassVar[str] = "prompt_cache_breakpoint"
    no_tools: ClassVar[Any] = "none"  # the `tool_choice` that forbids calls

    @abstractmethod
    def traits(self, field: Field) -> Traits: ...

    @abstractmethod
    def split(self, message: Json) -> list[Piece]: ...

    @abstractmethod
    def join(self, first: Json, second: Json) -> Json | None:
        """One message for two neighbouring pieces, or None where they stay apart."""

    @abstractmethod
    def with_text(self, piece: Piece, text: str, keep_media: bool) -> Json: ...

    @abstractmethod
    def with_mark(self, message: Json, lifetime: str | None) -> Json: ...

    @abstractmethod
    def contents(self, message: Json) -> list[Any]:
        """The parts of a piece, among which its images and its breakpoint are."""

    @abstractmethod
    def message_for(self, addition: Addition, media: list[Json]) -> Json: ...

    @abstractmethod
    def with_recall(self, tools: list[Any]) -> list[Any]: ...

    @abstractmethod
    def reply(self, field: Field, watch: CallFilter | None) -> Reply: ...

    def usage_fields(self, field: Field) -> Json:
        """What to add to a request so that its stream reports usage."""
        return {}

    def error(self, status: int, message: str) -> Json:
        kind = "invalid_request_error" if status < 500 else "server_error"
        return {"error": {"message": message, "type": kind, "param": None, "code": None}}


def openai_traits(field: Field) -> Traits:
    options = field("prompt_cache_options")
    return {
        "forces_tool": field("tool_choice") not in (None, "auto", "required"),
        "marks_last": not (isinstance(options, dict) and options.get("mode") == "explicit"),
    }
