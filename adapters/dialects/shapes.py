"""The parts of each format that the gateway relies on. What does not fit them is passed on without being read."""

from typing import Any, Required, TypedDict

import msgspec

Object = dict[str, Any]


def fits(value: Any, shape: Any) -> bool:
    try:
        msgspec.convert(value, shape)
    except (msgspec.ValidationError, UnicodeError):
        return False
    return True


class ChatFunction(TypedDict, total=False):
    name: str | None


class ChatCall(TypedDict, total=False):
    id: str | None
    index: int | None
    function: ChatFunction | None
    custom: ChatFunction | None


class ChatMessage(TypedDict, total=False):
    role: str | None
    tool_calls: list[ChatCall] | None


class ChatChoice(TypedDict, total=False):
    delta: ChatMessage | None
    message: ChatMessage | None


class ChatBody(TypedDict, total=False):
    choices: list[ChatChoice] | None


class ResponsesItem(TypedDict, total=False):
    type: str | None
    role: str | None
    id: str | None
    call_id: str | None


class ResponsesBody(TypedDict, total=False):
    output: list[ResponsesItem] | None
    tools: list[Object] | None


class ResponsesEvent(TypedDict, total=False):
    type: Required[str]
    sequence_number: int | None
    output_index: int
    item_id: str | None
    item: ResponsesItem | None
    response: ResponsesBody


class MessagesBlock(TypedDict, total=False):
    type: Required[str]
    text: str
    name: str


class MessagesBody(TypedDict, total=False):
    content: list[MessagesBlock]


class MessagesDelta(TypedDict, total=False):
    text: str
    partial_json: str


class MessagesEvent(TypedDict, total=False):
    type: Required[str]
    index: int
    message: Object
    content_block: MessagesBlock
    delta: MessagesDelta


class MessagesTurn(TypedDict):
    role: str
    content: str | list[Any]
