"""The provider's side of the three wire formats: what it checks in a request, and how it streams a reply."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]


@dataclass(frozen=True)
class Reply:
    """Text, or a call of `tool`. A custom tool's arguments are a string."""

    text: str = ""
    tool: str = ""
    arguments: Json | str = ""
    namespace: str | None = None


@dataclass(frozen=True)
class Usage:
    prompt: int
    cached: int


def prompt_parts(body: Json) -> list[str]:
    """The prompt in the order in which a cache reads it, without what a cache ignores."""
    system = [block for block in _blocks(body.get("system") or []) if "billing-header" not in block["text"]]
    parts = [body.get("tools"), system, body.get("instructions"), *(body.get("input") or body["messages"])]
    return [json.dumps(_canonical(part), sort_keys=True) for part in parts]


def declared_tools(body: Json) -> dict[str, str | None]:
    """Each tool's name, with its namespace."""
    listed = [*(body.get("tools") or []), *(tool for item in body.get("input", []) for tool in item.get("tools", []))]
    found: dict[str, str | None] = {}
    for tool in listed:
        found |= {inner["name"]: tool["name"] for inner in tool.get("tools", [])}
        found[tool.get("function", tool).get("name", "")] = None
    return found


def unpaired_calls(body: Json) -> set[str]:
    calls, results = set(), set()
    for item in body.get("input") or body["messages"]:
        calls |= {call["id"] for call in item.get("tool_calls") or []}
        for part in (item, *_blocks(item.get("content") or [])):
            kind = part.get("type", "")
            if kind in ("tool_use", "function_call", "custom_tool_call"):
                calls.add(part.get("call_id") or part["id"])
            results.add(
                part["call_id"] if kind.endswith("_output") else part.get("tool_use_id", part.get("tool_call_id"))
            )
    return calls ^ (results - {None})


def signature(parts: list[str]) -> str:
    return hashlib.sha256("".join(parts).encode()).hexdigest()


def has_loose_thinking(body: Json) -> bool:
    """Newer Claude models refuse a thinking block unless all that precedes it is as it was."""
    parts = prompt_parts(body)
    first = len(parts) - len(body["messages"])
    return any(
        block.get("type") == "thinking" and block["signature"] != signature(parts[:index])
        for index, message in enumerate(body["messages"], first)
        for block in _blocks(message["content"])
    )


def chat_events(body: Json, reply: Reply, number: int, usage: Usage) -> Iterator[str]:
    delta: Json = {"role": "assistant", "content": reply.text or None}
    if reply.tool:
        function = {"name": reply.tool, "arguments": json.dumps(reply.arguments)}
        delta["tool_calls"] = [{"index": 0, "id": f"call_{number}", "type": "function", "function": function}]
    counts = {"prompt_tokens": usage.prompt, "completion_tokens": 20, "total_tokens": usage.prompt + 20}
    chunks: list[Json] = [
        {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]},
        {"choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls" if reply.tool else "stop"}]},
        {"choices": [], "usage": {**counts, "prompt_tokens_details": {"cached_tokens": usage.cached}}},
    ]
    head = {"id": f"chatcmpl-{number}", "object": "chat.completion.chunk", "created": 1, "model": body["model"]}
    yield from (f"data: {json.dumps(head | chunk)}\n\n" for chunk in chunks)
    yield "data: [DONE]\n\n"


def responses_events(body: Json, reply: Reply, number: int, usage: Usage) -> Iterator[str]:
    reasoning = {"type": "reasoning", "id": f"rs_{number}", "summary": [], "encrypted_content": f"sealed{number}"}
    items = [reasoning, _response_item(reply, number)]
    response = {"id": f"resp_{number}", "object": "response", "model": body["model"]}
    yield _event("response.created", response={**response, "status": "in_progress", "output": []})
    for index, item in enumerate(items):
        opening = {
            key: type(value)() if key in ("content", "arguments", "input") else value for key, value in item.items()
        }
        yield _event("response.output_item.added", output_index=index, item=opening)
        yield _event("response.output_item.done", output_index=index, item=item)
    counts = {
        "input_tokens": usage.prompt,
        "input_tokens_details": {"cached_tokens": usage.cached},
        "output_tokens": 20,
        "output_tokens_details": {"reasoning_tokens": 5},
        "total_tokens": usage.prompt + 20,
    }
    yield _event("response.completed", response={**response, "status": "completed", "output": items, "usage": counts})


def messages_events(body: Json, reply: Reply, number: int, usage: Usage) -> Iterator[str]:
    counts = {
        "input_tokens": 0,
        "cache_read_input_tokens": usage.cached,
        "cache_creation_input_tokens": usage.prompt - usage.cached,
        "output_tokens": 1,
    }
    message = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": body["model"], "content": []}
    yield _event("message_start", message={**message, "stop_reason": None, "usage": counts})
    for index, (block, deltas) in enumerate(_message_blocks(body, reply, number)):
        yield _event("content_block_start", index=index, content_block=block)
        yield from (_event("content_block_delta", index=index, delta=delta) for delta in deltas)
        yield _event("content_block_stop", index=index)
    stop = {"stop_reason": "tool_use" if reply.tool else "end_turn", "stop_sequence": None}
    yield _event("message_delta", delta=stop, usage={"output_tokens": 20})
    yield _event("message_stop")


def _response_item(reply: Reply, number: int) -> Json:
    if not reply.tool:
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        return {
            "type": "message",
            "id": f"msg_{number}",
            "role": "assistant",
            "status": "completed",
            "content": content,
        }
    call: Json = {"call_id": f"call_{number}", "name": reply.tool, "status": "completed"}
    call |= {"namespace": reply.namespace} if reply.namespace else {}
    if isinstance(reply.arguments, str):
        return {"type": "custom_tool_call", "id": f"ctc_{number}", **call, "input": reply.arguments}
    return {"type": "function_call", "id": f"fc_{number}", **call, "arguments": json.dumps(reply.arguments)}


def _message_blocks(body: Json, reply: Reply, number: int) -> Iterator[tuple[Json, list[Json]]]:
    if body.get("thinking", {}).get("type") in ("adaptive", "enabled"):
        thought = {"type": "thinking_delta", "thinking": f"Step {number}."}
        seal = {"type": "signature_delta", "signature": signature(prompt_parts(body))}
        yield {"type": "thinking", "thinking": "", "signature": ""}, [thought, seal]
    if reply.tool:
        call = {"type": "tool_use", "id": f"toolu_{number}", "name": reply.tool, "input": {}}
        yield call, [{"type": "input_json_delta", "partial_json": json.dumps(reply.arguments)}]
    else:
        yield {"type": "text", "text": ""}, [{"type": "text_delta", "text": reply.text}]


def _event(kind: str, **fields: Any) -> str:
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"


def _blocks(content: Any) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content)


def _canonical(value: Any) -> Any:
    if isinstance(value, list):
        return [_canonical(inner) for inner in value]
    if not isinstance(value, dict):
        return value
    kept = {key: inner for key, inner in value.items() if key not in ("cache_control", "prompt_cache_breakpoint")}
    if isinstance(kept.get("content"), str):
        kept["content"] = _blocks(kept["content"])
    return {key: _canonical(inner) for key, inner in kept.items()}
