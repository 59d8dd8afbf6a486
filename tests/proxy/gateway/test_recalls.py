import json
import threading

import httpx2
import pytest

from tests.support import wire
from tests.support.agent import BOUND, Agent, output
from tests.support.binding import loose
from tests.support.upstream import Raw, error
from tests.support.wire import Say, ToolCall
from tests.support.wire.parts import named_event
from trimtab.policies.markers import RECALL_TOOL, marker, refs_in
from trimtab.policies.recall.tool import COPIED_MARKER, COPIED_POINTER, LIMIT_REACHED

FORCED = {
    "chat": {"type": "function", "function": {"name": "shell"}},
    "responses": {"type": "function", "name": "shell"},
    "messages": {"type": "tool", "name": "shell"},
}
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def recall(**arguments):
    return (RECALL_TOOL, arguments)


def first_result_ref(agent):
    return refs_in(results_in(agent.upstream.last)[0])[0]


def results_in(request):
    return [text for kind, text, _ in request.blocks if kind == "result"]


def said_text(agent):
    return "".join(text for kind, text, _ in agent.said if kind == "assistant")


@both_ways
def test_a_recall_is_answered_exactly_and_the_client_sees_one_reply(agent, upstream, stream):
    outputs = agent.work_until_rewritten()
    assert outputs[0] not in upstream.last.text
    ref = first_result_ref(agent)

    reply = agent.send(Say("Let me look. ", [recall(ref=ref)]), Say("It is line three."), sdk=True, stream=stream)

    assert results_in(upstream.last)[-1] == outputs[0]
    assert said_text(agent) == "Let me look. It is line three."
    assert RECALL_TOOL not in json.dumps(reply)
    assert upstream.last.extends(upstream.received[-2])


@both_ways
def test_the_hidden_exchange_stays_in_later_requests_and_nothing_is_said_twice(agent, upstream, stream):
    agent.work_until_rewritten()
    thinking = "Hmm." if agent.dialect != "messages" else ""
    first = Say("Looking. ", [recall(query="reading")], thinking)
    agent.send(first, Say("Found.", [("shell", {"command": "ls"})], thinking), sdk=True, stream=stream)
    continuation = upstream.last

    agent.results("a.py").send()

    assert upstream.last.extends(continuation)
    assert upstream.last.text.count("Looking.") == upstream.last.text.count("Found.") == 1


def test_a_retry_that_did_not_recall_gets_no_hidden_exchange(agent, upstream):
    agent.work_until_rewritten()
    agent.fork().send(Say(calls=[recall(query="reading")]), Say("With recall."))
    agent.send(Say("Without."))

    agent.user("Go on.").send()

    assert f"{RECALL_TOOL} {{" not in upstream.last.text


@both_ways
@pytest.mark.parametrize("recall_first", [True, False])
def test_with_a_client_call_beside_it_the_recall_is_answered_on_the_next_request(agent, upstream, stream, recall_first):
    outputs = agent.work_until_rewritten()
    calls = [recall(ref=first_result_ref(agent), start_line=2, end_line=3), ("shell", {"command": "ls"})]
    requests = len(upstream.received)

    agent.send(Say("Both.", calls if recall_first else calls[::-1]), sdk=True, stream=stream)

    assert len(upstream.received) == requests + 1
    assert [text for kind, text, _ in agent.said if kind == "call"] == ['shell {"command": "ls"}']
    agent.results("a.py").send()
    results = ["\n".join(outputs[0].split("\n")[1:3]), "a.py"]
    assert results_in(upstream.last)[-2:] == (results if recall_first else results[::-1])


