"""Responses requests."""

from typing import Any

from trimtab.adapters.dialects import content
from trimtab.adapters.dialects.base import Dialect, Field, Piece, Traits, openai_traits
from trimtab.adapters.dialects.jsontext import Json
from trimtab.adapters.dialects.reply import Reply, Watch
from trimtab.adapters.dialects.responses.reply import CALL_FIELDS, ResponsesReply, call_parts
from trimtab.adapters.dialects.shapes import ResponsesItem
from trimtab.policies.conversation import Item, Kind
from trimtab.policies.decision import Addition
from trimtab.policies.markers import RECALL_TOOL
from trimtab.policies.recall.tool import DESCRIPTION, PARAMETERS

_RESULT_TYPES = ("function_call_output", "custom_tool_call_output")
_ENCRYPTED_CHARACTERS_PER_TOKEN = 8


class Responses(Dialect):
    name = "responses"
    path = "/v1/responses"
    history_field = "input"
    message_shape = ResponsesItem
    system_field = "instructions"

    def traits(self, field: Field) -> Traits:
        held = field("previous_response_id") or field("conversation")
        # A stored prompt brings its own tools, which a `tools` field would replace.
        return openai_traits(field) | {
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
        elif kind in tuple(CALL_FIELDS):
            name, arguments = call_parts(message)
            item = Item(Kind.CALL, arguments, str(message.get("call_id") or ""), name)
        elif kind == "reasoning":
            # Clients blank old summaries, so the encrypted form identifies the item where there is one.
            encrypted = str(message.get("encrypted_content") or "")
            identity = encrypted or [message.get("summary"), message.get("content") or None]
            tokens = len(encrypted) // _ENCRYPTED_CHARACTERS_PER_TOKEN
            item = Item(Kind.REASONING, opaque=content.opaque(identity), tokens=tokens)
        else:
            item = content.unknown_item(message)
        return [(item, message)]

    def join(self, first: Json, second: Json) -> Json | None:
        role = first.get("role")
        if role != second.get("role") or role not in ("system", "developer", "user"):
            return None
        return first | {"content": [*self.contents(first), *self.contents(second)]}

    def with_text(self, piece: Piece, text: str, keep_media: bool) -> Json:
        item, message = piece
        if item.kind is Kind.CALL:
            return message | {CALL_FIELDS[message["type"]]: text}
        if item.kind is Kind.ASSISTANT:
            message = {name: value for name, value in message.items() if name != "id"}
        name = _content_field(message)
        return message | {name: content.with_text(message.get(name), text, keep_media, "input_text")}

    def with_mark(self, message: Json, lifetime: str | None) -> Json:
        name = _content_field(message)
        return message | {name: content.with_mark(message[name], {self.mark_field: {"mode": "explicit"}}, "input_text")}

    def contents(self, message: Json) -> list[Any]:
        return content.parts_of(message.get(_content_field(message)), "input_text")

    def message_for(self, addition: Addition, media: list[Json]) -> Json:
        if addition.kind is Kind.RESULT:
            kind = "custom_tool_call_output" if addition.answers_custom else "function_call_output"
            return {"type": kind, "call_id": addition.call_id, "output": addition.text}
        role = "developer" if addition.kind is Kind.SYSTEM else addition.kind.value
        parts = content.parts_of(addition.text, "output_text" if role == "assistant" else "input_text")
        return {"type": "message", "role": role, "content": [*parts, *media]}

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

    def reply(self, field: Field, watch: Watch | None) -> Reply:
        return ResponsesReply(watch, stored=field("store") is not False)


def _content_field(message: Json) -> str:
    return "output" if message.get("type") in _RESULT_TYPES else "content"
