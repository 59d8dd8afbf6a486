"""Message content, which every format gives either as a string or as a list of parts."""

from collections.abc import Callable, Collection
from itertools import groupby
from typing import Any

from trimtab.adapters.dialects import jsontext
from trimtab.adapters.dialects.jsontext import Json
from trimtab.adapters.dialects.media import media_tokens
from trimtab.policies.authors import is_tool_output
from trimtab.policies.conversation import Item, Kind, digest

BREAKPOINT_FIELDS = ("cache_control", "prompt_cache_breakpoint")
ROLES = {"system": Kind.SYSTEM, "developer": Kind.SYSTEM, "user": Kind.USER, "assistant": Kind.ASSISTANT}

_TEXT_TYPES = ("text", "input_text", "output_text")
_MEDIA_TYPES = ("image", "image_url", "input_image", "document", "file", "input_file", "input_audio")


def parts_of(content: Any, text_type: str = "text") -> list[Any]:
    if isinstance(content, list):
        return content
    return [{"type": text_type, "text": content}] if isinstance(content, str) and content else []


def is_text(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") in _TEXT_TYPES and isinstance(part.get("text"), str)


def is_media(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") in _MEDIA_TYPES


def breakpoint_of(*holders: Any) -> Json | None:
    points = (holder.get(name) for holder in holders if isinstance(holder, dict) for name in BREAKPOINT_FIELDS)
    return next((point for point in points if isinstance(point, dict)), None)


def opaque(value: Any) -> str:
    """A digest that ignores what clients change between requests."""
    if isinstance(value, dict):
        value = {name: inner for name, inner in value.items() if name not in (*BREAKPOINT_FIELDS, "id")}
    return digest(jsontext.text(value, sort_keys=True)).hex()


def unknown_item(value: Any) -> Item:
    return Item(Kind.OTHER, opaque=opaque(value), tokens=min(len(jsontext.text(value)) // 4, 20_000))


def content_item(kind: Kind, content: Any, call_id: Any = "") -> Item:
    """One item for the whole content."""
    parts = parts_of(content)
    others = [part for part in parts if not is_text(part)]
    images = sum(map(is_media, others))
    return Item(
        kind,
        "\n".join(part["text"] for part in parts if is_text(part)),
        str(call_id or ""),
        opaque="".join(map(opaque, others)),
        images=images,
        image_tokens=sum(map(media_tokens, filter(is_media, others))),
        interleaved=images > 0 and len(list(groupby(map(is_text, parts)))) > 2,
        pinned=images < len(others) or not isinstance(content, str | list | None),
    )


def split_message(
    message: Json, kind: Kind, own_item: Callable[[Any], Item | None] | None = None
) -> list[tuple[Item, Json]]:
    """An item for each part of a message, with a message that holds that part alone.

    `own_item` reads the parts that only one dialect has.
    """
    content = message.get("content")
    pieces = []
    for single in ([part] for part in content) if isinstance(content, list) and content else [content]:
        if own_item and (own := own_item(single)):
            item = own
        elif (item := content_item(kind, single)).pinned:
            item = unknown_item(single[0] if isinstance(single, list) else single)
        elif kind is Kind.USER and is_tool_output(item.text):
            item.kind = Kind.RESULT
        pieces.append((item, message | {"content": single}))
    return pieces


def with_text(content: Any, text: str, keep_media: bool, text_type: str = "text") -> Any:
    """The same form of content, with its text parts replaced by one that keeps their breakpoint."""
    if not isinstance(content, list):
        return text
    first = next((part for part in content if is_text(part)), {"type": text_type})
    points = {
        name: part[name] for part in content if isinstance(part, dict) for name in BREAKPOINT_FIELDS if name in part
    }
    others = [part for part in content if not is_text(part)] if keep_media else []
    plain = [{name: value for name, value in part.items() if name not in BREAKPOINT_FIELDS} for part in others]
    *leading, last = [first | {"text": text}, *plain]
    return [*leading, last | points]


def breakpoint_for(field: str, lifetime: str) -> Json:
    if field == "cache_control":
        return {field: {"type": "ephemeral"} | ({"ttl": lifetime} if lifetime else {})}
    return {field: {"mode": "explicit"}}


def has_unknown_fields(block: Json, known: Collection[str]) -> bool:
    """Such a field may tie a call or result to something else, as one that says that it is still running does."""
    return any(value for name, value in block.items() if name not in known and name not in BREAKPOINT_FIELDS)


def with_breakpoint(content: Any, point: Json, text_type: str = "text") -> list[Any]:
    *leading, last = parts_of(content, text_type)
    return [*leading, last | point]


def media_of(content: Any) -> list[Json]:
    media = filter(is_media, parts_of(content))
    return [{name: value for name, value in part.items() if name not in BREAKPOINT_FIELDS} for part in media]


def sealed_tokens(sealed: str) -> int:
    """Thinking whose text is hidden, from the length of its signature or ciphertext: base64 of text in an envelope."""
    return max(len(sealed) - 300, 0) // 5
