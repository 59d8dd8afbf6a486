"""OpenAI Responses."""

import re
from collections.abc import Mapping
from typing import Any, Required, TypedDict

from trimtab.adapters.dialects import content
from trimtab.adapters.dialects.base import Dialect, Field, Piece, Traits
from trimtab.adapters.dialects.jsontext import Json, fits, text
from trimtab.adapters.dialects.reply import CallFilter, Numbering, Reply
from trimtab.adapters.dialects.stream import Event, named_event
from trimtab.adapters.dialects.usage import dropped_reasoning, openai_usage, with_earlier_output, with_more_cached
from trimtab.policies.conversation import Item, Kind
from trimtab.policies.decision import Addition
from trimtab.policies.markers import RECALL_TOOL
from trimtab.policies.provider import Rules
from trimtab.policies.recall.tool import DESCRIPTION, PARAMETERS

CALL_FIELDS = {"function_call": "arguments", "custom_tool_call": "input"}
_OPENING = ("response.created", "response.in_progress", "response.queued")
_ENDING = ("response.completed", "response.incomplete", "response.failed")

_KNOWN_ITEM = re.compile(
    r"(\w+_)?message|reasoning(_deadline)?|\w+_call|\w+_output|program|compaction(_trigger)?|item_reference|mcp_\w+"
    r"|additional_tools|configuration_update|current_time_reminder"
)
_TOOL_FIELDS = ("type", "id", "call_id", "name", "namespace", "arguments", "input", "output", "status", "caller")
_CLIENTS_NOTES = ("internal_chat_message_metadata_passthrough", "parsed_arguments", "created_by")
_RESULT_TYPES = ("function_call_output", "custom_tool_call_output")


# The parts of the format that the gateway relies on. What does not fit them is passed on without being read.
class ResponsesItem(TypedDict, total=False):
    type: str | None
    role: str | None
    id: str | None
    call_id: str | None


class ResponsesBody(TypedDict, total=False):
    output: list[ResponsesItem] | None
    tools: list[Json] | None


class ResponsesEvent(TypedDict, total=False):
    type: Required[str]
    sequence_number: int | None
    output_index: int
    item_id: str | None
    item: ResponsesItem | None
    response: ResponsesBody


