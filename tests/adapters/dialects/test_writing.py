import json
import os
from random import Random

from tests.support import wire
from tests.support.agent import Agent, output
from tests.support.mutation import mutated
from tests.support.wire import Say

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 150))
COLOURED = "\n".join(f"\x1b[32mpassed\x1b[0m case {number}" for number in range(50))


def test_half_a_surrogate_pair_a_special_token_and_a_huge_number_survive_edits(offline, upstream, dialect):
    agent = Agent(offline(), upstream, dialect, seed=2**80).user("Go.")
    agent.send(Say(calls=[("shell", {"command": "ls", "inode": 2**80})]))
    agent.results(f"{COLOURED}\n\ud83d <|endoftext|>").work(1)

    assert "\x1b" not in upstream.last.text and "\ud83d <|endoftext|>" in upstream.last.text
    assert upstream.last.body["seed"] == 2**80 and str(2**80) in upstream.last.text
    before, agent.gateway = upstream.last, offline()
    agent.work(1)
    assert upstream.last.extends(before)
    agent.work_until_rewritten()


def test_a_call_with_null_arguments_is_an_ordinary_call(offline, upstream):
    agent = Agent(offline(), upstream, "chat").user("Go.")
    agent.send(Say(calls=[("shell", {})]))
    agent.history[-1]["tool_calls"][0]["function"]["arguments"] = None
    assert agent.results(output(0)).work_until_rewritten()


def test_the_recall_tool_joins_an_additional_tools_item_and_array_results_are_shortened(offline, upstream):
    tools = [{"type": "namespace", "name": "functions", "tools": [{"type": "custom", "name": "exec"}]}]
    items = [
        {"type": "additional_tools", "id": "at_1", "role": "developer", "tools": tools},
        {"role": "user", "content": "Go."},
    ]
    for number in range(12):
        parts = [{"type": "input_text", "text": text} for text in ("Script completed", output(number))]
        items.append({"type": "custom_tool_call", "call_id": f"c{number}", "name": "exec", "input": f"run({number})"})
        items.append({"type": "custom_tool_call_output", "call_id": f"c{number}", "output": parts})

    sent = offline().send("/v1/responses", {"model": "gpt-6.3-astra", "store": False, "input": items})

    assert "tools" not in sent.body and sent.body["input"][0]["id"] == "at_1"
    assert [tool["name"] for tool in sent.body["input"][0]["tools"][0]["tools"]] == ["exec", "trimtab_recall"]
    assert sent.body["input"][3]["output"][0]["text"].startswith("[trimtab omitted")


def test_a_damaged_request_needs_no_fallback_and_never_becomes_invalid_json(offline, upstream, dialect):
    gateway = offline(mode="aggressive", keep={"least_saving": 1, "tokens": 0, "steps": 1})
    agent = Agent(gateway, upstream, dialect, "Current time: 10:00\nBe brief.", thinking={"type": "on"})
    for turn in range(2):
        agent.user([{"type": "input_text" if dialect == "responses" else "text", "text": f"Go {turn}."}])
        agent.work(3, lines=20, thinking="Hm.")
        agent.send(Say("Done."))
    body = agent.user("More.").body()

    for seed in range(ROUNDS):
        damaged = json.dumps(mutated(body, Random(seed))).encode()
        headers = {"authorization": str(seed), "x-trimtab-mode": "aggressive"}
        assert isinstance(json.loads(gateway.plan(wire.PATHS[dialect], damaged, headers)), dict), seed