def test_text_before_a_recall_reaches_the_client_while_the_upstream_is_still_writing(agent, upstream):
    agent.work_until_rewritten()
    seen = threading.Event()

    def pausing(request):
        events = wire.events(agent.dialect, wire.reply(agent.dialect, Say("Early", [recall(query="x")]), [], 9, 0))
        after_text = next(at for at, event in enumerate(events) if b"Early" in event) + 1
        return Raw([*events[:after_text], seen, *events[after_text:]])

    upstream.script.extend([pausing, Say("Late")])
    received = b""
    with agent.gateway.http.stream(
        "POST", wire.PATHS[agent.dialect], json=agent.body(stream=True), headers=agent.headers
    ) as response:
        for chunk in response.iter_bytes():
            received += chunk
            if b"Early" in received:
                seen.set()
    assert b"Late" in received
    assert RECALL_TOOL.encode() not in received


@both_ways
def test_repeated_recalls_are_capped_and_end_with_the_whole_history(agent, upstream, stream):
    outputs = agent.work_until_rewritten()
    requests = len(upstream.received)
    upstream.default = lambda request: Say(calls=[recall(query="reading")]) if request.offers_recall else Say("Enough.")

    agent.send(sdk=True, stream=stream)

    assert len(upstream.received) - requests == 6
    assert outputs[0] in upstream.last.text
    assert said_text(agent) == "Enough."


@both_ways
def test_a_model_that_never_stops_recalling_is_told_to_answer_and_its_call_stays_hidden(
    start, upstream, dialect, stream
):
    agent = Agent(start(max_context=16_000, max_recalls=1), upstream, dialect).user("Go.")
    agent.work(16)
    upstream.default = Say("More. ", [recall(query="nothing such")])

    reply = agent.send(sdk=True, stream=stream)

    assert results_in(upstream.last)[-1] == LIMIT_REACHED
    assert upstream.last.body["tool_choice"] in ("none", {"type": "none"})
    assert agent.pending == []
    assert '"tool_calls"' not in json.dumps(reply) and '"tool_use"' not in json.dumps(reply)


def test_recalled_text_is_not_reduced_again(start, upstream, dialect):
    agent = Agent(start(mode="aggressive"), upstream, dialect).user("Run it.")
    log = "\n".join(f"2026-01-01 10:00:00 INFO worker {line * 7919 % 1000} took {line}" for line in range(2_000))
    agent.send(Say(calls=[("shell", {"command": "make"})]))
    agent.results(log).fork().send()
    assert log not in upstream.last.text

    agent.send(Say(calls=[recall(ref=refs_in(upstream.last.text)[0])]), Say("Read."))
    agent.user("Thanks.").send()

    assert log in results_in(upstream.last)


@both_ways
def test_a_call_that_copies_a_marker_never_reaches_the_client(agent, upstream, stream):
    agent.work_until_rewritten()
    copied = marker("the rest", refs_in(upstream.last.text)[0])

    agent.send(Say(calls=[("shell", {"command": f"echo {copied} > a.py"})]), Say("Sorry."), sdk=True, stream=stream)

    assert agent.pending == []
    assert results_in(upstream.last)[-1] == COPIED_MARKER


def read_twice(agent):
    """Gives the second result, as it goes upstream."""
    for text in (output(1), f"# Changed.\n{output(1)}"):
        agent.send(Say(calls=[("shell", {"command": "cat a.py"})]))
        agent.results(text)
    agent.fork().send()
    return results_in(agent.upstream.last)[-1]


def writing(text, thinking=""):
    return Say(calls=[("shell", {"command": f"echo '{text}' > b.py"})], thinking=thinking)


@both_ways
@pytest.mark.parametrize("declared", [True, False], ids=["with the tool", "without"])
def test_a_call_that_copies_a_pointer_never_reaches_the_client(agent, upstream, stream, declared):
    agent.system = "You are a careful agent. " * (1_000 if declared else 1)
    shown = read_twice(agent)
    assert "not shown twice" in shown and not refs_in(upstream.last.text)
    quoted = "[trimtab: 7 lines here are not shown twice]"

    agent.send(writing(shown), writing(quoted), sdk=True, stream=stream)

    assert results_in(upstream.last)[-1] == COPIED_POINTER and upstream.last.offers_recall == declared
    assert [quoted in text for _, text, _ in agent.said] == [True]
    continuation = upstream.last
    agent.results("").send()
    assert upstream.last.extends(continuation)


