"""The three formats as a provider sees them, written apart from the gateway's own dialects."""

import json
from dataclasses import dataclass, field
from hashlib import sha256
from itertools import count, pairwise

PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "messages": "/v1/messages"}
DIALECTS = list(PATHS)
_serial = count(1)


@dataclass
class Say:
    """A reply of the model. Each call is a name and its arguments."""

    text: str = ""
    calls: list = field(default_factory=list)
    thinking: str = ""


def text_of(content):
    return (
        content or "" if not isinstance(content, list) else "\n".join(part.get("text", "<media>") for part in content)
    )


def tools_of(body):
    first = body["input"][0] if isinstance(body.get("input"), list) and body["input"] else {}
    return body.get("tools") or first.get("tools") or []


def blocks(dialect, body):
    """The prompt as (kind, text, call id), in the order in which it is cached."""
    found = [
        ("tool", json.dumps({k: v for k, v in tool.items() if k != "cache_control"}), "") for tool in tools_of(body)
    ]
    if system := body.get("instructions") or body.get("system"):
        found.append(("system", text_of(system), ""))
    history = body["input" if dialect == "responses" else "messages"]
    for message in [{"role": "user", "content": history}] if isinstance(history, str) else history:
        found += _BLOCKS[dialect](message)
    return found


def _chat_blocks(message):
    if message["role"] == "tool":
        return [("result", text_of(message["content"]), message["tool_call_id"])]
    said = [(message["role"].replace("developer", "system"), text_of(message["content"]), "")] * bool(
        message.get("content")
    )
    calls = message.get("tool_calls") or []
    return said + [
        ("call", f"{call['function']['name']} {call['function']['arguments']}", call["id"]) for call in calls
    ]


def _responses_blocks(item):
    kind = item.get("type", "message")
    if kind == "message":
        return [(item["role"].replace("developer", "system"), text_of(item["content"]), "")]
    if kind in ("function_call", "custom_tool_call"):
        return [("call", f"{item['name']} {item.get('arguments', item.get('input'))}", item["call_id"])]
    if kind in ("function_call_output", "custom_tool_call_output"):
        return [("result", text_of(item["output"]), item["call_id"])]
    return [] if kind == "additional_tools" else [(kind, item.get("encrypted_content", ""), "")]


def _messages_blocks(message):
    content = message["content"]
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


_BLOCKS = {"chat": _chat_blocks, "responses": _responses_blocks, "messages": _messages_blocks}


def signature(prefix):
    return "sig-" + sha256(json.dumps([block for block in prefix if block[0] != "thinking"]).encode()).hexdigest()[:16]


def fault(dialect, body):
    """Why a provider would answer 400, if it would."""
    prompt = blocks(dialect, body)
    waiting = set()
    for at, (kind, text, call_id) in enumerate(prompt):
        if kind == "call":
            waiting.add(call_id)
        elif kind == "result":
            if call_id not in waiting:
                return f"a result without its call: {call_id}"
            waiting.remove(call_id)
        elif waiting and kind in ("user", "system"):
            break
        if kind == "thinking" and text.startswith("sig-") and text != signature(prompt[:at]):
            return "thinking behind a changed prefix"
        if kind == "reasoning" and [block[0] for block in prompt[at + 1 : at + 2]] in ([], ["user"], ["result"]):
            return "a reasoning item without the item that followed it"
    if waiting:
        return f"a call without its result: {min(waiting)}"
    secrets = [text for kind, text, _ in prompt if kind == "reasoning" and text]
    if len(secrets) != len(set(secrets)):
        return "a duplicate item"
    return {"messages": _messages_fault, "responses": _responses_fault}.get(dialect, lambda body: None)(body)


def _responses_fault(body):
    items = body["input"] if isinstance(body["input"], list) else []
    if any(one.get("id") and one.get("type") == other.get("type") == "reasoning" for one, other in pairwise(items)):
        return "a reasoning item with an id, without the item that followed it"
    ids = {item.get("id") for item in items}
    orphans = [
        name for name in ids if str(name).startswith("msg_after_") and name.removeprefix("msg_after_") not in ids
    ]
    return f"a message without its reasoning item: {orphans[0]}" if orphans else None


def _messages_fault(body):
    turns = body["messages"]
    for before, turn, after in zip([{}, *turns], turns, [*turns[1:], {"role": "assistant"}], strict=False):
        parts = [{"type": "text", "text": turn["content"]}] if isinstance(turn["content"], str) else turn["content"]
        results = [part["type"] == "tool_result" for part in parts]
        if not parts or any(part.get("text") == "" for part in parts):
            return "empty content"
        if any(results) and (before.get("role") != "assistant" or results != sorted(results, reverse=True)):
            return "results must open the message after their calls"
        if turn["role"] == "system" and (before.get("role"), after["role"]) != ("user", "assistant"):
            return "a misplaced system message"
    return "too many breakpoints" if json.dumps(body).count('"cache_control"') > 4 else None


def reply(dialect, say, prompt, tokens, cached):
    serial = next(_serial)
    calls = [(f"call_{serial}_{at}", name, arguments) for at, (name, arguments) in enumerate(say.calls)]
    return _REPLIES[dialect](serial, say, calls, prompt, tokens, cached)


