import pytest

from tests.policies.rewrite.rewriting import bury, call, document, run, said
from tests.support.tasks import do_task, request_for
from tests.support.wire import Say, ToolCall

TEXT = document("the text")
REJECTED = (
    "The user doesn't want to proceed with this tool use. The tool use was rejected (eg. if it was a file edit, "
    "the new_string was NOT written to the file). To tell you how to proceed, the user said:\n"
)
ANSWERS = {
    "question": ("messages", "AskUserQuestion", {"questions": [{"question": "Which?"}]}, TEXT),
    "input": ("responses", "request_user_input", {"questions": [{"id": "which"}]}, TEXT),
    "rejected edit": ("messages", "Edit", {"file_path": "src/a.py", "new_string": document("new")}, REJECTED + TEXT),
}


@pytest.mark.parametrize("mode", ["normal", "aggressive"])
@pytest.mark.parametrize(("dialect", "tool", "arguments", "answer"), ANSWERS.values(), ids=ANSWERS)
def test_the_users_answer_outlasts_its_task(patient, mode, dialect, tool, arguments, answer):
    agent = call(patient(dialect, mode=mode).user(request_for(0)), tool, arguments, answer)
    agent.work(2)
    agent.send(Say(document("the report")))
    for number in range(1, 4):
        do_task(agent, number, steps=1)
    sent = bury(agent.user(request_for(4)))
    assert answer in said(sent, "result") and "trimtab" not in said(sent, "call")[0]
    assert ("this turn's steps" in sent.text) == (mode == "aggressive")


@pytest.mark.parametrize(
    ("request_text", "tool", "arguments", "stays"),
    [
        ("Implement SPEC.md", "shell", {"command": "cat SPEC.md"}, True),
        ("Do what the docs say.", "Read", {"file_path": "/srv/docs/billing.md"}, True),
        ("Implement openapi.yaml", "Read", {"file_path": "/srv/openapi.yaml"}, True),
        ("Fix the open bug.", "shell", {"command": "gh issue view 12 | tee issue.json"}, True),
        ("Fix the open bug.", "mcp__jira__get_issue", {"key": "PAY-12"}, True),
        ("Build https://example.com/rfc/7", "WebFetch", {"url": "https://example.com/rfc/7"}, True),
        ("Go.", "ExitPlanMode", {"plan": "Round first."}, True),
        ("Go.", "update_todo_list", {"todos": "Round first."}, True),
        ("Go.", "Skill", {"skill": "billing"}, True),
        ("Go.", "Agent", {"prompt": "Find where total > cart.limit"}, True),
        ("Go.", "Read", {"file_path": "/srv/cart.py"}, False),
        ("Go.", "shell", {"command": "grep -n round SPEC.md"}, False),
        ("Go.", "mcp__jira__list_issues", {}, False),
    ],
)
def test_a_brief_stays_whatever_tool_fetched_it(patient, request_text, tool, arguments, stays):
    assert (TEXT in bury(call(patient().user(request_text), tool, arguments, TEXT)).text) == stays


@pytest.mark.parametrize(
    ("script", "stays"),
    [
        ('text(await tools.exec_command({cmd: "cat SPEC.md"}))', True),
        ("text(await tools.request_user_input({questions}))", True),
        ("text(await tools.wait_agent({id}))", True),
        ('await tools.update_plan({plan}); text(await tools.exec_command({cmd: "make"}))', False),
    ],
)
def test_a_tool_is_known_inside_a_script(patient, script, stays):
    agent = patient("responses").user("Go.")
    agent.send(Say(calls=[ToolCall("exec", script, custom=True)]))
    agent.history.append({"type": "custom_tool_call_output", "call_id": agent.pending[0], "output": TEXT})
    assert (TEXT in bury(agent).text) == stays


@pytest.mark.parametrize("moves_on", [False, True])
def test_a_ticket_stays_until_other_work_follows_and_a_named_document_for_good(patient, moves_on):
    agent = run(patient().user("Fix the open bug, by SPEC.md"), "gh issue view 12", TEXT)
    run(agent, "cat SPEC.md", document("the specification"))
    for number, nudge in enumerate(["yes", "Go on.", "continue", "weiter"]):
        agent.send(Say("So far, so good."))
        agent.user(request_for(number) if moves_on else nudge)
    sent = bury(agent)
    assert document("the specification") in sent.text and (TEXT in sent.text) != moves_on


@pytest.mark.parametrize("same_files", [True, False])
@pytest.mark.parametrize(("tool", "arguments"), [("shell", {"command": "gh issue view 12"}), ("Skill", {"skill": "a"})])
def test_a_ticket_or_skill_stays_while_the_work_stays_on_its_files(patient, same_files, tool, arguments):
    agent = call(patient().user("Fix the open bug in the totals."), tool, arguments, TEXT)
    for number in range(7):
        call(agent, "Edit", {"file_path": "src/cart.py" if same_files else f"src/part_{number}.py"}, "Updated.")
        agent.send(Say("So far, so good."))
        agent.user(request_for(number))
    assert (TEXT in bury(agent).text) == same_files


def test_only_the_newest_list_of_things_to_do_stays(patient):
    agent = patient().user("Go.")
    for name in ("the old list", "the new list"):
        call(agent, "TodoWrite", {"todos": name}, document(name))
    sent = bury(agent)
    assert document("the new list") in sent.text and document("the old list") not in sent.text
