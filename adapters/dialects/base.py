"""What a wire format has to provide. The defaults are OpenAI's conventions, which most formats follow."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, TypedDict

from trimtab.adapters.dialects.jsontext import Json
from trimtab.adapters.dialects.reply import CallFilter, Reply
from trimtab.policies.conversation import Item
from trimtab.policies.decision import Addition, Outbound
from trimtab.policies.provider import Feature, FormatRules

Field = Callable[[str], Any]  # a request's field by name, parsed; None if absent
Piece = tuple[Item, Json]  # an item, and a message that holds it alone

_SECONDS = {"m": 60, "h": 3600}
_LIFETIME = re.compile(r"(\d{1,4})([mh])")
_VERSIONED = re.compile(r"/(v\d+\w*|backend-api|deployments)(/|$)")

# Routers pass one provider's errors on in another's format, so these wordings hold for every dialect.
_FEATURE_NAMES = {
    Feature.CACHE_KEY: re.compile(rb"prompt_cache_key"),
    Feature.BREAKPOINTS: re.compile(rb"prompt_cache_breakpoint|cache_control"),
    Feature.USAGE: re.compile(rb"stream_options|include_usage"),
    Feature.LATE_SYSTEM: re.compile(rb"(?:system|developer)\W+(?:message|role)|role\W+(?:system|developer)", re.I),
}
_BINDING = re.compile(rb"signature|prefix|modified|bound")
_OVERFLOW = re.compile(
    rb"context_length_exceeded|exceed_context_size|prompt is too long|maximum context length"
    rb"|exceeds? (?:the )?(?:available )?context (?:window|size|limit)",
    re.IGNORECASE,
)


class Traits(TypedDict, total=False):
    """Fields of Conversation that come from a request's options."""

    may_declare_recall: bool
    forces_tool: bool
    stored: bool
    continues: str
    thinks: bool
    automatic_breakpoint: bool
    caches_unasked: bool


class Dialect(ABC):
    """Edits work on pieces: a message is split, its pieces are changed, and those that remain are joined again."""

    name: ClassVar[str]  # stored decisions are found by it

    # Where requests go.

    path: ClassVar[str]  # the one that generates
    side_paths: ClassVar[tuple[str, ...]] = ()  # others that only ask a model, and so may use a shared key
    upstream_setting: ClassVar[str] = "upstream"
    default_upstream: ClassVar[str] = "https://api.openai.com/v1"
    key_header: ClassVar[bytes] = b"authorization"

    def generates(self, path: str) -> bool:
        return self.path in (path, f"/v1{path}")

    def claims(self, path: str, headers: Mapping[str, str]) -> bool:
        """Whether a request that generates in no dialect belongs to this one's upstream."""
        return False

    def has_version(self, base_path: str) -> bool:
        """Whether an upstream's base URL already reaches as deep as "/v1" does."""
        return _VERSIONED.search(base_path) is not None

    # Reading a request.

    history_field: ClassVar[str]
    message_shape: ClassVar[Any]
    system_field: ClassVar[str | None] = None
    format_rules: ClassVar[FormatRules] = FormatRules("prompt_cache_breakpoint")

    def traits(self, field: Field) -> Traits:
        options = field("prompt_cache_options")
        return {
            "forces_tool": field("tool_choice") not in (None, "auto", "required"),
            "automatic_breakpoint": not (isinstance(options, dict) and options.get("mode") == "explicit"),
        }

    @abstractmethod
    def split(self, message: Json) -> list[Piece]: ...

    @abstractmethod
    def contents(self, message: Json) -> list[Any]:
        """The parts of a piece, among which its images and its breakpoint are."""

    def declares_tools(self, message: Json) -> bool:
        """Whether an element of the history holds `tools`, and no message."""
        return False

    def starts_compaction(self, message: Json) -> bool:
        """Whether this element, at the end of a history, has the provider replace that history with a summary."""
        return False

    def takes_free_text(self, call: Json) -> bool:
        return False

    def cache_lifetime(self, field: Field, breakpoints: Iterable[Json]) -> int | None:
        """The longest that the request asks for, in seconds."""
        holders = [*breakpoints, field("cache_control"), field("prompt_cache_options")]
        asked = [field("prompt_cache_retention"), *(one.get("ttl") for one in holders if isinstance(one, dict))]
        matches = (_LIFETIME.fullmatch(value) for value in asked if isinstance(value, str))
        return max((int(match[1]) * _SECONDS[match[2]] for match in matches if match), default=None)

    # Writing a request.

    no_tools: ClassVar[Any] = "none"  # the `tool_choice` that forbids calls

    @abstractmethod
    def join(self, first: Json, second: Json) -> Json | None:
        """One message for two neighbouring pieces, or None where they stay apart."""

    @abstractmethod
    def with_text(self, piece: Piece, text: str, keep_media: bool) -> Json: ...

    @abstractmethod
    def with_breakpoint(self, message: Json, lifetime: str) -> Json: ...

    @abstractmethod
    def message_for(self, addition: Addition, media: list[Json]) -> Json: ...

    @abstractmethod
    def with_recall(self, tools: list[Any]) -> list[Any]: ...

    def system_value(self, messages: list[Json]) -> Any:
        """What `system_field` holds for these system messages."""
        return messages[0]["content"]

    def lifetime_before(self, field: Field, following: Json | None) -> str:
        """For a new breakpoint in front of the client's `following` one, or "" for the default."""
        return ""

    def usage_fields(self, field: Field) -> Json:
        """What to add to a request so that its stream reports usage."""
        return {}

    def added_fields(self, outbound: Outbound) -> Json:
        fields: Json = {"prompt_cache_key": outbound.cache_key} if outbound.cache_key else {}
        return fields | ({"tool_choice": self.no_tools} if outbound.forbid_tools else {})

    # Replies and errors.

    @abstractmethod
    def reply(self, field: Field, calls: CallFilter | None) -> Reply: ...

    def error(self, status: int, message: str) -> Json:
        kind = "invalid_request_error" if status < 500 else "server_error"
        return {"error": {"message": message, "type": kind, "param": None, "code": None}}

    def is_overflow(self, error: bytes) -> bool:
        return _OVERFLOW.search(error) is not None

    def blames_thinking(self, error: bytes) -> bool:
        return b"thinking" in error and _BINDING.search(error) is not None

    def blamed_feature(self, error: bytes, added: Iterable[Feature]) -> Feature | None:
        """The one of the gateway's additions that an error names."""
        return next((feature for feature in sorted(added) if _FEATURE_NAMES[feature].search(error)), None)
