"""Anthropic Messages."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from itertools import chain
from typing import Any, ClassVar, Required, TypedDict

from trimtab.adapters.dialects import content, jsontext
from trimtab.adapters.dialects.base import Dialect, Field, Piece, RawHeaders, Traits
from trimtab.adapters.dialects.jsontext import Json, fits, text
from trimtab.adapters.dialects.reply import CallFilter, Numbering, Reply
from trimtab.adapters.dialects.stream import Event, accumulate, named_event, settled
from trimtab.adapters.dialects.usage import anthropic_usage, dropped_reasoning, with_earlier_output
from trimtab.policies.conversation import Item, Kind, estimate_tokens
from trimtab.policies.decision import Addition, Outbound
from trimtab.policies.markers import RECALL_TOOL
from trimtab.policies.provider import Rules
from trimtab.policies.recall.tool import DESCRIPTION, PARAMETERS

_DROP_BLOCK = {"prefix_mismatch_behavior": "drop_block"}
_BINDING_BETA, _CLEAR_AT_BETA = b"thinking-binding-controls-2026-08-01", b"mid-conversation-system-clear-at-2026-08-21"
_KNOWN_BLOCK = re.compile(
    r"text|image|document|search_result|(redacted_)?thinking|(\w+_)?tool_(use|result)|tool_(addition|removal|reference)"
    r"|container_upload|compaction|mcp_tool_listing|fallback"
)
_CALL_FIELDS = ("type", "id", "name", "input", "toolset_name", "caller")
_RESULT_FIELDS = ("type", "tool_use_id", "content", "is_error", "toolset_name", "status")
# For each kind of delta, the one field that it continues. Any other that it carries is no part of the block.
_CONTINUED = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}
_ERROR_TYPES = {400: "invalid_request_error", 401: "authentication_error", 413: "request_too_large"}


# The parts of the format that the gateway relies on. What does not fit them is passed on without being read.
class MessagesBlock(TypedDict, total=False):
    type: Required[str]
    text: str
    name: str


class MessagesBody(TypedDict, total=False):
    content: list[MessagesBlock]


class MessagesDelta(TypedDict, total=False):
    text: str
    thinking: str
    partial_json: str


class MessagesEvent(TypedDict, total=False):
    type: Required[str]
    index: int
    message: Json
    content_block: MessagesBlock
    delta: MessagesDelta


class MessagesTurn(TypedDict):
    role: str
    content: str | list[Any]


class Messages(Dialect):
    name = "messages"
    path = "/v1/messages"
    side_paths = ("/v1/messages/count_tokens",)
    upstream_setting = "messages_upstream"
    default_upstream = "https://api.anthropic.com"
    key_header = b"x-api-key"
    history_field = "messages"
    message_shape = MessagesTurn
    system_field = "system"
    breakpoint_fields = ("cache_control",)
    known_fields = frozenset(
        [
            "thread",
            "compaction",
            "container",
            "mcp_servers",
            "diagnostics",
            "fallbacks",
            "fallback_credit_token",
            "billing_policy",
            "speed",
            "inference_geo",
            "resumption",
            "workspace_id",
            "user_profile_id",
            "anthropic_version",
            "anthropic_beta",
        ]
    )
    no_tools: ClassVar[Any] = {"type": "none"}

    def claims(self, path: str, headers: Mapping[str, str]) -> bool:
        """By the headers too, so that Anthropic's key is not sent to OpenAI on a route that both have."""
        return "anthropic-version" in headers or "x-api-key" in headers or path.startswith(self.path)

    def counts(self, path: str) -> bool:
        return path.endswith("/count_tokens") and self.generates(path.removesuffix("/count_tokens"))

    def has_version(self, base_path: str) -> bool:
        return base_path.endswith("/v1")

    def traits(self, field: Field, rules: Rules) -> Traits:
        thinking, thread = field("thinking"), field("thread")
        thinks = _type_of(thinking) not in (None, "disabled")
        continued = thread.get("previous_message_id") if isinstance(thread, dict) else None
        return super().traits(field, rules) | {
            "forces_tool": _type_of(field("tool_choice")) in ("tool", "none"),
            "thinks": thinks,
            "may_drop_thinking": thinks and thinking.get("block_binding") in (None, {}, _DROP_BLOCK),
            # A thread is continued without the history, from which omitted text would have to be recalled.
            "may_declare_recall": not thread,
            "stored": bool(thread),
            "continues": str(continued or ""),
            "compacting": field("compaction") is not None,
        }

    def unknown_kinds(self, message: Json) -> list[str]:
        kinds = (str(_type_of(block)) for block in content.parts_of(message["content"]))
        return [kind for kind in kinds if not _KNOWN_BLOCK.fullmatch(kind)]

    def split(self, message: Json) -> list[Piece]:
        if message.get("role") not in tuple(content.ROLES):
            return [(content.unknown_item(message), message)]
        return content.split_message(message, content.ROLES[message["role"]], _block_item)

    def join(self, pieces: list[Json]) -> Json | None:
        blocks = [block for piece in pieces for block in content.parts_of(piece["content"])]
        # Results have to open their message.
        return pieces[0] | {"content": sorted(blocks, key=lambda block: _type_of(block) != "tool_result")}

    def with_text(self, piece: Piece, text: str, keep_media: bool) -> Json:
        item, message = piece
        if not item.call_id:
            return message | {"content": content.with_text(message["content"], text, keep_media)}
        (block,) = message["content"]
        if item.kind is Kind.CALL:
            return message | {"content": [block | {"input": json.loads(text)}]}
        return message | {"content": [block | {"content": content.with_text(block.get("content"), text, keep_media)}]}

    def with_breakpoint(self, message: Json, point: Json) -> Json:
        return message | {"content": content.with_breakpoint(message["content"], point)}

    def contents(self, message: Json) -> list[Any]:
        blocks = content.parts_of(message.get("content"))
        results = (block for block in blocks if _type_of(block) == "tool_result")
        return [*blocks, *(part for block in results for part in content.parts_of(block.get("content")))]

    def message_for(self, addition: Addition, media: list[Json]) -> Json:
        if addition.kind is Kind.RESULT:
            result = {"type": "tool_result", "tool_use_id": addition.call_id, "content": addition.text}
            return {"role": "user", "content": [result]}
        message = {"role": addition.kind.value, "content": [*content.parts_of(addition.text), *media]}
        return message | ({"clear_at": "next_user_message"} if _clears(addition) else {})

    def with_recall(self, tools: list[Any]) -> list[Any]:
        return [*tools, {"name": RECALL_TOOL, "description": DESCRIPTION, "input_schema": PARAMETERS}]

    def added_fields(self, field: Field, outbound: Outbound) -> Json:
        dropping = {"thinking": field("thinking") | {"block_binding": _DROP_BLOCK}} if outbound.drop_thinking else {}
        return super().added_fields(field, outbound) | dropping

    def renewal_fields(self, field: Field) -> Json | None:
        output = field("output_config")
        formatted = field("output_format") or (isinstance(output, dict) and output.get("format"))
        forced = _type_of(field("tool_choice")) in ("tool", "any")
        refused = formatted or forced or _type_of(field("thinking")) == "enabled" or field("thread")
        return None if refused else {"max_tokens": 0, "stream": None}

    def added_headers(self, headers: RawHeaders, outbound: Outbound) -> RawHeaders:
        notes = chain(filter(None, [outbound.closing]), *outbound.additions.values())
        wanted = [_BINDING_BETA] * outbound.drop_thinking + [_CLEAR_AT_BETA] * any(map(_clears, notes))
        asked = [value for name, value in headers if name == b"anthropic-beta" and value.strip()]
        missing = [beta for beta in wanted if not any(beta in value for value in asked)]
        if not missing:
            return headers
        others = [(name, value) for name, value in headers if name != b"anthropic-beta"]
        return [*others, (b"anthropic-beta", b",".join([*asked, *missing]))]

    def reply(self, field: Field, calls: CallFilter | None) -> Reply:
        return MessagesReply(calls)

    def overflow_error(self, tokens: int, limit: int) -> Json:
        return self.error(400, f"prompt is too long: {tokens} tokens > {limit} maximum (trimtab's max_context)")

    def error(self, status: int, message: str) -> Json:
        return {"type": "error", "error": {"type": _ERROR_TYPES.get(status, "api_error"), "message": message}}


