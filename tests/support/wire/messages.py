"""Anthropic's Messages."""

import json

from tests.support.binding import seal
from tests.support.wire.parts import fragments, named_event, text_of

PATH, HISTORY = "/v1/messages", "messages"


def blocks(message):
    content = message.get("content", [])
    found = []
    for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
        if block["type"] == "tool_use":
            found.append(("call", f"{block['name']} {json.dumps(block['input'])}", block["id"]))
        elif block["type"] == "tool_result":
            found.append(("result", text_of(block.get("content")), block["tool_use_id"]))
        elif block["type"] == "thinking":
            found.append(("thinking", block["signature"], ""))
        else:
            found.append((message["role"], block.get("text", "<media>"), ""))
    return found


def reply(serial, say, calls, prompt, tokens, cached):
    content = []

    def think(text):
        if text:
            prefix = [*prompt, *blocks({"role": "assistant", "content": content})]
            content.append(
                {"type": "thinking", "thinking": text, "signature": seal(prefix, serial * 100 + len(content))}
            )

    think(say.thinking)
    content += [{"type": "text", "text": say.text}] * bool(say.text)
    for call_id, call in calls.items():
        think(call.thinking)
        content.append({"type": "tool_use", "id": call_id, "name": call.name, "input": call.arguments})
    usage = {"input_tokens": 0, "cache_creation_input_tokens": tokens - cached, "cache_read_input_tokens": cached}
    head = {"id": f"msg_{serial}", "type": "message", "role": "assistant", "model": "scripted", "content": content}
    return head | {"stop_reason": "tool_use" if calls else "end_turn", "usage": usage | {"output_tokens": 7}}


def events(body, usage):
    return [named_event(value) for value in _events(body)]


def _events(body):
    yield {"type": "message_start", "message": body | {"content": [], "stop_reason": None}}
    for index, block in enumerate(body["content"]):
        if block["type"] == "tool_use":
            empty = {"input": {}}
            deltas = [
                {"type": "input_json_delta", "partial_json": part} for part in fragments(json.dumps(block["input"]))
            ]
        else:
            name = block["type"]
            empty = {key: "" for key in (name, "signature") if key in block}
            estimate = {"estimated_tokens": 3} if name == "thinking" else {}
            deltas = [{"type": f"{name}_delta", name: part} | estimate for part in fragments(block[name])]
            deltas += [{"type": "signature_delta", "signature": block.get("signature")}] * 2 * ("signature" in block)
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": {"stop_reason": body["stop_reason"]}, "usage": {"output_tokens": 7}}
    yield {"type": "message_stop"}