def test_a_forced_call_that_copies_a_pointer_is_made_again(agent, upstream):
    agent.send(writing(read_twice(agent)), writing("the lines"), tool_choice=FORCED[agent.dialect])
    assert results_in(upstream.last)[-1] == COPIED_POINTER
    assert json.loads(upstream.last.raw)["tool_choice"] == FORCED[agent.dialect]
    assert ["the lines" in text for _, text, _ in agent.said] == [True]


def test_a_model_that_keeps_copying_a_pointer_gets_the_lines(start, upstream, dialect):
    agent = Agent(start(mode="conservative", max_recalls=1), upstream, dialect).user("Go.")
    copying = writing(read_twice(agent))
    agent.send(copying, copying, writing("the lines"))
    assert "not shown twice" not in upstream.last.text
    assert ["the lines" in text for _, text, _ in agent.said] == [True]


def test_the_reasoning_for_a_refused_call_is_not_streamed_to_the_client(gateway, upstream):
    agent = Agent(gateway, upstream, "responses").user("Go.")
    upstream.script.extend([writing(read_twice(agent), "Copy it."), Say("Sorry.")])
    events = agent.post(stream=True).text
    assert "Sorry." in events and '"type":"reasoning"' not in events.replace(" ", "")


@pytest.mark.parametrize("change", ["off", "several choices", "another gateway"])
def test_no_pointer_goes_up_where_a_copy_could_not_be_refused(gateway, upstream, change):
    agent = Agent(gateway, upstream, "chat").user("Go.")
    shown = read_twice(agent)
    agent.headers |= {"x-trimtab-mode": "off"} if change == "off" else {}
    agent.fields |= {"n": 2} if change == "several choices" else {}
    agent.tools += [RECALL_TOOL] * (change == "another gateway")

    agent.send(Say(calls=[recall(query=shown)]))

    assert "not shown twice" not in upstream.last.text and len(agent.pending) == 1


@pytest.mark.parametrize("fields", [{"store": True}, {"conversation": "conv_1"}, {"previous_response_id": "resp_1"}])
def test_no_pointer_goes_into_a_history_that_the_provider_may_continue(gateway, upstream, fields):
    agent = Agent(gateway, upstream, "responses").user("Go.")
    read_twice(agent)
    agent.headers["authorization"] = "Bearer sk-other"
    agent.send(**fields)
    assert "# Changed." in upstream.last.text and "not shown twice" not in upstream.last.text


def test_a_marker_of_another_conversation_is_ordinary_text(agent):
    agent.work_until_rewritten()
    agent.send(Say(calls=[("shell", {"command": f"echo {marker('the rest', '1:0000')}"})]))
    assert len(agent.pending) == 1


def test_a_forced_tool_gets_the_whole_history_and_the_conversation_then_resumes(agent, upstream):
    outputs = agent.work_until_rewritten()
    shortened = upstream.last
    agent.send(Say(calls=[("shell", {"command": "ls"})]), tool_choice=FORCED[agent.dialect])
    assert outputs[0] in upstream.last.text
    assert not upstream.last.offers_recall

    agent.results("a.py").send()
    assert upstream.last.extends(shortened)


def test_nothing_is_omitted_from_requests_for_several_choices(gateway, upstream):
    agent = Agent(gateway, upstream, "chat", n=2).user("Go.")
    outputs = agent.work(30)
    assert outputs[0] in upstream.last.text
    assert not upstream.last.offers_recall


