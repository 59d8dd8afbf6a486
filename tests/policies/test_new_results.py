"""New tool output, also where an agent sends it as a user's message, through the gateway's planning."""

import json

import pytest

from tests.support import wire
from tests.support.agent import MODELS, Agent, output
from tests.support.text_agents import AGENTS, DETAILS, cline, message
from tests.support.wire import Say

RECORDS = json.dumps([{"identifier": n, "name": "pear"} for n in range(90)], indent=2)
TASK = message("user", "<task>\nFix the totals.\n</task>")


def send(gateway, messages, dialect="chat"):
    body = {"model": MODELS[dialect], "max_tokens": 1_000, "messages": messages}
    return gateway.send(wire.PATHS[dialect], body, {"authorization": "Bearer sk-test"})


@pytest.mark.parametrize("agent", AGENTS)
def test_output_is_reduced_and_a_file_read_is_not(offline, agent):
    gateway = offline()
    assert "as a table" in send(gateway, [TASK, *agent("execute_command", "command", "./list", RECORDS)]).text
    assert RECORDS in send(gateway, [TASK, *agent("read_file", "path", "stock.json", RECORDS)]).text


def test_output_behind_a_persons_approval_is_reduced(offline):
    reply, results = cline("execute_command", "command", "./list", RECORDS)
    results["content"][:0] = message("user", "<feedback>\nGo on.\n</feedback>")["content"]
    text = send(offline(), [TASK, reply, results]).text
    assert "as a table" in text
    assert "Go on." in text


@pytest.mark.parametrize("dialect", ["chat", "messages"])
@pytest.mark.parametrize("agent", AGENTS)
def test_old_output_leaves_and_a_persons_words_stay(offline, agent, dialect, monkeypatch):
    # As long as Cline's are: a short one says more than its note would.
    details = DETAILS.replace("12:00", "12:00\n\n# Open Tabs\n" + "src/shop/totals.py, " * 30)
    monkeypatch.setattr("tests.support.text_agents.DETAILS", details)
    gateway, messages, sent, whole = offline(), [TASK], 0, 0
    words = "\n<feedback>\nUse tabs.\n</feedback>" if "cline" in agent.__name__ else "\nNew task:\nUse tabs."
    for step in range(45):
        messages += agent("execute_command", "command", f"measure {step}", output(step) + words * (step == 2))
        last = send(gateway, messages, dialect)
        sent, whole = sent + len(last.raw), whole + len(json.dumps(messages))
    assert output(5) not in last.text
    assert all(part in last.text for part in ("Fix the totals.", "Use tabs.", output(44)))
    assert last.text.count(details) < 30
    assert last.offers_recall
    assert sent < 0.7 * whole


def test_text_between_images_keeps_its_place(offline, upstream):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "UElYRUxT"}}
    first, second = {"type": "text", "text": RECORDS}, {"type": "text", "text": "After the change:"}
    agent = Agent(offline(), upstream, "messages").user("Plot the stock.")
    agent.send(Say(calls=[("shell", {"command": "./plot"}), ("shell", {"command": "./plot --once"})]))

    agent.results([first, image, second, image], [first, image]).send()

    interleaved, plain = (text for kind, text, _ in upstream.last.blocks if kind == "result")
    assert interleaved == f"{RECORDS}\n<media>\nAfter the change:\n<media>"
    assert "as a table" in plain
