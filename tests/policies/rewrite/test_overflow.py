import pytest

from tests.policies.rewrite.rewriting import (
    assert_pointers_have_sources,
    assert_refs_resolve,
    call,
    document,
    overlapping,
    run,
    said,
)
from tests.support import wire
from tests.support.agent import BOUND, Agent, output
from tests.support.tasks import request_for
from tests.support.text_agents import IMAGE
from tests.support.wire import Say
from trimtab.policies.markers import refs_in, resolve

LIMIT = 8_000
FORCED = {"chat": "required", "responses": "required", "messages": {"type": "any"}}


@pytest.fixture
def tight(patient, upstream):
    """Makes an agent, all of whose prompts have to fit by the provider's count."""
    yield lambda *arguments, **flags: patient(*arguments, max_context=LIMIT, **flags)
    assert max(tokens for tokens, _ in upstream.usages) <= LIMIT


@pytest.mark.parametrize("result", [output, overlapping])
@pytest.mark.parametrize("count", [1, 6, 40])
def test_the_newest_results_share_the_room(tight, upstream, dialect, count, result):
    agent = tight(dialect).user("Go.")
    agent.send(Say(calls=[("shell", {"command": f"measure {number}"}) for number in range(count)]))
    agent.results(*(result(number) + f"\n{document(number, 900 // count)}" for number in range(count))).send()
    assert sum("to fit the context window" in text for text in said(upstream.last, "result")) == count
    whole = {line for _, text, _ in wire.blocks(dialect, agent.body()) for line in text.split("\n")}
    assert all(line in whole or "[trimtab" in line for line in upstream.last.text.split("\n"))
    assert_refs_resolve(agent.gateway, upstream.last)
    assert_pointers_have_sources(upstream.last)


def test_copies_of_one_large_result_fit_although_each_would_point_to_another(tight, upstream):
    agent = tight().user("Go.")
    agent.send(Say(calls=[("shell", {"command": f"measure {number}"}) for number in range(8)]))
    agent.results(*[output(0, 700)] * 8).send()
    assert_pointers_have_sources(upstream.last)


def test_a_file_that_came_back_for_a_second_read_is_cut_as_itself(tight, upstream):
    agent, file = tight().user("Go."), output(0, 700)
    call(agent, "Read", {"path": "a.py"}, file).work(2)
    call(agent, "Read", {"path": "a.py"}, "File unchanged since last read.").send()
    answer = said(upstream.last, "result")[-1]
    assert answer.startswith(file[:200]) and answer.endswith(file[-200:])
    items = agent.gateway.flights[-1].plan.conversation.items
    assert items[resolve(items, *refs_in(answer)).start].text == file


def test_a_long_newest_call_is_shortened_and_nothing_older(tight, upstream, dialect):
    agent = run(tight(dialect).user("Implement SPEC.md"), "cat SPEC.md", document("the specification"))
    call(agent, "Write", {"file_path": "src/cart.py", "content": output(0, 1_200)}, "Created.").send()
    assert "src/cart.py" in upstream.last.text and document("the specification") in upstream.last.text


def test_a_forced_tool_choice_does_not_bring_the_whole_history_back(tight, upstream, dialect):
    agent = tight(dialect).user("Go.")
    outputs = agent.work(10)
    agent.send(tool_choice=FORCED[dialect])
    assert outputs[-1] in upstream.last.text


@pytest.mark.parametrize(
    ("dialect", "fields"),
    [*BOUND.items(), ("messages", {"model": BOUND["messages"]["model"]}), ("messages", {}), ("responses", {})],
)
def test_a_turn_with_signed_thinking_fits(tight, upstream, dialect, fields):
    agent = tight(dialect, fields).user("Go.")
    outputs = agent.work(14, thinking="Let me see. " * 200)
    agent.send()
    assert outputs[-1] in upstream.last.text and agent.gateway.outcome.sent_tokens <= LIMIT
    upstream.dropped.clear()


