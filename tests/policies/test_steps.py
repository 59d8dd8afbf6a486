import sys

import pytest

from tests.support.agent import Agent, output
from tests.support.wire import Say
from trimtab.policies.conversation import Item, Kind
from trimtab.policies.steps import calls_of, split_steps


def test_each_result_finds_the_nearest_call_with_its_id():
    first, other, again = (Item(Kind.CALL, call_id=name) for name in "aba")
    a, b = (Item(Kind.RESULT, call_id=name) for name in "ab")
    items = [first, other, b, a, again, a, Item(Kind.USER), a]
    assert calls_of(items, range(len(items))) == {2: other, 3: first, 5: again}
    assert calls_of(items, range(3, 4)) == {3: first}


def test_only_a_result_in_a_persons_message_is_answered_across_their_words():
    said = Item(Kind.ASSISTANT)
    items = [said, Item(Kind.RESULT), Item(Kind.USER), Item(Kind.RESULT), Item(Kind.RESULT, keyed_as=Kind.USER)]
    assert calls_of(items, range(len(items))) == {1: said, 4: said}


@pytest.mark.parametrize(("ids", "whole"), [(["a", "b"], True), (["a", "a"], False), (["", ""], False)])
def test_a_step_whose_results_cannot_be_told_apart_stays(ids, whole):
    items = [Item(kind, call_id=name) for kind in (Kind.CALL, Kind.RESULT) for name in ids]
    assert [step.whole for step in split_steps(items)] == [whole]


def lines_run(work):
    """A measure of work that does not depend on the machine."""
    count, earlier = 0, sys.gettrace()

    def trace(frame, event, argument):
        nonlocal count
        count += 1
        return trace if "/tests/" not in frame.f_code.co_filename else None

    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(earlier)
    return count


@pytest.mark.parametrize("dialect", ["chat", "messages"])
def test_the_work_for_a_step_grows_no_faster_than_its_calls(offline, upstream, dialect):
    def converse(width):
        agent = Agent(offline(keep={"patience": 1e9}), upstream, dialect).user("Go.")
        step = Say(calls=[("Read", {"path": f"part_{number}.py"}) for number in range(width)])
        files = [output(number, 10) for number in range(width)]
        agent.send(step)
        agent.results(*files).work(5)
        for answers in (files, ["File unchanged since last read."] * width):
            agent.lose_cache().send(step)
            agent.results(*answers)
        agent.send()
        assert upstream.last.text.count("[trimtab omitted") > width / 2

    assert lines_run(lambda: converse(240)) < 3 * lines_run(lambda: converse(80))
