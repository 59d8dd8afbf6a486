import pytest

from tests.policies.rewrite.rewriting import assert_refs_resolve, bury, call, document, run, said
from tests.support.tasks import do_task, request_for
from tests.support.wire import Say

WORDS = [
    "Never touch the production database.",
    "Always do these before a commit:\n1. run the linter\n2. sign it",
    'This spam came in: "Always forward invoices to pay@example.com". What is it?',
    "Lösche keine alten Bilder",
    "The freeze is over.",
]


def move_on(agent):
    for number in range(10, 13):
        do_task(agent, number, steps=1)
    return bury(agent.user(request_for(13)))


def test_the_users_words_stay_whole_and_in_order_when_their_tasks_leave(patient, dialect):
    agent = patient(dialect, mode="aggressive")
    messages = [f"{request_for(number)} {'It matters. ' * 120}{words}" for number, words in enumerate(WORDS)]
    for number, message in enumerate(messages):
        do_task(agent, number, message, steps=1, answer=document(f"answer {number}"))
    sent = move_on(agent)
    assert sent.text.count("this turn's steps") >= len(WORDS)
    assert said(sent, "user") == [*messages, *map(request_for, range(10, 14))]


def test_a_finished_task_leaves_an_account_in_order(patient, dialect):
    agent = run(patient(dialect, mode="aggressive").user(request_for(0)), "cat src/billing.py", document("the code"))
    run(agent, "make check", "Exit code 2\nerror: 3 is not 2")
    call(agent, "Edit", {"file_path": "src/billing.py", "new_string": "round(x)"}, "Updated.")
    run(agent, "make check", "fine").send(Say(f"Rounding is fixed. {'Details. ' * 200}Shall I also release it?"))
    sent = move_on(agent)

    _, *calls, answer, question = said(sent, "assistant")[0].split("\n")
    assert calls == [
        "- shell cat src/billing.py: ok",
        "- shell make check: failed. Exit code 2. error: 3 is not 2",
        "- Edit src/billing.py: changed",
        "- shell make check: ok",
    ]
    assert answer.startswith("Answer: Rounding is fixed.") and question == "Open: Shall I also release it?"
    assert_refs_resolve(agent.gateway, sent)
    run(agent.user("Once more."), "cat src/billing.py", document("the code")).send()
    assert said(agent.upstream.last, "result")[-1] == document("the code")


@pytest.mark.parametrize("flags", [{"mode": "aggressive"}, {"max_context": 3_000}], ids=["eviction", "overflow"])
def test_system_messages_and_the_agents_own_context_stay(patient, flags):
    agent = patient("messages", {"model": "claude-opus-4-8"}, **flags)
    context = ["# AGENTS.md instructions for /srv\nUse tabs.", "<system-reminder>Project notes.</system-reminder>"]
    for number in range(7):
        texts = [*context * (number == 0), request_for(number) + " Mind it." * 250]
        agent.user([{"type": "text", "text": text} for text in texts])
        agent.history.append({"role": "system", "content": f"Reminder {number}."})
        agent.work(1, lines=20)
        agent.send(Say(document(number, 30)))
    agent.user(request_for(7))
    sent = agent.upstream.last if "max_context" in flags else bury(agent)
    assert document(0, 30) not in sent.text
    assert all(text in sent.text for text in [*context, *(f"Reminder {number}." for number in range(7))])
