"""What a wire format has to provide. The defaults are OpenAI's conventions, which most formats follow."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, ClassVar, TypedDict

from trimtab.adapters.dialects.jsontext import Json
from trimtab.adapters.dialects.reply import CallFilter, Reply
from trimtab.policies.conversation import Item
from trimtab.policies.decision import Addition, Outbound
from trimtab.policies.provider import Feature, Rules

Field = Callable[[str], Any]  # a request's field by name, parsed; None if absent
RawHeaders = list[tuple[bytes, bytes]]
Piece = tuple[Item, Json]  # an item, and a message that holds it alone

_SECONDS = {"m": 60, "h": 3600}
_LIFETIME = re.compile(r"(\d{1,4})([mh])")
_VERSIONED = re.compile(r"/(v\d+\w*|backend-api|deployments)(/|$)")

# Routers pass one provider's errors on in another's format, so these wordings hold for every dialect.
# The first that fits is blamed: an error about a lifetime names its breakpoint too.
_FEATURE_NAMES = {
    Feature.LIFETIME: re.compile(rb"\bttl\b|prompt_cache_options"),
    Feature.CACHE_KEY: re.compile(rb"prompt_cache_key"),
    Feature.BREAKPOINTS: re.compile(rb"prompt_cache_breakpoint|cache_control"),
    Feature.USAGE: re.compile(rb"stream_options|include_usage"),
    Feature.LATE_SYSTEM: re.compile(
        rb"(?:system|developer)\W+(?:message|role)|role\W+(?:system|developer)|clear[_-]at", re.IGNORECASE
    ),
    Feature.DROP_THINKING: re.compile(rb"block_binding|thinking-binding-controls"),
}
_BINDING = re.compile(rb"signature|prefix(?!_mismatch_behavior)|modified|bound")  # that is a field of the request
_OVERFLOW = re.compile(
    rb"context_(?:length|window)_exceeded|exceed_context_size|maximum (?:context|prompt|model) length"
    rb"|(?:prompt|input) (?:is )?too long|input token count[^.]{0,40}exceeds|range of input length"
    rb"|(?:exceed\w*|(?:greater|longer) than) (?:\S+ ){0,3}(?:context (?:window|size|limit|length)|model token limit)"
    rb"|context (?:window|length) exceed|reduce the length of the (?:messages|prompt)",
    re.IGNORECASE,
)

# Top-level fields that hold text or structure, and are known to leave the history's meaning alone.
_HARMLESS_FIELDS = frozenset(
    [
        "model",
        "tools",
        "tool_choice",
        "stop",
        "stop_sequences",
        "user",
        "metadata",
        "client_metadata",
        "service_tier",
        "stream_options",
        "text",
        "reasoning",
        "reasoning_effort",
        "thinking",
        "response_format",
        "output_config",
        "output_format",
        "verbosity",
        "safety_identifier",
        "moderation",
        "cache_control",
        "prompt_cache_key",
        "prompt_cache_options",
        "prompt_cache_retention",
        "context_management",
        "provider",
        "models",
        "route",
        "transforms",
        "plugins",
        "usage",
        "preset",
        "trace",
        "tags",
        "session_id",
        "request_id",
        "user_id",
        "extra_body",
        "chat_template_kwargs",
        "reasoning_format",
        "grammar",
        "json_schema",
        "samplers",
        "guided_json",
        "guided_regex",
        "guided_choice",
        "structured_outputs",
        "stop_token_ids",
        "cache_salt",
        "options",
        "keep_alive",
        "safety_settings",
        "litellm_metadata",
    ]
)


class Traits(TypedDict, total=False):
    """Fields of Conversation that come from a request's options."""

    may_declare_recall: bool
    forces_tool: bool
    stored: bool
    continues: str
    thinks: bool
    may_drop_thinking: bool
    compacting: bool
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
        """Clouds and routers put a path of their own in front."""
        return path.endswith(self.path) or path == self.path.removeprefix("/v1")

    def counts(self, path: str) -> bool:
        """Whether the path only counts a prompt, and checks it as generating would."""
        return False

    def model_in(self, path: str) -> str:
        """For a request whose body names none."""
        return ""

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
    breakpoint_fields: ClassVar[tuple[str, ...]] = ("prompt_cache_breakpoint",)  # the first is the format's own
    known_fields: ClassVar[frozenset[str]] = frozenset()  # besides those that all formats share

    def traits(self, field: Field, rules: Rules) -> Traits:
        traits: Traits = {"forces_tool": field("tool_choice") not in (None, "auto", "required")}
        if (rules.breakpoint_field or self.breakpoint_fields[0]) == "cache_control":
            return traits | {"automatic_breakpoint": field("cache_control") is not None, "caches_unasked": False}
        options = field("prompt_cache_options")
        return traits | {"automatic_breakpoint": not (isinstance(options, dict) and options.get("mode") == "explicit")}

    def betas(self, headers: Mapping[str, str]) -> list[str]:
        return [name.strip() for name in headers.get("anthropic-beta", "").split(",")]

    def unknown_fields(self, options: Json) -> list[str]:
        """A number or a switch tunes the model. Text or structure may name history that the gateway cannot see."""
        named = (name for name, value in options.items() if value and isinstance(value, str | list | dict))
        unknown = [name for name in named if name not in _HARMLESS_FIELDS and name not in self.known_fields]
        # The provider may then replace the history with a summary at any time.
        return unknown + ["context_management"] * ("compact" in str(options.get("context_management")))

    def unknown_kinds(self, message: Json) -> list[str]:
        """The types of item in a message of which it is not known what they refer to."""
        return []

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
        """What the request buys for the whole prompt, in seconds. An earlier breakpoint may outlive the last."""
        last = [one for one in (*breakpoints, field("cache_control")) if isinstance(one, dict)][-1:]
        asked = (_seconds(one.get("ttl")) for one in (*last, field("prompt_cache_options")) if isinstance(one, dict))
        return next(filter(None, asked), None)

    def cache_retention(self, field: Field) -> int | None:
        return _seconds(field("prompt_cache_retention"))

    # Writing a request.

    no_tools: ClassVar[Any] = "none"  # the `tool_choice` that forbids calls

    @abstractmethod
    def join(self, pieces: list[Json]) -> Json | None:
        """One message for several neighbouring pieces of one role, or None where they stay apart."""

    @abstractmethod
    def with_text(self, piece: Piece, text: str, keep_media: bool) -> Json: ...

    @abstractmethod
    def with_breakpoint(self, message: Json, point: Json) -> Json: ...

    @abstractmethod
    def message_for(self, addition: Addition, media: list[Json]) -> Json: ...

    @abstractmethod
    def with_recall(self, tools: list[Any]) -> list[Any]: ...

    def system_value(self, messages: list[Json]) -> Any:
        """What `system_field` holds for these system messages."""
        return messages[0]["content"]

    def usage_fields(self, field: Field) -> Json:
        """What to add to a request so that its stream reports usage."""
        return {}

    def added_fields(self, field: Field, outbound: Outbound) -> Json:
        fields: Json = {"prompt_cache_key": outbound.cache_key} if outbound.cache_key else {}
        return fields | ({"tool_choice": self.no_tools} if outbound.forbid_tools else {})

    def renewal_fields(self, field: Field) -> Json | None:
        """What makes a request only renew its cache, if it can. None takes a field out, and an object adds to one."""
        return None

    def added_headers(self, headers: RawHeaders, outbound: Outbound) -> RawHeaders:
        return headers

    # Replies and errors.

    @abstractmethod
    def reply(self, field: Field, calls: CallFilter | None) -> Reply: ...

    def error(self, status: int, message: str) -> Json:
        kind = "invalid_request_error" if status < 500 else "server_error"
        return {"error": {"message": message, "type": kind, "param": None, "code": None}}

    def overflow_error(self, tokens: int, limit: int) -> Json:
        """In the provider's own words and code, on which an agent starts its compaction."""
        message = (
            f"This model's maximum context length is {limit} tokens. "
            f"However, your messages resulted in {tokens} tokens."
        )
        error = self.error(400, f"{message} (trimtab's max_context)")
        return {"error": error["error"] | {"code": "context_length_exceeded"}}

    def only_opens(self, event: Json) -> bool:
        """Whether a stream can still turn out, after this event, to be a refusal of the request."""
        return not event

    def reports_error(self, value: Json) -> bool:
        """Whether an event, or the body of an answer with status 200, is an error."""
        return bool(value.get("error"))

    def is_overflow(self, error: bytes) -> bool:
        return _OVERFLOW.search(error) is not None

    def blames_thinking(self, error: bytes) -> bool:
        return b"thinking" in error and _BINDING.search(error) is not None

    def blamed_feature(self, error: bytes, added: Collection[Feature]) -> Feature | None:
        """The one of the gateway's additions that an error names."""
        return next((one for one, name in _FEATURE_NAMES.items() if one in added and name.search(error)), None)


def _seconds(lifetime: Any) -> int | None:
    match = _LIFETIME.fullmatch(lifetime) if isinstance(lifetime, str) else None
    return int(match[1]) * _SECONDS[match[2]] if match else None
