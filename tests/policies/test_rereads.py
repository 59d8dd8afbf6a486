import pytest

from tests.support.agent import Agent, output
from tests.support.wire import Say

FILE = output(900, 80)
ANSWERS = [
    "Wasted call — file unchanged since your last Read. Refer to that earlier tool_result instead.",
    "File unchanged since last read.",
]


def read(agent, answer, **arguments):
    agent.send(Say(calls=[("Read", arguments)]))
    agent.results(answer)


@pytest.fixture
def reader(offline, upstream):
    agent = Agent(offline(keep={"start_tokens": 0, "tokens": 6_000, "working_tokens": 0}), upstream, "messages")
    read(agent.user("Go."), FILE, file_path="/app/cart.py", limit=80)
    read(agent, output(901, 80), file_path="/app/cart.py", offset=81)
    return agent


@pytest.mark.parametrize("answer", ANSWERS)
def test_an_omitted_file_comes_back_where_the_agent_only_points_to_it(reader, upstream, answer):
    reader.work_until_rewritten()
    assert FILE not in upstream.last.text
    read(reader, answer, limit=80, file_path="/app/cart.py")
    reader.send()
    assert upstream.last.blocks[-1][1] == FILE and upstream.last.extends(upstream.received[-2])


def test_a_file_that_the_agent_has_lately_pointed_to_stays(reader, upstream):
    read(reader, ANSWERS[0], file_path="/app/cart.py", limit=80)
    reader.work_until_rewritten()
    assert upstream.last.text.count(FILE) == 1 and ANSWERS[0] in upstream.last.text
