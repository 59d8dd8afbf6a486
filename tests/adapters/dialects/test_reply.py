import json
import os
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import wire
from tests.support.mutation import mutated
from tests.support.wire import Say
from trimtab.adapters.dialects import DIALECTS
from trimtab.adapters.dialects.reply import CallFilter
from trimtab.adapters.dialects.stream import Decoder, Event
from trimtab.policies.markers import RECALL_TOOL

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 300))
MIXED = Say("Ünï 你好", [(RECALL_TOOL, {"query": "x"}), ("shell", {"command": "ls -la"})], "Hm.")
STREAMS = {name: wire.events(name, wire.reply(name, MIXED, [], 10, 0)) for name in wire.DIALECTS}


def reply_for(dialect, holds=False):
    return DIALECTS[dialect].reply({}.get, CallFilter(lambda name, arguments: name == RECALL_TOOL, holds))


def relayed(reply, chunks):
    decoder = Decoder()
    events = [event for chunk in chunks for event in decoder.feed(chunk)] + decoder.flush()
    return b"".join(map(reply.feed, events)) + reply.drain() + reply.closing_events()


@given(st.sampled_from(wire.DIALECTS), st.booleans(), st.lists(st.integers(0, 6_000)))
def test_the_client_gets_the_same_stream_for_any_split(dialect, holds, cuts):
    stream = b"".join(STREAMS[dialect])
    bounds = [0, *sorted(cuts), len(stream) + 6_000]
    chunks = [stream[start : bounds[at + 1]] for at, start in enumerate(bounds[:-1])]

    shown = relayed(reply_for(dialect, holds), chunks)

    assert shown == relayed(reply_for(dialect, holds), [stream])
    assert b"shell" in shown and RECALL_TOOL.encode() not in shown


def test_a_clients_call_streams_at_once_while_nothing_is_omitted(dialect):
    events = wire.events(dialect, wire.reply(dialect, Say(calls=[("shell", {"command": "ls -la"})]), [], 10, 0))
    reply = reply_for(dialect)
    opening = next(at for at, event in enumerate(events) if b"shell" in event)
    assert b"shell" in b"".join(reply.feed(Event(event)) for event in events[: opening + 1])


def test_chat_calls_without_an_index_or_with_a_name_in_fragments_are_told_apart():
    def chunk(**choice):
        return b"data: %b\n\n" % json.dumps({"choices": [choice]}).encode()

    fragments = [
        {"id": "a", "function": {"name": "trimtab"}},
        {"function": {"name": "_recall", "arguments": "{}"}},
        {"id": "b", "function": {"name": "trim", "arguments": "{}"}},
    ]
    reply = reply_for("chat")
    shown = relayed(
        reply, [*(chunk(delta={"tool_calls": [one]}) for one in fragments), chunk(finish_reason="tool_calls")]
    )
    assert [call["function"]["name"] for call in reply.output()[0]["tool_calls"]] == [RECALL_TOOL, "trim"]
    assert b'"trim"' in shown and b"trimtab" not in shown


def with_usage_in_choice(delta, finish):
    """As Moonshot ends a stream."""
    usage = {"prompt_tokens": 1_000, "completion_tokens": 10, "total_tokens": 1_010, "cached_tokens": 900}
    choice = {"index": 0, "delta": delta, "finish_reason": finish, "usage": usage}
    return [b"data: %b\n\n" % json.dumps({"choices": [choice]}).encode(), b"data: [DONE]\n\n"]


@pytest.mark.parametrize(("filtered", "recalls"), [(False, 0), (True, 0), (True, 1)])
def test_usage_inside_a_choice_tells_the_raised_size_once(filtered, recalls):
    reply = reply_for("chat") if filtered else DIALECTS["chat"].reply({}.get, None)
    reply.size_to_tell = lambda reported: 5_000
    if recalls:
        call = {"index": 0, "id": "a", "function": {"name": RECALL_TOOL, "arguments": "{}"}}
        relayed(reply, with_usage_in_choice({"tool_calls": [call]}, "tool_calls"))
        reply.next_round()

    shown = relayed(reply, with_usage_in_choice({"content": "Done."}, "stop"))

    choices = [choice for event in Decoder().feed(shown) for choice in event.json().get("choices", [])]
    (told,) = (choice["usage"] for choice in choices if "usage" in choice)
    assert (told["prompt_tokens"], told["cached_tokens"]) == (5_000, 4_900)
    assert (told["completion_tokens"], told["total_tokens"]) == (10 + 10 * recalls, 5_010 + 10 * recalls)
    assert reply.usage.prompt == 1_000


def test_a_responses_stream_that_has_its_items_only_at_the_end_is_intercepted():
    reply = reply_for("responses")
    shown = relayed(reply, STREAMS["responses"][-1:])
    assert reply.altered and b"shell" in shown and RECALL_TOOL.encode() not in shown


def test_a_damaged_stream_raises_nothing_and_is_still_relayed(dialect):
    values = [Event(event).json() for event in STREAMS[dialect]]
    for seed in range(ROUNDS):
        damaged = [b"data: %b\n\n" % json.dumps(value).encode() for value in mutated(values, Random(seed), times=3)]
        reply = reply_for(dialect, holds=seed % 2)
        assert relayed(reply, damaged), seed
        assert reply.failure({"error": {"message": "x"}}), seed
