"""OpenAI's Chat Completions."""

import json

from tests.support.wire.parts import fragments, text_of

PATH, HISTORY = "/v1/chat/completions", "messages"


def blocks(message):
    if message["role"] == "tool":
        return [("result", text_of(message["content"]), message["tool_call_id"])]
    said = [(message["role"].replace("developer", "system"), text_of(message.get("content")), "")] * bool(
        message.get("content")
    )
    calls = message.get("tool_calls") or []
    return said + [
        ("call", f"{call['function']['name']} {call['function']['arguments']}", call["id"]) for call in calls
    ]


def reply(serial, say, calls, prompt, tokens, cached):
    message = {"role": "assistant", "content": say.text or None}
    if say.thinking:
        message["reasoning_content"] = say.thinking
    if calls:
        message["tool_calls"] = [
            {
                "id": call_id,
                "type": "function",
                "function": {"name": call.name, "arguments": json.dumps(call.arguments)},
            }
            for call_id, call in calls.items()
        ]
    usage = {"prompt_tokens": tokens, "completion_tokens": 7, "total_tokens": tokens + 7}
    return {
        "id": f"chatcmpl-{serial}",
        "object": "chat.completion",
        "created": 1,
        "model": "scripted",
        "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls" if calls else "stop"}],
        "usage": usage | {"prompt_tokens_details": {"cached_tokens": cached}},
    }


def events(body, usage):
    chunks = [*(json.dumps(chunk, ensure_ascii=False) for chunk in _chunks(body, usage)), "[DONE]"]
    return [f"data: {chunk}\n\n".encode() for chunk in chunks]


def _chunks(body, usage):
    choice = body["choices"][0]
    message = choice["message"]
    deltas = [{"role": "assistant"}]
    for name in ("reasoning_content", "content"):
        deltas += [{name: part} for part in fragments(message.get(name) or "")]
    for index, call in enumerate(message.get("tool_calls", [])):
        deltas.append({"tool_calls": [call | {"index": index, "function": call["function"] | {"arguments": ""}}]})
        parts = fragments(call["function"]["arguments"])
        deltas += [{"tool_calls": [{"index": index, "function": {"arguments": part}}]} for part in parts]
    head = {"id": body["id"], "object": "chat.completion.chunk", "created": 1, "model": body["model"]}
    for delta in deltas:
        yield head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield head | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    if usage:
        yield head | {"choices": [], "usage": body["usage"]}