def _type_of(block: Any) -> Any:
    return block.get("type") if isinstance(block, dict) else None


def _clears(addition: Addition) -> bool:
    return addition.shown_once and addition.kind is Kind.SYSTEM


def _block_item(single: Any) -> Item | None:
    """The item for a block that is neither text nor media."""
    block = single[0] if isinstance(single, list) and single else None
    kind = _type_of(block)
    if block is None or kind not in ("tool_use", "tool_result", "thinking", "redacted_thinking"):
        return None
    if kind == "tool_use":
        item = Item(Kind.CALL, jsontext.text(block.get("input")), str(block.get("id") or "?"), str(block.get("name")))
        by_program = _type_of(block.get("caller")) not in (None, "direct")
        item.pinned = by_program or content.has_unknown_fields(block, _CALL_FIELDS)
        return item
    if kind == "tool_result":
        item = content.content_item(Kind.RESULT, block.get("content"), block.get("tool_use_id") or "?")
        item.is_error = block.get("is_error") is True
        open_ended = block.get("status") not in (None, "completed", "failed")
        item.pinned |= open_ended or content.has_unknown_fields(block, _RESULT_FIELDS)
        return item
    signature, thought = block.get("signature") or block.get("data"), str(block.get("thinking") or "")
    return Item(
        Kind.REASONING,
        opaque=content.opaque(signature or thought),
        tokens=max(estimate_tokens(thought), content.sealed_tokens(str(signature or ""))),
        signed=bool(signature),
    )


