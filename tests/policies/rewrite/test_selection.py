import json

import pytest

from tests.policies.rewrite.rewriting import after_a_pause, bury
from tests.support.agent import Agent
from tests.support.text_agents import IMAGE
from tests.support.wire import Say
from trimtab.policies.conversation import Item, Kind
from trimtab.policies.decision import Decision
from trimtab.policies.rewrite.history import History
from trimtab.policies.rewrite.options import KeepOptions
from trimtab.policies.rewrite.selection import select


def step(result, images=0, **arguments):
    text = json.dumps(arguments)
    return [
        Item(Kind.CALL, text, "id", "edit" if "new" in arguments else "tool", tokens=len(text) // 4),
        Item(Kind.RESULT, result, "id", tokens=500 + 1_200 * images, images=images),
    ]


def edit(path, lines=20):
    return step(f"edited {path} {lines}", path=path, new="return the_new_value + 1\n" * lines)


def filler(count):
    return [item for number in range(count) for item in step(f"fine {number}", command=f"true {number}")]


def stays(first, *later, room=500):
    """By default there is room for one old result."""
    history = History([*first, *(item for part in later for item in part)], Decision())
    return 1 in select(history, KeepOptions(steps=2, tokens=0, working_tokens=room), set()).working


def test_the_file_under_edit_stays_before_another():
    cart, other = step("source", path="src/cart.py"), step("other source", path="src/other.py")
    assert stays(cart, other, filler(8), edit("src/cart.py"))
    assert not stays(other, cart, filler(8), edit("src/cart.py"))


@pytest.mark.parametrize(
    "later",
    [step("newer source", path="src/cart.py"), step("source", file="src/cart.py"), edit("src/cart.py", lines=100)],
    ids=["read again", "same text", "overwritten"],
)
def test_a_read_that_something_replaces_goes_even_where_there_is_room(later):
    assert not stays(step("source", path="src/cart.py"), later, edit("src/cart.py"), filler(2), room=100_000)


def test_an_error_stays_until_its_command_is_run_again():
    failure = step("Process exited with code 1\nboom", command="make")
    assert stays(failure, filler(4))
    assert not stays(failure, step("ok", command="make"), filler(4))


def test_a_result_stays_while_later_calls_take_names_from_it():
    profile = step("orders: order_111 order_222 order_333", user="ada")
    uses = [step(f"shipped {number}", order=f"order_{number}") for number in (111, 222, 333)]
    assert stays(profile, *uses)
    assert not stays(profile, filler(3))


def test_as_shipped_nothing_leaves_under_40_000_tokens_and_20_000_stay(offline, upstream):
    agent = Agent(offline(keep=KeepOptions(enabled=True).model_dump()), upstream, "chat").user("Go.")
    outputs = agent.work(13, lines=230)
    after_a_pause(agent.fork())
    assert 36_000 < upstream.usages[-1][0] < 40_000
    assert not any("[trimtab omitted" in request.text for request in upstream.received)

    outputs += agent.work(2, lines=230)
    sent = after_a_pause(agent)
    gone = max(number for number, text in enumerate(outputs) if text not in sent.text)
    assert sum(map(len, outputs[gone + 1 :])) // 4 >= 19_800, "and the calls make up the rest"


@pytest.mark.parametrize("behind_results", [True, False])
def test_old_screenshots_leave_and_a_picture_that_the_user_showed_stays(patient, behind_results):
    agent = patient().user([{"type": "text", "text": "Make it look like this."}, IMAGE])
    for _ in range(8):
        agent.work(1, lines=1) if behind_results else agent.send(Say("click(3, 4)"))
        agent.user([IMAGE])
    agent.send()
    sent = bury(agent.user("Now the totals."))
    assert sent.body["messages"][1]["content"][1] == IMAGE
    assert (sent.text.count("<media>"), sent.text.count("omitted an image")) == (4, 5)