class Responses(Dialect):
    name = "responses"
    path = "/v1/responses"
    side_paths = ("/v1/responses/compact", "/v1/responses/input_tokens")
    history_field = "input"
    message_shape = ResponsesItem
    system_field = "instructions"
    known_fields = frozenset(
        [
            "previous_response_id",
            "conversation",
            "prompt",
            "include",
            "truncation",
            "background_options",
            "access_programs",
            "image",
            "storage_routing",
        ]
    )

    def generates(self, path: str) -> bool:
        return super().generates(path) or path.endswith(("/openai/responses", "/codex/responses"))

    def traits(self, field: Field, rules: Rules) -> Traits:
        held = field("previous_response_id") or field("conversation")
        # A stored prompt brings its own tools, which a `tools` field would replace.
        return super().traits(field, rules) | {
            "may_declare_recall": not field("background") and not field("prompt"),
            "stored": field("store") is not False,
            "continues": str(held or ""),
        }

    def split(self, message: Json) -> list[Piece]:
        kind = message.get("type") or "message"
        if kind == "message" and message.get("role") == "assistant":
            return [(content.content_item(Kind.ASSISTANT, message.get("content")), message)]
        if kind == "message" and message.get("role") in ("system", "developer", "user"):
            return content.split_message(message, content.ROLES[message["role"]])
        if kind in _RESULT_TYPES:
            item = content.content_item(Kind.RESULT, message.get("output"), message.get("call_id"))
            item.pinned |= _is_tied(message)
        elif kind in tuple(CALL_FIELDS):
            name, arguments = call_parts(message)
            item = Item(Kind.CALL, arguments, str(message.get("call_id") or ""), name, pinned=_is_tied(message))
        elif kind == "reasoning":
            # Clients blank old summaries, so the encrypted form identifies the item where there is one.
            encrypted = str(message.get("encrypted_content") or "")
            identity = encrypted or [message.get("summary"), message.get("content") or None]
            tokens = content.sealed_tokens(encrypted)
            item = Item(Kind.REASONING, opaque=content.opaque(identity), tokens=tokens)
            item.issued = item.opaque if encrypted else str(message.get("id") or "")
        else:
            item = content.unknown_item(message)
        return [(item, message)]

    def unknown_kinds(self, message: Json) -> list[str]:
        kind = message.get("type") or "message"
        return [] if _KNOWN_ITEM.fullmatch(kind) else [kind]

    def declares_tools(self, message: Json) -> bool:
        return message.get("type") == "additional_tools"

    def starts_compaction(self, message: Json) -> bool:
        return message.get("type") == "compaction_trigger"

    def takes_free_text(self, call: Json) -> bool:
        return call.get("type") == "custom_tool_call"

    def join(self, pieces: list[Json]) -> Json | None:
        if pieces[0].get("role") not in ("system", "developer", "user"):
            return None
        return pieces[0] | {"content": [part for piece in pieces for part in self.contents(piece)]}

    def with_text(self, piece: Piece, text: str, keep_media: bool) -> Json:
        item, message = piece
        if item.kind is Kind.CALL:
            return message | {CALL_FIELDS[message["type"]]: text}
        if item.kind is Kind.ASSISTANT:
            message = {name: value for name, value in message.items() if name != "id"}
        name = _content_field(message)
        return message | {name: content.with_text(message.get(name), text, keep_media, "input_text")}

    def with_breakpoint(self, message: Json, point: Json) -> Json:
        name = _content_field(message)
        return message | {name: content.with_breakpoint(message[name], point, "input_text")}

    def contents(self, message: Json) -> list[Any]:
        return content.parts_of(message.get(_content_field(message)), "input_text")

    def message_for(self, addition: Addition, media: list[Json]) -> Json:
        if addition.kind is Kind.RESULT:
            kind = "custom_tool_call_output" if addition.answers_custom else "function_call_output"
            return {"type": kind, "call_id": addition.call_id, "output": addition.text}
        role = "developer" if addition.kind is Kind.SYSTEM else addition.kind.value
        parts = content.parts_of(addition.text, "output_text" if role == "assistant" else "input_text")
        return {"type": "message", "role": role, "content": [*parts, *media]}

    def renewal_fields(self, field: Field) -> Json | None:
        options = field("prompt_cache_options") or {}
        if field("background") or not isinstance(options, dict):
            return None
        # The least output that may be asked for, in case an upstream ignores `prewarm`.
        quiet = {"stream": None, "stream_options": None, "store": False, "max_output_tokens": 16}
        return quiet | {"prompt_cache_options": {"prewarm": True}}

    def with_recall(self, tools: list[Any]) -> list[Any]:
        recall = {
            "type": "function",
            "name": RECALL_TOOL,
            "description": DESCRIPTION,
            "strict": False,
            "parameters": PARAMETERS,
        }
        for at, tool in enumerate(tools):
            if isinstance(tool, dict) and (tool.get("type"), tool.get("name")) == ("namespace", "functions"):
                return [*tools[:at], tool | {"tools": [*tool["tools"], recall]}, *tools[at + 1 :]]
        return [*tools, recall]

    def system_value(self, messages: list[Json]) -> str:
        """A plain string, which takes no breakpoint."""
        return "\n\n".join(part["text"] for message in messages for part in self.contents(message))

    def only_opens(self, event: Json) -> bool:
        return not event or event.get("type") in _OPENING

    def reports_error(self, value: Json) -> bool:
        return super().reports_error(value) or value.get("type") in ("error", "response.failed")

    def reply(self, field: Field, calls: CallFilter | None) -> Reply:
        return ResponsesReply(calls, stored=field("store") is not False)


def _is_tied(item: Json) -> bool:
    """A call or result on which something else depends: it is still running, or belongs to a program."""
    caller = item.get("caller")
    by_program = isinstance(caller, dict) and caller.get("type") != "direct"
    unknown = content.has_unknown_fields(item, (*_TOOL_FIELDS, *_CLIENTS_NOTES))
    return by_program or unknown or (item.get("status") == "in_progress" and item["type"] in _RESULT_TYPES)


def _content_field(message: Json) -> str:
    return "output" if message.get("type") in _RESULT_TYPES else "content"


