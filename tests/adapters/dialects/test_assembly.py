"""From a well-formed stream, each dialect assembles what the official SDK does."""

import json
from itertools import pairwise

import httpx2
from hypothesis import given
from hypothesis import strategies as st

from tests.support import wire
from tests.support.wire import Say, ToolCall
from tests.support.wire.parts import named_event
from trimtab.adapters.dialects import DIALECTS
from trimtab.adapters.dialects.reply import CallFilter
from trimtab.adapters.dialects.stream import Event

TEXT = st.text(max_size=12)
WORDS = TEXT.map(lambda text: f"a{text}")
SAID = ["content", "refusal", "reasoning_content"]
ARGUMENTS = st.dictionaries(TEXT, st.one_of(TEXT, st.integers(-9, 9), st.lists(st.booleans(), max_size=2)), max_size=3)


def parts(draw, text):
    cuts = sorted(draw(st.lists(st.integers(0, len(text)), max_size=3)))
    return [text[start:end] for start, end in pairwise([0, *cuts, len(text)])]


def through_gateway(dialect, chunks, holds):
    """What the gateway has assembled, and the stream that the client gets."""
    reply = DIALECTS[dialect].reply({"stream_options": {}}.get, CallFilter(lambda name, arguments: False, holds))
    shown = b"".join(reply.feed(Event(chunk)) for chunk in chunks) + reply.drain() + reply.closing_events()
    return reply.output(), shown


def serving(stream):
    answer = httpx2.Response(200, content=stream, headers={"content-type": "text/event-stream"})
    return {"api_key": "k", "http_client": httpx2.Client(transport=httpx2.MockTransport(lambda request: answer))}


def plain(value):
    """Without nulls, and without what the SDKs add for their own use."""
    if isinstance(value, list):
        return list(map(plain, value))
    if not isinstance(value, dict):
        return value
    return {name: plain(inner) for name, inner in value.items() if inner is not None and not name.startswith("parsed")}


@st.composite
def message_block(draw):
    kind = draw(st.sampled_from(["text", "thinking", "redacted_thinking", "tool_use", "server_tool_use", "compaction"]))
    if kind == "text":
        cited = {"type": "char_location", "cited_text": "x", "document_index": 0}
        citations = [{"type": "citations_delta", "citation": cited}] * draw(st.integers(0, 2))
        first, *rest = parts(draw, draw(WORDS))
        return {"type": kind, "text": first}, [*citations, *({"type": "text_delta", "text": part} for part in rest)]
    if kind == "thinking":
        extra = draw(st.sampled_from([{}, {"estimated_tokens": 5}, {"novel": "x"}]))
        thoughts = [{"type": "thinking_delta", "thinking": part} | extra for part in parts(draw, draw(TEXT))]
        signatures = [{"type": "signature_delta", "signature": one} for one in draw(st.lists(WORDS, max_size=2))]
        return {"type": kind, "thinking": "", "signature": ""}, [*thoughts, *signatures]
    if kind == "redacted_thinking":
        return {"type": kind, "data": draw(WORDS)}, []
    if kind == "compaction":
        summaries = draw(st.lists(WORDS, min_size=1, max_size=2))
        return {"type": kind}, [
            {"type": "compaction_delta", "content": one, "encrypted_content": one} for one in summaries
        ]
    arguments = draw(st.one_of(st.just(""), ARGUMENTS.map(json.dumps)))
    deltas = [{"type": "input_json_delta", "partial_json": part} for part in parts(draw, arguments)]
    return {"type": kind, "id": "t", "name": "web_search", "input": {}}, deltas


@given(st.lists(st.tuples(message_block(), st.integers(0, 5)), min_size=1, max_size=4), st.booleans())
def test_messages(blocks, holds):
    from anthropic import Anthropic

    opening = {"id": "m", "role": "assistant", "content": [], "usage": {"input_tokens": 1, "output_tokens": 1}}
    events, index = [{"type": "message_start", "message": opening}], 0
    for (start, deltas), luck in blocks:
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index, "incomplete": luck == 5})
        index += luck != 5
    ending = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 2}}
    chunks = list(map(named_event, [*events, ending, {"type": "message_stop"}]))

    def by_sdk(stream):
        with Anthropic(**serving(stream)).beta.messages.stream(model="m", max_tokens=1, messages=[]) as events:
            return plain([block.to_dict(warnings=False) for block in events.get_final_message().content])

    output, shown = through_gateway("messages", chunks, holds)
    assert plain([block for message in output for block in message["content"]]) == by_sdk(b"".join(chunks))
    assert shown == b"".join(chunks)


@st.composite
def chat_deltas(draw):
    lanes = [[{name: part} for part in parts(draw, draw(WORDS))] for name in draw(st.sets(st.sampled_from(SAID)))]
    deltas = [{"role": "assistant"}]
    for index, arguments in enumerate(draw(st.lists(ARGUMENTS, max_size=3))):
        call = {"index": index, "id": f"c{index}", "type": "function", "function": {"name": "sh", "arguments": ""}}
        deltas.append({"tool_calls": [call | draw(st.sampled_from([{}, {"novel": {"a": "b"}}]))]})
        more = ({"index": index, "function": {"arguments": part}} for part in parts(draw, json.dumps(arguments)))
        lanes.append([{"tool_calls": [fragment]} for fragment in more])
    for index in range(draw(st.integers(0, 2))):
        detail = {"index": index, "type": "reasoning.text"}
        deltas.append({"reasoning_details": [detail | {"text": ""}]})
        lanes.append([{"reasoning_details": [detail | {"text": part}]} for part in parts(draw, draw(WORDS))])
    while lanes := sorted(filter(None, lanes), key=json.dumps):
        deltas.append(lanes[draw(st.integers(0, len(lanes) - 1))].pop(0))
    return deltas


@given(chat_deltas(), st.booleans(), st.booleans())
def test_chat(deltas, holds, finishes_apart):
    from openai import OpenAI

    choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in [*deltas, *[{}] * finishes_apart]]
    choices[-1]["finish_reason"] = "stop"
    head = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    chunks = [
        *(b"data: %b\n\n" % json.dumps(head | {"choices": [one]}).encode() for one in choices),
        b"data: [DONE]\n\n",
    ]

    def by_sdk(stream):
        with OpenAI(**serving(stream)).chat.completions.stream(model="m", messages=[]) as events:
            message = plain(events.get_final_completion().choices[0].message.to_dict(warnings=False))
        for call in message.get("tool_calls", []):
            del call["index"]
        return message

    (message,), shown = through_gateway("chat", chunks, holds)
    assert plain(message) == by_sdk(b"".join(chunks)) == by_sdk(shown)


@given(TEXT, st.lists(st.tuples(ARGUMENTS, st.booleans(), st.booleans()), max_size=3), st.booleans(), st.booleans())
def test_responses(text, calls, thinks, holds):
    from openai import OpenAI

    made = [ToolCall("sh", json.dumps(one) if custom else one, None, custom, "Hm." * own) for one, custom, own in calls]
    body = wire.reply("responses", Say(text, made, "Hm." * thinks), [], 9, 0)
    chunks = [chunk.replace(b"-again", b"") for chunk in wire.events("responses", body)]

    def by_sdk(stream):
        with OpenAI(**serving(stream)).responses.stream(model="m", input="x") as events:
            return plain([item.to_dict(warnings=False) for item in events.get_final_response().output])

    output, shown = through_gateway("responses", chunks, holds)
    assert plain(output) == by_sdk(b"".join(chunks)) == by_sdk(shown)
