"""The examples in docs/how-it-works.md, run through a real gateway."""

import json
import re
from pathlib import Path

from tests.support.agent import Agent
from tests.support.wire import Say
from trimtab.policies.markers import RECALL_TOOL, refs_in

PAGE = (Path(__file__).parents[1] / "docs" / "how-it-works.md").read_text()
SMALL = {"start_tokens": 0, "steps": 1, "tokens": 0, "working_tokens": 0, "least_saving": 500}

SPEC = "\n".join(["# Billing", "Tax is added after the discount.", *(f"Rule {n} is about refunds." for n in range(38))])
SOURCE = "\n".join(["from decimal import Decimal", *(f"RATE_{n} = Decimal('0.{n}')" for n in range(179))])
PASSED = [f"tests/test_cart.py::test_case_{n} PASSED" for n in range(118)]
FAILING = "\n".join(["Exit code 1", *PASSED, "E   AssertionError: assert 90 == 99", "1 failed, 118 passed"])


def listing(request):
    """A prompt as the page shows it: a long result by its ends."""
    tools = [json.loads(text)["function"]["name"] for kind, text, _ in request.blocks if kind == "tool"]
    rows = [("tools", ", ".join(tools))] * bool(tools)
    for kind, text, _ in request.blocks[len(tools) :]:
        lines = text.split("\n")
        lines = [lines[0], f"⋮ {len(lines) - 2} more lines", lines[-1]] if len(lines) > 3 else lines
        rows += zip([kind, "", ""], lines, strict=False)
    return "\n".join(f"{label:10}{line}" for label, line in rows)


def is_on_page(shown):
    """A ref's checksum depends on the ids of the calls."""
    pattern = re.sub(r":[0-9a-f]{4}\b", ":[0-9a-f]{4}", re.escape(f"```text\n{shown}\n```"))
    return re.search(pattern, PAGE) is not None


def test_the_page_shows_what_the_gateway_sends_and_recalls(start, upstream):
    agent = Agent(start(keep=SMALL), upstream, "chat", system="You are a coding agent.")
    agent.tools, agent.headers["x-trimtab-mode"] = ["read_file", "shell"], "off"
    agent.user("Make the totals follow SPEC.md.")
    for call, result in [
        (("read_file", {"path": "SPEC.md"}), SPEC),
        (("shell", {"command": "pytest -v"}), FAILING),
        (("read_file", {"path": "cart.py"}), SOURCE),
        (("shell", {"command": "git log --oneline -1"}), "4f2a9c1 Add discounts"),
    ]:
        agent.send(Say(calls=[call]))
        agent.results(result)
    agent.fork().send()
    assert is_on_page(listing(upstream.last))

    del agent.headers["x-trimtab-mode"]
    agent.fork().send()
    assert is_on_page(listing(upstream.last))

    asked = {"ref": refs_in(upstream.last.text)[0], "start_line": 120}
    agent.send(Say(calls=[(RECALL_TOOL, asked)]), Say("The total is 90 where 99 is due."))
    assert is_on_page("\n".join(listing(upstream.last).split("\n")[-3:]))


def test_the_page_shows_a_closing_note(gateway, upstream):
    agent = Agent(gateway, upstream, "chat", system="You are a coding agent.\nCurrent time: 14:05")
    agent.tools = []

    agent.user("Run the tests.").send()

    assert "closing note" in upstream.last.text
    assert is_on_page(listing(upstream.last))
