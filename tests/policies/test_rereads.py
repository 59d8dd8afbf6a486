import pytest

from tests.support.agent import Agent, output
from tests.support.wire import Say
from trimtab.policies.markers import RECALL_TOOL, refs_in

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


def test_what_the_user_said_meanwhile_stays_behind_the_file(reader, upstream):
    reader.work_until_rewritten()
    said = "\n\n<system-reminder>The user sent a new message: leave the tests alone.</system-reminder>"
    read(reader, ANSWERS[0] + said, limit=80, file_path="/app/cart.py")
    reader.send()
    assert upstream.last.blocks[-1][1] == FILE + said


def test_a_file_that_the_agent_has_lately_pointed_to_stays(reader, upstream):
    read(reader, ANSWERS[0], file_path="/app/cart.py", limit=80)
    reader.work_until_rewritten()
    assert upstream.last.text.count(FILE) == 1 and ANSWERS[0] in upstream.last.text


@pytest.mark.parametrize("other", ["/app/my cart.py", "/app/{my}cart.py"])
def test_a_file_with_a_like_name_is_not_taken_for_the_one_that_was_read(reader, upstream, other):
    read(reader, output(902, 80), file_path="/app/mycart.py")
    read(reader, output(903, 80), file_path=other)
    reader.work(6)
    reader.lose_cache().work(1)
    read(reader, ANSWERS[0], file_path="/app/mycart.py")
    reader.send()
    assert upstream.last.blocks[-1][1] == output(902, 80)


def test_the_images_of_a_file_that_came_back_can_be_recalled(gateway, upstream):
    plot = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "UElYRUxT"}}
    agent = Agent(gateway, upstream, "messages").user("Go.")
    read(agent, [{"type": "text", "text": FILE}, plot], file_path="/app/plots.ipynb")
    agent.work_until_rewritten()
    read(agent, ANSWERS[0], file_path="/app/plots.ipynb")
    agent.fork().send()
    answer = upstream.last.blocks[-1][1]
    assert answer.startswith(FILE) and "omitted 1 image(s)" in answer and b"UElYRUxT" not in upstream.last.raw

    agent.send(Say(calls=[(RECALL_TOOL, {"ref": refs_in(answer)[0]})]), Say("I see."))
    assert b"UElYRUxT" in upstream.last.raw
