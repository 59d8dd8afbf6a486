import json

import pytest

from tests.support import wire
from tests.support.agent import Agent, output


def cached_prefixes(request):
    """The blocks up to each explicit breakpoint in the history."""
    name = "input" if request.dialect == "responses" else "messages"
    history = request.body[name]
    ends = [
        at + 1
        for at, message in enumerate(history)
        if "cache_control" in (text := json.dumps(message)) or "breakpoint" in text
    ]
    return [wire.blocks(request.dialect, request.body | {name: history[:end]}) for end in ends]


def test_a_client_without_breakpoints_gets_them_on_its_system_prompt_and_last_item(offline, upstream):
    Agent(offline(), upstream, "messages", output(0)).user("Go.").work(2)
    assert upstream.last.body["system"][-1]["cache_control"] == {"type": "ephemeral"}
    assert cached_prefixes(upstream.last) == [upstream.last.blocks]


@pytest.mark.parametrize(
    ("dialect", "model"), [("messages", "claude-sonnet-4-5"), ("responses", "gpt-5.6"), ("chat", "gpt-5.6")]
)
def test_a_rewrite_reads_a_prefix_that_an_earlier_request_wrote(offline, upstream, dialect, model):
    agent = Agent(offline(), upstream, dialect, model=model).user(output(0, 400))
    while len(agent.gateway.rewrites) < 2:
        agent.work(1)
    before, rewritten = upstream.received[-2:]
    shared = [prefix for prefix in cached_prefixes(rewritten) if prefix in cached_prefixes(before)]
    assert any(output(0, 400) in text for prefix in shared for _, text, _ in prefix)


def test_a_retry_of_a_rewrite_has_the_same_breakpoints(offline, upstream):
    agent = Agent(offline(), upstream, "messages").user("Go.")
    while len(agent.gateway.rewrites) < 3:
        agent.work(1)
        agent.post()
        agent.post()
        assert upstream.last.raw == upstream.received[-2].raw


def test_the_last_breakpoint_comes_before_a_closing_note(offline, upstream):
    Agent(offline(), upstream, "responses", f"Current time: 10:00\n{output(0)}", model="gpt-5.6").user("Go.").work(2)
    assert cached_prefixes(upstream.last) == [upstream.last.blocks[:-1]]


def test_a_clients_breakpoints_are_kept_within_four_and_longer_lifetimes_come_first(offline, upstream):
    hour = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}

    class Marking(Agent):
        def body(self, **fields):
            body = json.loads(json.dumps(super().body(**fields)))
            body["system"] = [{"type": "text", "text": text, **hour} for text in ("One.", output(0))]
            body["messages"][-1]["content"][-1] |= hour
            return body

    agent = Marking(offline(), upstream, "messages").user([{"type": "text", "text": "Go."}])
    agent.work_until_rewritten()
    assert upstream.last.raw.count(b'"cache_control"') == upstream.last.raw.count(b'"1h"') == 4


def test_a_new_breakpoint_behind_a_shorter_lifetime_is_not_longer(offline, upstream):
    blocks = [{"type": "text", "text": text} for text in ("One.", "Two.", f"Working directory: /srv\n{output(0)}")]
    for block, lifetime in zip(blocks, ("1h", "5m"), strict=False):
        block["cache_control"] = {"type": "ephemeral", "ttl": lifetime}
    Agent(offline(), upstream, "messages", blocks).user("Go.").send()
    lifetimes = [block.get("cache_control", {}).get("ttl", "default") for block in upstream.last.body["system"][:3]]
    assert lifetimes == ["1h", "5m", "default"] and "cache_control" in upstream.last.body["system"][2]


@pytest.mark.parametrize(
    ("dialect", "model"), [("chat", "anthropic/claude-sonnet-4.5"), ("messages", "global.anthropic.claude-sonnet-5")]
)
def test_claude_gets_breakpoints_behind_a_cloud_or_router(offline, upstream, dialect, model):
    Agent(offline(), upstream, dialect, output(0), model=model).user("Go.").work(2)
    assert cached_prefixes(upstream.last)[-1] == upstream.last.blocks
    assert upstream.last.raw.count(b'"cache_control":{"type":"ephemeral"}') == 2