def test_one_long_prompt_keeps_its_brief_and_an_account_of_the_files_changed(tight, upstream, dialect):
    agent = run(tight(dialect).user("Implement SPEC.md"), "cat SPEC.md", document("the specification"))
    run(agent, "ls", "src")
    call(agent, "Edit", {"file_path": "src/cart.py"}, "Updated.")
    for batch in range(16):
        agent.send(Say(calls=[("shell", {"command": f"measure {batch} {part}"}) for part in range(8)]))
        agent.results(*(output(8 * batch + part, 12) for part in range(8)))
    sent = upstream.last
    assert said(sent, "user") == ["Implement SPEC.md"] and document("the specification") in sent.text
    assert said(sent, "result")[1].startswith("src\n\n[trimtab omitted your next")
    assert "not output of the call above" in sent.text and "which changed src/cart.py" in sent.text
    assert_refs_resolve(agent.gateway, sent)


def test_the_models_answers_go_before_the_users_words(tight, upstream, dialect):
    agent = tight(dialect)
    for number in range(6):
        agent.user(request_for(number)).send(Say(output(number, 300)))
    assert said(upstream.last, "user") == list(map(request_for, range(6)))


def test_an_old_paste_is_shortened_before_any_message_leaves(tight, upstream):
    agent = tight()
    for message in ("Never push.", f"Why this?\n{output(0, 450)}\nBe brief.", output(1, 300)):
        agent.user(message).send()
    first, paste, last = said(upstream.last, "user")
    assert (first, last) == ("Never push.", output(1, 300))
    assert paste.startswith("Why this?") and paste.endswith("Be brief.") and "to fit the context window" in paste


def test_at_last_the_oldest_messages_leave_whole_and_with_a_note(tight, upstream, dialect):
    agent, messages = tight(dialect), [document(number) for number in range(16)]
    for message in messages:
        agent.user(message).send()
    note, *rest = said(upstream.last, "user")
    assert rest == messages[-len(rest) :] and f"with {len(messages) - len(rest)} of my messages" in note
    assert_refs_resolve(agent.gateway, upstream.last)


def test_a_series_of_screenshots_fits(tight):
    agent = tight().user("Go.")
    for _ in range(15):
        agent.work(1, lines=1)
        agent.user([IMAGE])
    assert max(flight.plan.outcome.sent_tokens for flight in agent.gateway.flights) <= LIMIT
    assert agent.gateway.rewrites


def test_screenshots_with_captions_leave_before_any_words_and_the_opening_picture_last(tight, upstream):
    agent = tight().user([{"type": "text", "text": "Make it look like this."}, IMAGE])
    for number in range(15):
        agent.send(Say(f"click({number}, 4)"))
        agent.user([{"type": "text", "text": f"The screen after click {number}:"}, IMAGE])
    agent.send()
    sent = upstream.last
    assert sent.body["messages"][1] == agent.history[0] and sent.body["messages"][-1] == agent.history[-2]
    assert all(f"click({number}, 4)" in sent.text and f"click {number}:" in sent.text for number in range(15))
    assert agent.gateway.outcome.sent_tokens <= LIMIT
    assert_refs_resolve(agent.gateway, sent)


def test_one_large_image_counts_as_a_small_allowance(tight):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "QUJD" * 1_000_000}}
    agent = tight().user([{"type": "text", "text": "What is this?"}, image])
    agent.work(2)
    assert agent.gateway.outcome.sent_tokens > 1_000 and not agent.gateway.rewrites


def test_a_compaction_request_that_only_just_fits_is_not_cut(tight, upstream):
    agent = tight().user("Go.")
    outputs = agent.work(4, lines=130)
    agent.send()
    padding = "." * 4 * (LIMIT - 250 - agent.gateway.outcome.sent_tokens)
    agent.user(f"You are performing a CONTEXT CHECKPOINT COMPACTION{padding}").send()
    assert all(text in upstream.last.text for text in outputs)


@pytest.mark.parametrize("mode", ["conservative", "normal"])
def test_what_cannot_fit_gets_the_providers_kind_of_error(start, upstream, dialect, mode):
    response = Agent(start(max_context=LIMIT, mode=mode), upstream, dialect).user(output(0, 1_000)).post()
    error = response.json()["error"]
    assert response.status_code == 400 and not upstream.received
    if dialect == "messages":
        assert error["message"].startswith("prompt is too long")
    else:
        assert error["code"] == "context_length_exceeded"
