"""What the three formats share."""

import json
from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass
class Say:
    """A reply of the model. Each call is a ToolCall, or just a name and its arguments."""

    text: str = ""
    calls: list = field(default_factory=list)
    thinking: str = ""
    compaction: str = ""  # only in Responses: the provider's own summary, in answer to a `compaction_trigger`


class ToolCall(NamedTuple):
    """Only Responses has namespaces, and custom tools, whose arguments are plain text. Chat has no `thinking` here."""

    name: str
    arguments: object
    namespace: str | None = None
    custom: bool = False
    thinking: str = ""  # just before this call


def text_of(content):
    return (
        content or "" if not isinstance(content, list) else "\n".join(part.get("text", "<media>") for part in content)
    )


def fragments(text):
    return [text[at : at + 9] for at in range(0, len(text), 9)]


def named_event(value):
    return f"event: {value['type']}\ndata: {json.dumps(value, ensure_ascii=False)}\n\n".encode()
