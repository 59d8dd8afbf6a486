"""OpenAI's Responses."""

import json

from tests.support.binding import seal
from tests.support.wire.parts import fragments, named_event, text_of

PATH, HISTORY = "/v1/responses", "input"


def blocks(item):
    kind = item.get("type", "message")
    if kind == "message":
        return [(item["role"].replace("developer", "system"), text_of(item["content"]), "")]
    if kind in ("function_call", "custom_tool_call"):
        return [("call", f"{item['name']} {item.get('arguments', item.get('input'))}", item["call_id"])]
    if kind in ("function_call_output", "custom_tool_call_output"):
        return [("result", text_of(item["output"]), item["call_id"])]
    return [] if kind == "additional_tools" else [(kind, item.get("encrypted_content", ""), "")]


def reply(serial, say, calls, prompt, tokens, cached):
    output = []

    def think(text, name):
        if text:
            secret = seal([*prompt, *(block for item in output for block in blocks(item))], serial * 100 + len(output))
            output.append({"type": "reasoning", "id": name, "summary": [], "encrypted_content": secret})

    think(say.thinking, f"rs_{serial}")
    if say.text:
        part = {"type": "output_text", "text": say.text, "annotations": []}
        name = f"msg_after_rs_{serial}" if say.thinking else f"msg_{serial}"
        output.append({"type": "message", "id": name, "role": "assistant", "content": [part]})
    for call_id, call in calls.items():
        think(call.thinking, f"rs_{call_id}")
        output.append(_call_item(call_id, call))
    if say.compaction:
        output = [{"type": "compaction", "id": f"cmp_{serial}", "encrypted_content": say.compaction}]
    usage = {"input_tokens": tokens, "output_tokens": 7, "total_tokens": tokens + 7}
    details = {"input_tokens_details": {"cached_tokens": cached}, "output_tokens_details": {"reasoning_tokens": 0}}
    head = {"id": f"resp_{serial}", "object": "response", "status": "completed", "model": "scripted"}
    return head | {"output": output, "usage": usage | details}


def events(body, usage):
    return [named_event(value | {"sequence_number": number}) for number, value in enumerate(_events(body))]


def _call_item(call_id, call):
    named = {"call_id": call_id, "name": call.name} | ({"namespace": call.namespace} if call.namespace else {})
    if call.custom:
        return {"type": "custom_tool_call", "id": f"ctc_{call_id}", **named, "input": call.arguments}
    return {"type": "function_call", "id": f"fc_{call_id}", **named, "arguments": json.dumps(call.arguments)}


def _events(body):
    yield {"type": "response.created", "response": body | {"status": "in_progress", "output": [], "usage": None}}
    for index, item in enumerate(body["output"]):
        place = {"output_index": index, "item_id": item["id"]}
        empty = {name: type(item[name])() for name in ("content", "arguments", "input") if name in item}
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
    # The same reasoning is encrypted anew for the end.
    again = [
        item | {"encrypted_content": item["encrypted_content"] + "-again"} if item["type"] == "reasoning" else item
        for item in body["output"]
    ]
    yield {"type": "response.completed", "response": body | {"output": again}}
