"""Messages requests."""

import json
from typing import Any, ClassVar

from trimtab.adapters.dialects import content, jsontext
from trimtab.adapters.dialects.base import Dialect, Field, Piece, Traits
from trimtab.adapters.dialects.jsontext import Json
from trimtab.adapters.dialects.messages.reply import MessagesReply
from trimtab.adapters.dialects.reply import Reply, Watch
from trimtab.adapters.dialects.shapes import MessagesTurn
from trimtab.policies.conversation import Item, Kind
from trimtab.policies.decision import Addition
from trimtab.policies.markers import RECALL_TOOL
from trimtab.policies.recall.tool import DESCRIPTION, PARAMETERS
from trimtab.policies.tokens import estimate_tokens

_ERROR_TYPES = {400: "invalid_request_error", 401: "authentication_error", 413: "request_too_large"}


class Messages(Dialect):
    name = "messages"
    path = "/v1/messages"
    history_field = "messages"
    message_shape = MessagesTurn
    system_field = "system"
    mark_field = "cache_control"
    no_tools: ClassVar[Any] = {"type": "none"}

    def traits(self, field: Field) -> Traits:
        return {
            "forces_tool": _type_of(field("tool_choice")) in ("tool", "none"),
            "thinks": _type_of(field("thinking")) not in (None, "disabled"),
            "marks_last": field("cache_control") is not None,
        }

    def split(self, message: Json) -> list[Piece]:
        if message.get("role") not in tuple(content.ROLES):
            return [(content.unknown_item(message), message)]
        pieces = content.split_message(message, content.ROLES[message["role"]])
        return [(_block_item(single["content"]) or item, single) for item, single in pieces]

    def join(self, first: Json, second: Json) -> Json | None:
        if first.get("role") != second.get("role"):
            return None
        blocks = [*content.parts_of(first["content"]), *content.parts_of(second["content"])]
        # Results have to open their message.
        return first | {"content": sorted(blocks, key=lambda block: _type_of(block) != "tool_result")}

    def with_text(self, piece: Piece, text: str, keep_media: bool) -> Json:
        item, message = piece
        if not item.call_id:
            return message | {"content": content.with_text(message["content"], text, keep_media)}
        (block,) = message["content"]
        if item.kind is Kind.CALL:
            return message | {"content": [block | {"input": json.loads(text)}]}
        return message | {"content": [block | {"content": content.with_text(block.get("content"), text, keep_media)}]}

    def with_mark(self, message: Json, lifetime: str | None) -> Json:
        mark = {"type": "ephemeral"} | ({"ttl": lifetime} if lifetime else {})
        return message | {"content": content.with_mark(message["content"], {self.mark_field: mark})}

    def contents(self, message: Json) -> list[Any]:
        blocks = content.parts_of(message.get("content"))
        results = (block for block in blocks if _type_of(block) == "tool_result")
        return [*blocks, *(part for block in results for part in content.parts_of(block.get("content")))]

    def message_for(self, addition: Addition, media: list[Json]) -> Json:
        if addition.kind is Kind.RESULT:
            result = {"type": "tool_result", "tool_use_id": addition.call_id, "content": addition.text}
            return {"role": "user", "content": [result]}
        return {"role": addition.kind.value, "content": [*content.parts_of(addition.text), *media]}

    def with_recall(self, tools: list[Any]) -> list[Any]:
        return [*tools, {"name": RECALL_TOOL, "description": DESCRIPTION, "input_schema": PARAMETERS}]

    def reply(self, field: Field, watch: Watch | None) -> Reply:
        return MessagesReply(watch)

    def error(self, status: int, message: str) -> Json:
        return {"type": "error", "error": {"type": _ERROR_TYPES.get(status, "api_error"), "message": message}}


def _type_of(block: Any) -> Any:
    return block.get("type") if isinstance(block, dict) else None


def _block_item(single: Any) -> Item | None:
    """The item for a block that is neither text nor media."""
    block = single[0] if isinstance(single, list) and single else None
    kind = _type_of(block)
    if block is None or kind not in ("tool_use", "tool_result", "thinking", "redacted_thinking"):
        return None
    if kind == "tool_use":
        return Item(Kind.CALL, jsontext.text(block.get("input")), str(block.get("id") or "?"), str(block.get("name")))
    if kind == "tool_result":
        return content.content_item(Kind.RESULT, block.get("content"), block.get("tool_use_id") or "?")
    signature, thought = block.get("signature") or block.get("data"), str(block.get("thinking") or "")
    return Item(
        Kind.REASONING,
        opaque=content.opaque(signature or thought),
        tokens=estimate_tokens(thought),
        signed=bool(signature),
    )
