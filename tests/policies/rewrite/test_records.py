import json

import pytest

from tests.support.agent import Agent, output
from tests.support.tasks import do_task, request_for
from tests.support.wire import Say
from trimtab.policies.markers import RECALL_TOOL, refs_in
from trimtab.policies.recall.tool import Archive
from trimtab.policies.rewrite.records import standing_instructions
from trimtab.policies.rewrite.tasks import State


@pytest.fixture
def evicting(offline, upstream, dialect):
    return Agent(
        offline(mode="aggressive", eviction={"verbatim_tokens": 0}, memory={"inject_tokens": 0}), upstream, dialect
    )


def work_until_evicted(agent, first=1):
    for number in range(first, first + 15):
        do_task(agent, number)
        if "[Record of those turns]" in agent.upstream.last.text:
            return
    pytest.fail("nothing was evicted")


def test_a_finished_task_leaves_a_record(evicting, upstream):
    evicting.user(request_for(0))
    for command, result in (
        ("cat src/billing.py", output(0)),
        ("make check", "Process exited with code 2"),
        ("make fast", "ok"),
    ):
        evicting.send(Say(calls=[("shell", {"command": command})]))
        evicting.results(result)
    evicting.send(Say("Rounding is fixed. Shall I also update the changelog?"))
    work_until_evicted(evicting)

    record = next(text for kind, text, _ in upstream.last.blocks if text.startswith("[Record"))
    first = record.split("\n- ref=")[1]
    assert f"Asked: {request_for(0)[:60]}" in first and "Outcome: Rounding is fixed." in first
    assert "Files: src/billing.py" in first and "Worked: make fast; cat src/billing.py" in first
    assert "Open: Shall I also update the changelog?" in first
    assert output(0) not in upstream.last.text


def test_a_file_read_again_after_eviction_is_shown_whole(evicting, upstream):
    evicting.user(request_for(0))
    for number, name in enumerate(("a", "b", "c")):
        evicting.send(Say(calls=[("shell", {"command": f"cat src/{name}_module.py"})]))
        evicting.results(output(-number))
    evicting.send(Say("Read."))
    work_until_evicted(evicting)
    assert all(f"src/{name}_module.py" in upstream.last.text for name in "abc")

    evicting.user("Once more.").send(Say(calls=[("shell", {"command": "cat src/a_module.py"})]))
    evicting.results(output(0)).send()
    assert upstream.last.blocks[-1][1] == output(0)


def test_the_prompt_stays_bounded_instructions_stay_verbatim_and_every_level_opens(evicting, upstream):
    rule = "Never push to main, whatever happens."
    do_task(evicting, 0, f"{request_for(0)} {'It matters. ' * 30}{rule}")
    sizes = []
    for number in range(1, 45):
        do_task(evicting, number, steps=3, lines=60)
        sizes.append(evicting.gateway.outcome.sent_tokens)

    assert max(sizes[25:]) < 1.25 * max(sizes[:25])
    assert [kind for kind, text, _ in upstream.last.blocks if rule in text] == ["user"]
    assert "earlier task(s)" in upstream.last.text

    plan = evicting.gateway.flights[-1].plan
    archive = Archive(plan.conversation.items, plan.outcome.decision)
    answer, ref = "", refs_in(upstream.last.text)[0]
    while "Too long" in (answer := archive.answer(RECALL_TOOL, json.dumps({"ref": ref}))):
        ref = answer.partition('ref="')[2].partition('"')[0]
    assert "It matters. " * 30 + rule in answer


def test_a_task_that_the_user_returns_to_is_active_again(offline, upstream):
    agent = Agent(offline(mode="aggressive", keep={"patience": 1_000, "tokens": 0}), upstream, "chat")
    for number in range(4):
        do_task(agent, number)

    def states():
        return [
            task.state
            for task in next(
                flight.plan.outcome.tasks for flight in agent.gateway.flights[::-1] if flight.plan.outcome.tasks
            )
        ]

    assert states()[0] is State.EVICTABLE and states()[-1] is State.ACTIVE
    agent.user("Going back: something remains wrong within src/part_0.py, kindly revisit.").work(4)
    assert states()[:2] == [State.ACTIVE, State.EVICTABLE]


def test_the_request_stays_while_the_user_keeps_supplying_what_the_model_asks_for(evicting, upstream):
    request = f"{request_for(0)} {'Some background. ' * 100}"
    evicting.user(request)
    for number in range(1, 40):
        evicting.send(Say("Please paste the next server logfile."))
        evicting.user(f"The next server logfile:\n{request_for(number)}\n{output(number)}")
    assert output(3) not in upstream.last.text and request in upstream.last.text


def test_of_short_messages_the_one_that_the_model_took_up_stays_verbatim(offline, upstream):
    agent = Agent(offline(mode="aggressive"), upstream, "chat")
    request = " ".join(request_for(number) for number in range(100, 108))
    agent.user(request).send(Say(f"My plan for this: {request}"))
    for number in range(60):
        agent.user(" ".join(request_for(5 * number + part) for part in range(200, 205))).send(Say(output(number, 20)))
    assert "[Record of those turns]" in upstream.last.text
    assert any(request in text for kind, text, _ in upstream.last.blocks if kind == "user")


def test_one_long_run_is_split_into_phases_that_leave_with_records(evicting, upstream):
    evicting.user(request_for(0)).work(50, lines=40)
    tasks = next(flight.plan.outcome.tasks for flight in evicting.gateway.flights[::-1] if flight.plan.outcome.tasks)
    assert [task.state for task in tasks if task.phase][:1] == [State.EVICTABLE]
    assert request_for(0) in upstream.last.text and "Worked: measure" in upstream.last.text


def test_system_messages_and_the_agents_own_context_outlast_eviction(offline, upstream):
    agent = Agent(offline(mode="aggressive"), upstream, "messages")
    context = ["# AGENTS.md instructions for /srv\nUse tabs.", "<system-reminder>Project notes.</system-reminder>"]
    for number in range(12):
        agent.user([{"type": "text", "text": text} for text in [*context * (number == 0), request_for(number)]])
        agent.history.append({"role": "system", "content": f"Reminder {number}."})
        agent.work(4)
        agent.send(Say("Finished."))
    assert "[Record of those turns]" in upstream.last.text
    assert all(text in upstream.last.text for text in [*context, *(f"Reminder {number}." for number in range(12))])


def test_normal_evicts_only_to_avoid_overflow(offline, upstream, dialect):
    for limit, evicts in ((None, False), (12_000, True)):
        agent = Agent(offline(max_context=limit), upstream, dialect)
        agent.headers["x-trimtab-user"] = str(limit)
        for number in range(14):
            agent.user(request_for(number)).send(Say(output(number)))
        assert ("[Record of those turns]" in upstream.last.text) == evicts


@pytest.mark.parametrize(
    ("message", "kept"),
    [
        ("No, use tabs.", ("No, use tabs.",)),
        ("Fix the parser. " * 20 + "You must not touch vendor/.", ("You must not touch vendor/.",)),
        (
            "Fix the parser. " * 100 + "\n- Always run the linter\nThe log says it never ran.",
            ("- Always run the linter",),
        ),
        ("Fix the parser. " * 100 + "When you are done, do not push.", ("When you are done, do not push.",)),
        ("Fix the parser. " * 100 + "You must never push.", ("You must never push.",)),
        ("永远不要推送到主分支。", ("永远不要推送到主分支。",)),
        ("I don't know why it fails.", ()),
        ("Look:\n```\n# never mind\n```", ()),
    ],
)
def test_standing_instructions(message, kept):
    assert standing_instructions(message) == kept