class MessagesReply(Reply):
    def __init__(self, calls: CallFilter | None) -> None:
        self._numbering = Numbering()
        self._shown: list[Json] = []
        self._blocks: dict[Any, Json] = {}
        super().__init__(calls)

    def next_round(self) -> None:
        super().next_round()
        self._shown = self._shown_so_far()
        self._blocks = {}
        self._numbering.numbers = {}
        self._held: dict[Any, list[tuple[Json, Event]]] = {}
        self._reported: Json = {}
        self._dropped = 0
        self._ending: Json = {}

    def feed(self, event: Event) -> bytes:
        value = event.json()
        if not fits(value, MessagesEvent):
            return event.raw
        kind = value["type"]
        if kind == "message_start":
            self._report(value.get("message", {}))
            if self.rounds > 1:
                return b""
            told = self._as_told(value.get("message", {}))
            return named_event(value | {"message": told}) if self.added_tokens else event.raw
        if kind == "message_delta":
            self._report(value)
            self._stop(value.get("delta") or {})
            self._ending = value
            released = b"".join(self._release(index) for index in list(self._held))
            if self.altered:
                return released
            return released + (named_event(self._as_told(value)) if self.added_tokens else event.raw)
        if kind in ("message_stop", "error"):
            self.ended = True
            self.complete &= kind != "error"
            return b"" if self.altered and kind != "error" else event.raw
        return self._feed_block(event, value, self.filter) if self.filter and "index" in value else event.raw

    def _feed_block(self, event: Event, value: Json, calls: CallFilter) -> bytes:
        index = value["index"]
        if start := value.get("content_block"):
            self._blocks[index] = dict(start)
            if start.get("type") == "tool_use" and calls.holds(start.get("name")):
                self._held[index] = []
        elif index in self._blocks and (delta := value.get("delta")):
            _apply(self._blocks[index], delta)
        stops = value["type"] == "content_block_stop"
        if index in self._held:
            self._held[index].append((value, event))
            shown = self._release(index) if stops else b""
        else:
            shown = self._emit(value, event)
        if stops and value.get("incomplete"):
            self._blocks.pop(index, None)  # it is no part of the message, and another block may take its index
        return shown

    def _release(self, index: Any) -> bytes:
        events = self._held.pop(index)
        if self._is_hidden(_finished(self._blocks[index])):
            self.altered = True
            return b""
        return b"".join(self._emit(value, event) for value, event in events)

    def _emit(self, value: Json, original: Event) -> bytes:
        number = self._numbering.of(value["index"])
        return original.raw if number == value["index"] else named_event(value | {"index": number})

    def take(self, body: Json) -> None:
        self._report(body)
        self._stop(body)
        self.ended, self._ending = True, body
        if self.filter and fits(body, MessagesBody):
            self._blocks = dict(enumerate(body.get("content") or []))
            self.altered |= any(map(self._is_hidden, self._blocks.values()))

    def output(self) -> list[Json]:
        blocks = [block for block in map(_finished, self._blocks.values()) if block.get("text", "-").strip()]
        return [{"role": "assistant", "content": blocks}] if blocks else []

    def closing_events(self) -> bytes:
        if not self.altered or not self._ending:
            return b""
        delta = self._closing(self._ending.get("delta") or {})
        # The stream opened with the first round's prompt size, and clients take the later figures.
        ending = self._with_final_usage(self._ending | {"delta": delta})
        return named_event(ending) + named_event({"type": "message_stop"})

    def whole_body(self) -> Json | None:
        if not self.altered:
            return self._as_told(self._ending) if self.added_tokens else None
        return self._with_final_usage(self._closing(self._ending) | {"content": self._shown_so_far()})

    def failure(self, error: Json) -> bytes:
        return named_event(error | {"type": "error"})

    def keepalive(self) -> bytes:
        return named_event({"type": "ping"})

    def _stop(self, holder: Json) -> None:
        self.ended |= holder.get("stop_reason") is not None
        self.complete = holder.get("stop_reason") in ("tool_use", "end_turn")

    def _closing(self, holder: Json) -> Json:
        calls = any(block.get("type") == "tool_use" for block in self._shown_so_far())
        return holder | {"stop_reason": "end_turn"} if holder.get("stop_reason") == "tool_use" and not calls else holder

    def _with_final_usage(self, holder: Json) -> Json:
        reported = holder | {"usage": self._reported}
        return self._as_told(with_earlier_output(reported, self.earlier_output, "output_tokens"))

    def _as_told(self, holder: Json) -> Json:
        if not (self.usage and isinstance(holder.get("usage"), dict) and (added := self.added_tokens)):
            return holder
        return holder | {"usage": holder["usage"] | {"cache_read_input_tokens": (self.usage.cached or 0) + added}}

    def _report(self, holder: Json) -> None:
        if holder.get("input_transformations") is not None:
            self._dropped = dropped_reasoning(holder)
        if isinstance(usage := holder.get("usage"), dict):
            self._reported |= {name: value for name, value in usage.items() if value is not None}
        self.usage = anthropic_usage(self._reported, self._dropped) or self.usage

    def _is_hidden(self, block: Json) -> bool:
        is_call = block.get("type") == "tool_use"
        return bool(self.filter and is_call and self.filter.intercepts(block.get("name", ""), text(block.get("input"))))

    def _shown_so_far(self) -> list[Json]:
        return [*self._shown, *(block for block in map(_finished, self._blocks.values()) if not self._is_hidden(block))]


def _apply(block: Json, delta: Json) -> None:
    kind, fields = str(delta.get("type")), {name: value for name, value in delta.items() if name != "type"}
    if (name := _CONTINUED.get(kind)) and (block["type"] == name or (name == "partial_json" and "input" in block)):
        accumulate(block, {name: fields.get(name, "")})
    elif kind == "signature_delta" and block["type"] == "thinking":
        block["signature"] = fields.get("signature")
    elif kind == "citations_delta" and block["type"] == "text":
        earlier = block.get("citations")
        block["citations"] = [*(earlier if isinstance(earlier, list) else ()), fields.get("citation")]
    elif kind == "compaction_delta" and block["type"] == "compaction":
        block |= {name: fields[name] for name in ("content", "encrypted_content") if name in fields}


def _finished(block: Json) -> Json:
    whole: Json = settled(block)
    if streamed := whole.pop("partial_json", None):
        with suppress(ValueError, RecursionError):
            whole["input"] = json.loads(streamed)
    return whole