def test_usage_gives_the_last_prompt_and_the_output_of_all_rounds(agent, upstream, gateway):
    steps = len(agent.work_until_rewritten())
    usage = agent.send(Say(calls=[recall(query="reading")]), Say("Yes."))["usage"]

    prompt = sum(value for name, value in usage.items() if name.endswith(("input_tokens", "prompt_tokens")))
    assert prompt == sum(len(text) // 4 + 4 for _, text, _ in upstream.last.blocks)
    assert usage.get("output_tokens", usage.get("completion_tokens")) == 14
    row = gateway.rows(steps + 1)[-1]
    assert (row.recalls, row.output) == (1, 14)
    assert row.savings["recall"] < 0


def test_a_failure_after_a_recall_reaches_a_streaming_client_as_an_error(agent):
    agent.work_until_rewritten()
    with pytest.raises(Exception, match="slow down"):
        agent.send(Say("Hm.", [recall(query="x")]), error(429, "slow down"), sdk=True, stream=True)


def test_recall_returns_images(agent, upstream):
    image = {
        "chat": {"type": "image_url", "image_url": {"url": "data:image/png;base64,UElYRUxT"}},
        "responses": {"type": "input_image", "image_url": "data:image/png;base64,UElYRUxT"},
        "messages": {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "UElYRUxT"}},
    }[agent.dialect]
    agent.send(Say(calls=[("browse", {"command": "screenshot"})]))
    agent.results([image]).work_until_rewritten()
    assert b"UElYRUxT" not in upstream.last.raw

    agent.send(Say(calls=[recall(ref=first_result_ref(agent))]), Say("I see."))

    assert b"UElYRUxT" in upstream.last.raw


def test_signed_thinking_stays_valid_across_a_rewrite_and_a_recall(gateway, upstream):
    agent = Agent(gateway, upstream, "messages", **BOUND["messages"] | {"model": "claude-mythos-5-1"})
    outputs = agent.user("Go.").work_until_rewritten(thinking="Hmm.")
    assert upstream.dropped, "in the middle of a turn, the provider is asked to drop what no longer holds"
    agent.send(Say("Done.", thinking="So."))

    first = Say("Wait. ", [recall(query="reading")], "Missing.")
    agent.user("And now?").send(first, Say("", [("shell", {"command": "ls"})], "Found."), sdk=True, stream=True)
    assert outputs[0] not in upstream.received[-2].text
    continuation = upstream.last
    agent.results("a.py").send(Say("Done.", thinking="So."))

    assert upstream.last.extends(continuation)
    made_since = [at for at, (kind, _, _) in enumerate(upstream.last.blocks) if kind == "thinking"][-2:]
    assert len(made_since) == 2 and not set(made_since).intersection(loose(upstream.last.blocks))
    assert sum(row.fail_opens for row in gateway.rows(len(outputs) + 3)) == 0
    upstream.dropped.clear()


@pytest.mark.parametrize("calls", [[], [("shell", {})]], ids=["in a final answer", "beside a call"])
def test_reasoning_stays_paired_when_a_rewrite_removes_a_recall(gateway, upstream, calls):
    agent = Agent(gateway, upstream, "responses", output(0, 600)).user("Go.")
    agent.work(1)
    agent.send(Say("Hm.", [recall(query="x")], "One."), Say("", calls, "Two.") if calls else Say("So.", [], "Two."))
    (agent.results("ok") if calls else agent.user("On.")).work(9)
    agent.fields["model"] = "gpt-5.4"  # a free moment, at which all that is removable goes
    agent.work(1)
    assert f"{RECALL_TOOL} {{" not in upstream.last.text

    agent.send(tool_choice="none")
    assert "[trimtab omitted" not in upstream.last.text


def test_a_recall_that_the_upstream_refused_is_not_replayed(agent, upstream):
    agent.work_until_rewritten()
    agent.send(Say(calls=[recall(query="x")]), error(400, "no"), Say("From the original."))
    agent.user("On.").send()
    assert f"{RECALL_TOOL} {{" not in upstream.last.text