def call_parts(call: Json) -> tuple[str, str]:
    arguments = call.get(CALL_FIELDS[call["type"]]) or ""
    return str(call.get("name") or ""), arguments if isinstance(arguments, str) else text(arguments)


class ResponsesReply(Reply):
    def __init__(self, calls: CallFilter | None, stored: bool) -> None:
        self._stored = stored
        self._opening: Json = {}
        self._numbering = Numbering()
        self._sequence = -1
        self._shown: list[Json] = []
        self._items: dict[Any, Json] = {}
        self._response: Json = {}
        self._thought: list[Json] = []  # the latest events of a reasoning item, until it is known what follows it
        super().__init__(calls)

    def next_round(self) -> None:
        super().next_round()
        self._shown = self._shown_so_far()
        self._items, self._response = {}, {}
        self._numbering.numbers = {}
        self._held: dict[Any, list[Json]] = {}
        self._ending: Json = {}
        self._thought = []

    def feed(self, event: Event) -> bytes:
        value = event.json()
        if not fits(value, ResponsesEvent):
            return b"" if self.altered and event.data.strip() == b"[DONE]" else event.raw
        kind = value["type"]
        if kind in _ENDING:
            self.take(value.get("response") or {})
            self.complete = kind == "response.completed"
        elif kind == "error":
            self.ended = True
        elif kind in _OPENING:
            self._opening = self._opening or value.get("response") or {}
        if not self.filter:
            self._sequence = value.get("sequence_number") or self._sequence
            if kind in _ENDING and (added := self.added_tokens):
                return named_event(value | {"response": with_more_cached(value["response"], "input_tokens", added)})
            return event.raw
        if kind in _ENDING:
            listed = {item.get("call_id"): item for item in reversed(self._response.get("output") or ())}
            released = b"".join(self._release(index, listed) for index in list(self._held))
            if not self._led_to_hidden():
                released += self._release_thought()
            self._ending = value
            return released + (b"" if self.altered else self._emit(value | {"response": self._for_client()}))
        if kind in _OPENING:
            opening = self._without_recall(value.get("response", {}))
            return b"" if self.rounds > 1 else self._emit(value | {"response": opening})
        return self._feed_item(event, value, self.filter)

    def _feed_item(self, event: Event, value: Json, calls: CallFilter) -> bytes:
        item = value.get("item")
        index = value.get("output_index", item.get("id") or item.get("call_id") if item else value.get("item_id"))
        done = _is_done(value)
        if item and done:
            self._items[index if index is not None else len(self._items)] = item
        if item and item.get("type") in tuple(CALL_FIELDS) and calls.holds(item.get("name")):
            self._held.setdefault(index, [])
        if index not in self._held:
            may_hide = calls.declared or calls.reads_arguments
            thinks = item is not None and item.get("type") == "reasoning" and may_hide
            ends_thought = thinks and done and not any(_is_done(event) for event in self._thought)
            earlier = self._release_thought() if index is not None and not ends_thought else b""
            if thinks:
                self._thought.append(value)
                return earlier
            return earlier + self._emit(value, event)
        self._held[index].append(value)
        return self._release(index, {}) if done else b""

    def _release(self, index: Any, listed: Mapping[str | None, Json]) -> bytes:
        """`listed` has the items of the finished response, by call id."""
        events = self._held.pop(index)
        announced = next(event["item"] for event in reversed(events) if event.get("item"))
        whole = self._items.get(index) or listed.get(announced.get("call_id"), announced)
        if self._is_hidden(whole):
            self.altered = True
            return b""
        return self._release_thought() + b"".join(map(self._emit, events))

    def _release_thought(self) -> bytes:
        events, self._thought = self._thought, []
        return b"".join(map(self._emit, events))

    def _led_to_hidden(self) -> Json | None:
        """Reasoning that only hidden calls follow. A client that kept it could not go on without the gateway."""
        output = self.output()
        visible = [item for item in output if not self._is_hidden(item)]
        last = visible[-1] if visible and visible[-1] is not output[-1] else {}
        goes_on = not any(item.get("type") in tuple(CALL_FIELDS) for item in visible)
        return last if last.get("type") == "reasoning" and goes_on else None

    def _emit(self, value: Json, original: Event | None = None) -> bytes:
        numbers = {"output_index": self._numbering.of(value["output_index"])} if "output_index" in value else {}
        if value.get("sequence_number") is not None:
            self._sequence = self._sequence + 1 if self.altered else max(self._sequence + 1, value["sequence_number"])
            numbers["sequence_number"] = self._sequence
        unchanged = original and all(value[name] == number for name, number in numbers.items())
        return original.raw if original and unchanged else named_event(value | numbers)

    def take(self, body: Json) -> None:
        self.usage = openai_usage(body.get("usage"), "input_tokens", "output_tokens", dropped_reasoning(body))
        self.response_id = str(body.get("id") or "")
        self.ended, self.complete = True, body.get("status") in (None, "completed")
        self._response = with_more_cached(body, "input_tokens", self.added_tokens) if fits(body, ResponsesBody) else {}
        self.altered |= any(map(self._is_hidden, self.output()))

    def output(self) -> list[Json]:
        """Some servers list the items only as they finish, and others only at the end.

        Where there are both, the first holds: clients keep it, and a ciphertext differs between the two.
        """
        listed: list[Json] = self._response.get("output") or []
        if len(listed) < len(self._items):
            return list(self._items.values())
        by_name = {_identity(item): item for item in self._items.values() if _identity(item)}
        placed = {at: item for at, item in self._items.items() if not _identity(item)}
        return [
            by_name.get(_identity(item))
            or (placed[at] if at in placed and placed[at].get("type") == item.get("type") else item)
            for at, item in enumerate(listed)
        ]

    def closing_events(self) -> bytes:
        return self._emit(self._ending | {"response": self._for_client()}) if self.altered and self._ending else b""

    def whole_body(self) -> Json | None:
        body = self._for_client()
        return body if body != self._response or (body and self.added_tokens) else None

    def failure(self, error: Json) -> bytes:
        detail = {"code": error["error"].get("code") or "server_error", "message": error["error"].get("message")}
        failed = self._without_recall(self._opening) | {"status": "failed", "error": detail}
        # Agents act on the first of these, and the SDKs raise on the second.
        events = [{"type": "response.failed", "response": failed}, {"type": "error", **detail, "error": detail}]
        return b"".join(self._emit(event | {"sequence_number": 0}) for event in events)

    def keepalive(self) -> bytes:
        event = {"type": "response.in_progress", "response": self._without_recall(self._opening), "sequence_number": 0}
        return self._emit(event) if self._opening else b""

    def _without_recall(self, response: Any) -> Any:
        return _without_recall(response) if self.filter and self.filter.declared else response

    def _is_hidden(self, item: Json) -> bool:
        return bool(
            self.filter and item.get("type") in tuple(CALL_FIELDS) and self.filter.intercepts(*call_parts(item))
        )

    def _shown_so_far(self) -> list[Json]:
        # The SDKs fail on an item that began, with a streamed summary, and is then missing from the end.
        begun = bool(self._thought) and _is_done(self._thought[0])
        withheld = None if begun else self._led_to_hidden()
        return [*self._shown, *(item for item in self.output() if not self._is_hidden(item) and item is not withheld)]

    def _for_client(self) -> Json:
        response: Json = self._without_recall(self._response)
        if not self.altered:
            return response | {"output": self.output()} if self._items and response.get("output") else response
        response = response | {"output": self._shown_so_far()}
        response = with_earlier_output(response, self.earlier_output, "output_tokens", "total_tokens")
        # A stored response is continued by the id of its last round.
        return response if self._stored or "id" not in self._opening else response | {"id": self._opening["id"]}


def _is_done(event: Json) -> bool:
    return bool(event["type"] == "response.output_item.done")


def _identity(item: Json) -> str | None:
    return item.get("id") or item.get("call_id")


def _name_of(tool: Any) -> Any:
    return tool.get("name") if isinstance(tool, dict) else None


def _without_recall(holder: Any) -> Any:
    """A response repeats the request's tools."""
    if not isinstance(holder, dict) or not isinstance(holder.get("tools"), list):
        return holder
    return holder | {"tools": [_without_recall(tool) for tool in holder["tools"] if _name_of(tool) != RECALL_TOOL]}
