import gc
import json
import sys

import pytest

from tests.proxy.inspector import sample
from tests.support.agent import Agent
from tests.support.gateway import eventually
from trimtab.policies.conversation import Conversation, Item
from trimtab.policies.decision import Decision
from trimtab.proxy.inspector.buffer import TextBuffer, shortening


def watched(gateway, **options):
    """A buffer on this gateway, and a function that waits for so many requests and gives their conversations."""
    buffer, names = TextBuffer(**options), []
    gateway.services.bookkeeper.observers += [buffer.observe, lambda call, row: names.append(row.conversation)]
    return buffer, lambda count: eventually(lambda: len(names) >= count and names)


def reachable(root):
    found, waiting = {}, [root]
    while waiting:
        if id(value := waiting.pop()) not in found and not callable(value):
            found[id(value)] = value
            waiting += gc.get_referents(value)
    return found.values()


def test_it_holds_a_result_before_and_after(gateway, upstream, agent):
    buffer, seen = watched(gateway)
    sample.run(agent, "curl localhost/api", sample.listing("a"))
    agent.send()
    name = seen(2)[0]
    [change] = buffer.changes(name).values()
    assert (change.label, change.causes) == ("shell curl localhost/api", ("compact_json",))
    assert change.before.head == sample.listing("a")
    assert change.after.head == next(text for kind, text, _ in upstream.last.blocks if kind == "result")
    assert buffer.outline(name).title == "Find out why the totals are wrong."
    assert buffer.changes("another") == {}


def test_each_result_is_copied_once_through_retries_and_forks(gateway, upstream, monkeypatch):
    copied = []
    monkeypatch.setattr(
        "trimtab.proxy.inspector.buffer.shortening", lambda *given: copied.append(given[1]) or shortening(*given)
    )
    gateway.services.bookkeeper.observers.clear()
    buffer, seen = watched(gateway)
    agent = Agent(gateway, upstream, "chat").user("Go.")
    sample.run(agent, "curl first", sample.listing("first"))
    fork = agent.fork()
    for number in range(3):
        sample.run(agent, f"curl {number}", sample.listing(str(number)))
        agent.post()
    sample.run(fork, "curl forked", sample.listing("forked"))
    fork.send()
    labels = [change.label for change in buffer.changes(seen(9)[0]).values()]
    assert labels == [f"shell curl {name}" for name in ("forked", 2, 1, 0, "first")]
    assert len(copied) == 5


@pytest.mark.parametrize("letter", ["a", "😀"])
def test_it_stays_within_its_bound_and_keeps_no_request(gateway, upstream, letter):
    buffer, seen = watched(gateway, most_bytes=300_000)
    for number in range(25):
        agent = Agent(gateway, upstream, "chat").user(f"Task {number}")
        rows = [{"id": row, "name": letter * 20} for row in range(400)]
        sample.run(agent, "curl localhost/api", json.dumps(rows, indent=2, ensure_ascii=False))
        agent.send()
    names = seen(50)
    held = reachable(buffer)
    assert sum(map(sys.getsizeof, held)) < 300_000
    assert not [value for value in held if isinstance(value, Item | Conversation | Decision)]
    assert buffer.changes(names[0]) == {}
    assert buffer.outline(names[0]).title == "Task 0"
    [change] = buffer.changes(names[-1]).values()
    assert change.before.skipped > 0
    assert change.before.tail.endswith("}\n]")


def test_evicted_tasks_stay_listed_with_the_notes_that_replaced_them(start, upstream):
    gateway = start(mode="aggressive")
    buffer, seen = watched(gateway)
    sample.converse(gateway, upstream)
    name = seen(len(upstream.received) - 1)[0]
    tasks = [task for task in buffer.outline(name).tasks if not task.part]
    assert [task.objective for task in tasks] == list(sample.TASKS.values())
    assert (tasks[0].state, tasks[-1].state) == ("evicted", "active")
    notes = [change for change in buffer.changes(name).values() if change.folded]
    assert any(sample.TASKS["invoice"] in note.before.head for note in notes)
    assert all(note.after.head.partition("]")[0] in upstream.last.text for note in notes)