def _chat_reply(serial, say, calls, prompt, tokens, cached):
    message = {"role": "assistant", "content": say.text or None}
    if say.thinking:
        message["reasoning_content"] = say.thinking
    if calls:
        message["tool_calls"] = [
            {"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
            for call_id, name, arguments in calls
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


def _responses_reply(serial, say, calls, prompt, tokens, cached):
    output = []
    if say.thinking:
        output.append(
            {"type": "reasoning", "id": f"rs_{serial}", "summary": [], "encrypted_content": f"secret{serial}"}
        )
    if say.text:
        part = {"type": "output_text", "text": say.text, "annotations": []}
        name = f"msg_after_rs_{serial}" if say.thinking else f"msg_{serial}"
        output.append({"type": "message", "id": name, "role": "assistant", "content": [part]})
    for call_id, name, arguments in calls:
        call = {"call_id": call_id, "name": name, "arguments": json.dumps(arguments)}
        output.append({"type": "function_call", "id": f"fc_{call_id}", **call})
    usage = {"input_tokens": tokens, "output_tokens": 7, "total_tokens": tokens + 7}
    details = {"input_tokens_details": {"cached_tokens": cached}, "output_tokens_details": {"reasoning_tokens": 0}}
    head = {"id": f"resp_{serial}", "object": "response", "status": "completed", "model": "scripted"}
    return head | {"output": output, "usage": usage | details}


def _messages_reply(serial, say, calls, prompt, tokens, cached):
    content = [{"type": "thinking", "thinking": say.thinking, "signature": signature(prompt)}] * bool(say.thinking)
    content += [{"type": "text", "text": say.text}] * bool(say.text)
    content += [{"type": "tool_use", "id": call_id, "name": name, "input": values} for call_id, name, values in calls]
    usage = {"input_tokens": 0, "cache_creation_input_tokens": tokens - cached, "cache_read_input_tokens": cached}
    head = {"id": f"msg_{serial}", "type": "message", "role": "assistant", "model": "scripted", "content": content}
    return head | {"stop_reason": "tool_use" if calls else "end_turn", "usage": usage | {"output_tokens": 7}}


_REPLIES = {"chat": _chat_reply, "responses": _responses_reply, "messages": _messages_reply}


def fragments(text):
    return [text[at : at + 9] for at in range(0, len(text), 9)]


def events(dialect, body, usage=True):
    """A reply as a stream, with text and arguments in small fragments."""
    if dialect == "chat":
        chunks = (f"data: {json.dumps(chunk, ensure_ascii=False)}\n\n" for chunk in _chat_chunks(body, usage))
        return [*(chunk.encode() for chunk in chunks), b"data: [DONE]\n\n"]
    values = list(_messages_events(body)) if dialect == "messages" else _numbered(_responses_events(body))
    return [f"event: {value['type']}\ndata: {json.dumps(value, ensure_ascii=False)}\n\n".encode() for value in values]


def _numbered(values):
    return [value | {"sequence_number": number} for number, value in enumerate(values)]


def _chat_chunks(body, usage):
    choice = body["choices"][0]
    message = choice["message"]
    deltas = [{"role": "assistant"}]
    for name in ("reasoning_content", "content"):
        deltas += [{name: part} for part in fragments(message.get(name) or "")]
    for index, call in enumerate(message.get("tool_calls", [])):
        deltas.append({"tool_calls": [call | {"index": index, "function": call["function"] | {"arguments": ""}}]})
        parts = fragments(call["function"]["arguments"])
        deltas += [{"tool_calls": [{"index": index, "function": {"arguments": part}}]} for part in parts]
    head = {"id": body["id"], "object": "chat.completion.chunk", "created": 1, "model": "scripted"}
    for delta in deltas:
        yield head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield head | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
    if usage:
        yield head | {"choices": [], "usage": body["usage"]}


def _responses_events(body):
    yield {"type": "response.created", "response": body | {"status": "in_progress", "output": [], "usage": None}}
    for index, item in enumerate(body["output"]):
        place = {"output_index": index, "item_id": item["id"]}
        empty = {name: type(item[name])() for name in ("content", "arguments") if name in item}
        yield {"type": "response.output_item.added", "output_index": index, "item": item | empty}
        for part in item.get("content", []):
            yield {"type": "response.content_part.added", **place, "content_index": 0, "part": part | {"text": ""}}
            for delta in fragments(part["text"]):
                yield {
                    "type": "response.output_text.delta",
                    **place,
                    "content_index": 0,
                    "delta": delta,
                    "logprobs": [],
                }
        for delta in fragments(item.get("arguments", "")):
            yield {"type": "response.function_call_arguments.delta", **place, "delta": delta}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": "response.completed", "response": body}


def _messages_events(body):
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
            deltas = [{"type": f"{name}_delta", name: part} for part in fragments(block[name])]
            deltas += [{"type": "signature_delta", "signature": block.get("signature")}] * ("signature" in block)
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": {"stop_reason": body["stop_reason"]}, "usage": {"output_tokens": 7}}
    yield {"type": "message_stop"}
