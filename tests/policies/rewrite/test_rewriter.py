import gzip
import json

import pytest

from tests.policies.rewrite.rewriting import (
    after_a_pause,
    assert_pointers_have_sources,
    assert_refs_resolve,
    bury,
    call,
    document,
    overlapping,
    run,
    said,
)
from tests.support import wire
from tests.support.agent import output
from tests.support.released import FIXTURES
from tests.support.tasks import do_task, request_for
from tests.support.wire import Say
from trimtab.adapters.store.database import FILE_NAME
from trimtab.policies.markers import refs_in
from trimtab.policies.pipeline import SUMMARY_NOTE

SUMMARISE = "You are performing a CONTEXT CHECKPOINT COMPACTION. Create a summary."


def test_every_call_stays_in_order_with_its_own_note(patient, dialect):
    agent = run(patient(dialect).user("Go."), "make check", f"Exit code 2\nerror: 3 is not 2\n{document('the log')}")
    call(agent, "Write", {"file_path": "src/cart.py", "content": document("the code")}, "Created.", text="I fix it.")
    sent = bury(agent)
    whole = wire.blocks(dialect, agent.body())[:-1]
    assert [(kind, name) for kind, _, name in sent.blocks if kind != "tool"] == [
        (kind, name) for kind, _, name in whole if kind != "tool"
    ]
    note, created, *_ = said(sent, "result")
    assert "Exit code 2. First error: error: 3 is not 2" in note and created == "Created."
    written = json.loads(said(sent, "call")[1].removeprefix("Write "))
    assert written["file_path"] == "src/cart.py" and refs_in(written["content"])
    assert sent.offers_recall
    assert_refs_resolve(agent.gateway, sent)


def test_a_shortened_call_keeps_the_unknown_fields_of_its_message(patient):
    agent, extra = patient().user("Go."), {"reasoning_content": "Hm.", "signature": "abc", "novel": {"a": 1}}
    call(agent, "Write", {"file_path": "a.py", "content": document("the code")}, "Created.").history[1] |= extra
    message = bury(agent).body["messages"][2]
    assert extra.items() <= message.items() and refs_in(json.dumps(message))


def test_a_step_with_a_server_side_call_stays(patient):
    agent = patient("responses").user("Go.")
    agent.send(Say(calls=[("shell", {"command": "ls"})], thinking="Hm."))
    agent.history.insert(-1, {"type": "web_search_call", "id": "ws_1", "status": "completed"})
    opening = list(agent.results(document("the list")).history)
    assert bury(agent).body["input"][: len(opening)] == opening


@pytest.mark.parametrize(
    ("message", "stays"),
    [
        ("<returncode>0</returncode>\n<output>\n{}\n</output>", False),
        ("{}", True),
        ("Here is my log:\n<tool_result>{}</tool_result>\nWhat is wrong?", True),
        ("<tool_output>{}</tool_output> Leave production alone. <tool_output>b</tool_output>", True),
    ],
)
def test_of_user_messages_only_wrapped_tool_output_leaves(patient, message, stays):
    agent = patient().user("Go.")
    agent.send(Say("```bash\nmake\n```"))
    assert (document("the log") in bury(agent.user(message.format(document("the log")))).text) == stays


@pytest.mark.parametrize("limit", [None, 8_000, 3_000])
def test_no_pointer_outlives_its_source(patient, upstream, dialect, limit):
    agent = patient(dialect, max_context=limit).user("Go.")
    for number in range(14):
        run(agent, f"measure {number}", overlapping(number))
    sent = after_a_pause(agent)
    assert overlapping(0) not in sent.text and any("not shown twice" in request.text for request in upstream.received)
    for request in upstream.received:
        assert_pointers_have_sources(request)


@pytest.mark.parametrize("pauses", [False, True])
def test_a_compaction_request_gets_the_cached_prompt_and_no_new_omission(patient, upstream, dialect, pauses):
    agent = patient(dialect).user("Go.")
    bury(agent)
    agent.user("On.").work(8)
    agent.send()
    cached = upstream.last
    agent.gateway.now += 100_000 * pauses
    agent.user(SUMMARISE).send()
    assert upstream.last.extends(cached) and refs_in(upstream.last.text) == refs_in(cached.text)
    assert upstream.last.text.partition(SUMMARISE)[2].strip() == SUMMARY_NOTE


@pytest.mark.parametrize("keeps_messages", [False, True])
def test_a_summary_keeps_no_dead_ref(patient, upstream, dialect, keeps_messages):
    agent = patient(dialect).user("Go.")
    note = said(bury(agent), "result")[0]
    del agent.history[keeps_messages:]
    agent.user(f'Summary: measured. {note} See trimtab_recall ref="{refs_in(note)[0]}".').work(2)
    assert all("Summary: measured." in sent.text and "ref=" not in sent.text for sent in upstream.received[-2:])


@pytest.mark.parametrize("limit", [None, 8_000])
@pytest.mark.parametrize("number", range(3), ids=wire.DIALECTS)
def test_a_conversation_that_the_release_edited_keeps_its_prefix_until_a_valid_rewrite(
    patient, upstream, tmp_path, unused_ids, number, limit
):
    (tmp_path / "state").mkdir()
    database, held = (FIXTURES / "0.1.0" / f"{name}.gz" for name in (FILE_NAME, "expected.json"))
    (tmp_path / "state" / FILE_NAME).write_bytes(gzip.decompress(database.read_bytes()))
    expected = json.loads(gzip.decompress(held.read_bytes()))
    stored, dialect = expected["requests"][number], wire.DIALECTS[number]

    def continued(**flags):
        agent = patient(dialect, **flags)
        agent.system, agent.headers = "Current time: 10:00\nBe careful.", stored["headers"]
        agent.history = list(stored["body"].get("input") or stored["body"]["messages"][dialect == "chat" :])
        agent.gateway.now = expected["time"]
        return agent

    agent = continued()
    agent.send()
    before = upstream.last
    assert [list(block) for block in before.blocks if block[0] != "tool"] == stored["sent"]
    assert_refs_resolve(agent.gateway, before)

    agent = continued(max_context=limit)
    agent.send()
    for task in range(10, 13):
        do_task(agent, task, steps=1)
    agent.user(request_for(13)).work(5)
    sent = after_a_pause(agent)
    assert output(1_001) not in sent.text
    assert_refs_resolve(agent.gateway, sent)
    assert all(request_for(task) in sent.text for task in range(6) if request_for(task) in before.text)
    assert all(f"part_{task}.py" in sent.text for task in range(6) if f"part_{task}.py" in before.text)