def test_usage_that_follows_the_finish_in_a_chunk_with_a_choice_stays_last(gateway, upstream):
    agent = Agent(gateway, upstream, "chat").user("Go.")
    agent.work_until_rewritten()
    events = wire.events("chat", wire.reply("chat", Say("Yes."), [], 50, 0))
    late = Raw([event.replace(b'"choices": []', b'"choices": [{"index": 0, "delta": {}}]') for event in events])
    assert agent.send(Say(calls=[recall(query="x")]), late, sdk=True, stream=True)["usage"]["prompt_tokens"] == 50


def order_in(request):
    """The kinds of the latest step's blocks, with calls by name."""
    named = [text.split()[0] if kind == "call" else kind for kind, text, _ in request.blocks]
    return named[len(named) - named[::-1].index("user") :]


def with_recall_declared(gateway, upstream, dialect, **fields):
    """The head is large enough for the tool to come with the first request."""
    return Agent(gateway, upstream, dialect, output(0, 600), **fields).user("Go.")


@both_ways
@pytest.mark.parametrize("dialect", BOUND)
def test_thinking_before_a_recall_goes_up_once_with_its_own_fields_and_holds(gateway, upstream, dialect, stream):
    agent = with_recall_declared(gateway, upstream, dialect, **BOUND[dialect])
    rounds = Say(calls=[recall(query="x")], thinking="One."), Say(calls=[("shell", {})], thinking="Two.")
    agent.send(*rounds, sdk=True, stream=stream)
    continuation = upstream.last

    agent.results("ok").send()

    assert upstream.last.extends(continuation)
    assert sum(kind in ("thinking", "reasoning") for kind, _, _ in upstream.last.blocks) == 2


@both_ways
def test_the_client_keeps_no_reasoning_that_led_only_to_a_recall(gateway, upstream, stream):
    agent = with_recall_declared(gateway, upstream, "responses")
    agent.send(Say(calls=[recall(query="x")], thinking="One."), Say("So.", thinking="Two."), sdk=True, stream=stream)
    assert [item.get("type") for item in agent.history[1:]] == ["reasoning", "message"]


def test_a_client_that_keeps_items_as_they_finish_has_the_same_ones_as_the_end_lists(gateway, upstream):
    agent = with_recall_declared(gateway, upstream, "responses")
    upstream.script.extend([Say(calls=[recall(query="x")], thinking="One."), Say("So.", thinking="Two.")])
    lines = agent.post(stream=True).text.splitlines()
    events = [json.loads(line[5:]) for line in lines if line.startswith("data:")]
    finished = [event["item"] for event in events if event["type"] == "response.output_item.done"]
    assert finished == events[-1]["response"]["output"] and len(finished) == 2


@both_ways
@pytest.mark.parametrize("dialect", BOUND)
@pytest.mark.parametrize("names", ["rs", "sr", "srs", "rrs", "rsr"])
@pytest.mark.parametrize("thinks", [True, False])
def test_calls_beside_a_recall_go_back_in_the_order_written(gateway, upstream, dialect, names, thinks, stream):
    agent = with_recall_declared(gateway, upstream, dialect, **BOUND[dialect])
    tools = [RECALL_TOOL if name == "r" else "shell" for name in names]
    agent.send(Say(calls=[ToolCall(tool, {}, thinking="Hm." * thinks) for tool in tools]), sdk=True, stream=stream)

    agent.results(*["ok"] * names.count("s")).send()

    thought = ["thinking" if dialect == "messages" else "reasoning"] * thinks
    assert order_in(upstream.last) == [*(part for tool in tools for part in (*thought, tool)), *["result"] * len(names)]
    ids = [call_id for _, _, call_id in upstream.last.blocks if call_id]
    assert ids[: len(names)] == ids[len(names) :]


@both_ways
@pytest.mark.parametrize("tools", [[RECALL_TOOL, "shell"], ["shell", RECALL_TOOL]])
def test_geminis_signature_stays_on_the_first_call_with_and_without_the_gateway(gateway, upstream, tools, stream):
    agent = with_recall_declared(gateway, upstream, "chat", model="gemini-3-pro")
    agent.send(Say(calls=[(tool, {}) for tool in tools]), sdk=True, stream=stream)

    agent.results("ok").send()
    assert order_in(upstream.last) == [*tools, "result", "result"]

    agent.headers["x-trimtab-mode"] = "off"
    agent.user("On.").send()
    assert RECALL_TOOL not in upstream.last.text


