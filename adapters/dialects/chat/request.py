"""Chat Completions requests."""

from typing import Any

from trimtab.adapters.dialects import content
from trimtab.adapters.dialects.base import Dialect, Field, Piece, Traits, openai_traits
from trimtab.adapters.dialects.chat.reply import ChatReply, call_parts
from trimtab.adapters.dialects.jsontext import Json
from trimtab.adapters.dialects.reply import Reply, Watch
from trimtab.adapters.dialects.shapes import ChatMessage
from trimtab.policies.conversation import Item, Kind
from trimtab.policies.decision import Addition
from trimtab.policies.markers import RECALL_TOOL
from trimtab.policies.recall.tool import DESCRIPTION, PARAMETERS
from trimtab.policies.tokens import estimate_tokens

# Where routers put Claude's thinking in this format.
_THINKING_FIELDS = ("reasoning_details", "thinking_blocks")


class Chat(Dialect):
    name = "chat"
    path = "/v1/chat/completions"
    history_field = "messages"
    message_shape = ChatMessage

    def traits(self, field: Field) -> Traits:
        plain = field("n") in (None, 1) and not field("functions") and not field("audio")
        reasons = any(field(name) for name in ("reasoning", "reasoning_effort", "thinking"))
        return openai_traits(field) | {
            "may_declare_recall": plain,
            "thinks": reasons and "claude" in str(field("model")),
        }

    def split(self, message: Json) -> list[Piece]:
        role = message.get("role")
        if role == "tool":
            return [(content.content_item(Kind.RESULT, message.get("content"), message.get("tool_call_id")), message)]
        if role == "assistant" and not message.get("function_call"):
            return _split_reply(message)
        if role in ("system", "developer", "user"):
            return content.split_message(message, content.ROLES[role])
        return [(content.unknown_item(message), message)]

    def join(self, first: Json, second: Json) -> Json | None:
        if first.get("role") != second.get("role") or first.get("role") == "tool":
            return None
        joined = first | {name: value for name, value in second.items() if name not in first}
        one, other = first.get("content"), second.get("content")
        if isinstance(one, str) and isinstance(other, str):
            joined["content"] = "\n\n".join(filter(None, (one, other)))
        else:
            joined["content"] = content.parts_of(one) + content.parts_of(other) if one and other else one or other
        if calls := [*(first.get("tool_calls") or ()), *(second.get("tool_calls") or ())]:
            joined["tool_calls"] = calls
        return joined

    def with_text(self, piece: Piece, text: str, keep_media: bool) -> Json:
        item, message = piece
        if item.kind is not Kind.CALL:
            return message | {"content": content.with_text(message.get("content"), text, keep_media)}
        (call,) = message["tool_calls"]
        holder, name = ("custom", "input") if call.get("custom") else ("function", "arguments")
        return message | {"tool_calls": [call | {holder: (call.get(holder) or {}) | {name: text}}]}

    def with_mark(self, message: Json, lifetime: str | None) -> Json:
        return message | {"content": content.with_mark(message["content"], {self.mark_field: {"mode": "explicit"}})}

    def contents(self, message: Json) -> list[Any]:
        return content.parts_of(message.get("content"))

    def message_for(self, addition: Addition, media: list[Json]) -> Json:
        if addition.kind is Kind.RESULT:
            return {"role": "tool", "tool_call_id": addition.call_id, "content": addition.text}
        parts = [*content.parts_of(addition.text), *media]
        return {"role": addition.kind.value, "content": parts if media else addition.text}

    def with_recall(self, tools: list[Any]) -> list[Any]:
        function = {"name": RECALL_TOOL, "description": DESCRIPTION, "parameters": PARAMETERS}
        return [*tools, {"type": "function", "function": function}]

    def reply(self, field: Field, watch: Watch | None) -> Reply:
        return ChatReply(watch, shows_usage=not self.usage_fields(field))

    def usage_fields(self, field: Field) -> Json:
        options = field("stream_options")
        options = options if isinstance(options, dict) else {}
        missing = field("stream") is True and not options.get("include_usage")
        return {"stream_options": options | {"include_usage": True}} if missing else {}


def _split_reply(message: Json) -> list[Piece]:
    """Every piece carries the fields that are not understood, so they stay as long as any piece does."""
    signed = {name: message[name] for name in _THINKING_FIELDS if _is_signed(message.get(name))}
    bare = {name: value for name, value in message.items() if name != "tool_calls" and name not in signed}
    calls = message.get("tool_calls") or []
    pieces: list[Piece] = []
    if signed:
        thinking = Item(Kind.REASONING, opaque=content.opaque(signed), signed=True)
        pieces.append((thinking, bare | signed | {"content": None}))
    if message.get("content") or not calls:
        pieces.append((content.content_item(Kind.ASSISTANT, message.get("content")), bare))
    for call in calls:
        name, arguments = call_parts(call)
        item = Item(Kind.CALL, arguments, str(call.get("id") or ""), name)
        pieces.append(
            (item, bare | {"content": None if message.get("content") else bare.get("content"), "tool_calls": [call]})
        )
    reasoning = message.get("reasoning_content") or message.get("reasoning")
    pieces[0][0].tokens = estimate_tokens(reasoning) if isinstance(reasoning, str) else 0
    return pieces


def _is_signed(blocks: Any) -> bool:
    return isinstance(blocks, list) and any(isinstance(block, dict) and block.get("signature") for block in blocks)