def chat_stream(*choices):
    head = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    chunks = [head | {"choices": [{"index": 0, "delta": {}} | choice]} for choice in choices]
    return Raw([*(b"data: %b\n\n" % json.dumps(chunk).encode() for chunk in chunks), b"data: [DONE]\n\n"])


def fragment(index, name, arguments, **choice):
    call = {"index": index, "id": f"call_{index}", "type": "function"}
    call["function"] = {"name": name, "arguments": arguments}
    return {"delta": {"tool_calls": [call]}} | choice


@pytest.mark.parametrize("omits", [True, False], ids=["held", "streamed"])
def test_a_name_and_id_that_every_fragment_repeats_reach_the_client_once(gateway, upstream, omits):
    agent = with_recall_declared(gateway, upstream, "chat")
    if omits:
        agent.work_until_rewritten()
    parts = [fragment(0, "sh", part) for part in ('{"a"', ": 1", "}")]
    stream = chat_stream({"delta": {"role": "assistant"}}, *parts, {"finish_reason": "tool_calls"})
    agent.send(stream, sdk=True, stream=True)
    assert agent.said == [("call", 'sh {"a": 1}', "call_0")]


@pytest.mark.parametrize("tools", [[RECALL_TOOL, "shell"], ["shell", RECALL_TOOL, "browse"]])
def test_a_finish_after_each_call_loses_none(gateway, upstream, tools):
    agent = Agent(gateway, upstream, "chat").user("Go.")
    agent.work_until_rewritten()
    calls = [fragment(at, tool, "{}", finish_reason="tool_calls") for at, tool in enumerate(tools)]

    reply = agent.send(chat_stream({"delta": {"role": "assistant"}}, *calls), sdk=True, stream=True)

    assert [text for _, text, _ in agent.said] == [f"{tool} {{}}" for tool in tools if tool != RECALL_TOOL]
    assert reply["choices"][0]["finish_reason"] == "tool_calls"
    agent.results(*["ok"] * (len(tools) - 1)).send()
    assert order_in(upstream.last)[-2 * len(tools) : -len(tools)] == tools


def test_a_summary_of_reasoning_streams_at_once_and_the_sdk_takes_the_reply(gateway, upstream):
    agent = with_recall_declared(gateway, upstream, "responses")
    body = wire.reply("responses", Say(calls=[recall(query="x")], thinking="One."), [], 9, 0)
    created, added, *rest = wire.events("responses", body)
    summary = {"type": "response.reasoning_summary_text.delta", "output_index": 0, "summary_index": 0, "delta": "Hm"}
    first = Raw([created, added, named_event(summary), *rest])

    upstream.script.extend([first, Say("So.")])
    shown = agent.post(stream=True).text
    assert shown.index('"reasoning"') < shown.index('"Hm"') and shown.count("event: response.output_item.done") == 1
    agent.send(first, Say("So."), sdk=True, stream=True)
    assert agent.said[-1][1] == "So."


@pytest.mark.parametrize("declares_recall", [False, True])
def test_a_stream_torn_in_a_call_that_follows_a_finish_fails(gateway, upstream, declares_recall):
    agent = Agent(gateway, upstream, "chat", output(0, 600 if declares_recall else 3)).user("Go.")
    parts = [fragment(0, "shell", "{}", finish_reason="tool_calls"), fragment(1, "shell", '{"command": "rm -r /tmp/a')]
    upstream.script.append(Raw(chat_stream(*parts).chunks[:2]))
    with pytest.raises(httpx2.RemoteProtocolError):
        agent.post(stream=True)
    assert upstream.last.offers_recall == declares_recall
