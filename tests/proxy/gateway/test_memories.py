import base64
import json

import pytest
import sqlalchemy as sql

from tests.support.agent import Agent
from tests.support.memory import texts
from tests.support.tasks import do_task, request_for
from tests.support.upstream import Upstream
from tests.support.wire import Say
from trimtab.adapters.store.database import StoreError
from trimtab.adapters.store.decisions import decisions
from trimtab.policies.markers import RECALL_TOOL
from trimtab.policies.memory.spaces import EVERYONE

FACT = "The staging database of the harbour service listens on port 6543."
OTHER_FACT = "Invoices for the lighthouse account are archived every Thursday."
QUESTION = "Which port does the staging database of the harbour service listen on?"


def teach(agent):
    """Both facts are said late in a long answer, so that no record repeats them, and are then evicted."""
    for number, fact in enumerate((FACT, OTHER_FACT)):
        do_task(agent, number, answer=f"{'All of this went well enough. ' * 30}\n{fact}")
    for number in range(2, 5):
        do_task(agent, number)
    do_task(agent.lose_cache(), 5, steps=1)
    assert FACT not in agent.upstream.last.text and OTHER_FACT not in agent.upstream.last.text
    return agent


def agent_of(gateway, upstream, dialect="chat", system="Be careful.", **headers):
    agent = Agent(gateway, upstream, dialect, system)
    agent.headers |= {name.replace("_", "-"): value for name, value in headers.items()}
    return agent


def remembers(agent):
    agent.user(QUESTION).send()
    return FACT in agent.upstream.last.text


def test_memories_are_attached_to_the_question_and_replayed_unchanged(offline, upstream, dialect):
    agent = teach(agent_of(offline(mode="aggressive", keep={"least_saving": 6_000}), upstream, dialect))

    assert remembers(agent)
    asked = upstream.last
    assert asked.blocks[-1][0] == "user" and FACT in asked.blocks[-1][1]

    agent.user("When are invoices for the lighthouse account archived?").send()
    assert OTHER_FACT in upstream.last.blocks[-1][1]
    assert upstream.last.extends(asked) or agent.gateway.outcome.rewrite

    agent.user(request_for(99)).send()
    assert upstream.last.blocks[-1][1] == request_for(99), "nothing relevant, nothing attached"


def test_recalled_text_is_never_ingested_again(offline, upstream):
    agent = teach(agent_of(offline(mode="aggressive"), upstream, x_trimtab_user="ada"))
    for number in range(20, 30):
        remembers(agent)
        do_task(agent, number)
    entries = agent.gateway.services.memory.entries(EVERYONE, limit=10_000)
    assert sum(FACT in entry.text for entry in entries) == 1


def test_without_an_identity_memory_stays_within_its_lineage(offline, upstream):
    gateway = offline(mode="aggressive")
    teach(agent_of(gateway, upstream))
    stranger = agent_of(gateway, upstream)
    stranger.user(request_for(0)).send()
    assert not remembers(stranger)


def test_memory_crosses_conversations_only_under_the_same_identity_and_credential(offline, upstream):
    gateway = offline(mode="aggressive")
    ada = {"x_trimtab_user": "ada", "x_trimtab_project": "shop"}
    teach(agent_of(gateway, upstream, **ada))

    assert remembers(agent_of(gateway, upstream, **ada))
    for other in (
        {},
        ada | {"x_trimtab_user": "bob"},
        ada | {"x_trimtab_project": "blog"},
        ada | {"authorization": "x"},
    ):
        assert not remembers(agent_of(gateway, upstream, **other))


def test_the_end_user_field_is_an_identity(offline, upstream):
    gateway = offline(mode="aggressive")
    teach(Agent(gateway, upstream, "chat", user="ada"))
    assert remembers(Agent(gateway, upstream, "chat", user="ada"))
    assert not remembers(Agent(gateway, upstream, "chat", user="bob"))


def test_the_project_can_be_the_working_directory_that_the_agent_states(offline, upstream):
    gateway = offline(mode="aggressive", user="ada", project="auto")
    teach(agent_of(gateway, upstream, system="Working directory: /srv/shop"))
    assert remembers(agent_of(gateway, upstream, system="Working directory: /srv/shop"))
    for system in (
        "Working directory: /srv/blog",
        "Hello.",
        "Working directory: /srv/shop\nWorking directory: /srv/blog",
    ):
        assert not remembers(agent_of(gateway, upstream, system=system))


def test_a_thread_keeps_its_memory_through_the_clients_own_compaction(offline, upstream):
    gateway = offline(mode="aggressive")
    teach(agent_of(gateway, upstream, thread_id="one"))
    assert remembers(agent_of(gateway, upstream, thread_id="one").user("A summary of earlier work."))
    assert not remembers(agent_of(gateway, upstream, thread_id="two").user("A summary of earlier work."))


def test_a_rotating_token_keeps_its_memory_but_a_forged_one_cannot_read_it(start, upstream, request):
    def token(signature):
        claims = base64.urlsafe_b64encode(json.dumps({"iss": "issuer", "sub": "ada"}).encode()).decode().rstrip("=")
        return {"authorization": f"Bearer head.{claims}.{signature}", "x-trimtab-user": "ada"}

    def searches(signature):
        return (
            FACT in gateway.http.post("/trimtab/memory/search", json={"query": QUESTION}, headers=token(signature)).text
        )

    lax = Upstream()
    request.addfinalizer(lax.close)
    gateway = start(mode="aggressive", routes={"local": {"upstream": lax.url}})
    teach(agent_of(gateway, upstream, **token("first")))
    assert remembers(agent_of(gateway, upstream, **token("second")))
    # The first history is the owner's own, to which a memory has been attached.
    for question in (QUESTION, f"{QUESTION} Please."):
        body = agent_of(gateway, lax).user(question).body()
        assert gateway.http.post("/via/local/v1/chat/completions", json=body, headers=token("forged")).is_success
        assert FACT not in lax.last.text
    assert searches("second") and not searches("forged")


def test_the_recall_tool_searches_memory_too(start, upstream):
    gateway = start(mode="aggressive", memory={"inject_tokens": 0})
    teach(agent_of(gateway, upstream, x_trimtab_user="ada"))
    agent = agent_of(gateway, upstream, x_trimtab_user="ada").user("Another day.")
    agent.work_until_rewritten()
    agent.send(Say(calls=[(RECALL_TOOL, {"query": "harbour staging port"})]), Say("6543."))
    assert FACT in upstream.last.blocks[-1][1]


def test_nothing_leaves_the_prompt_that_memory_could_not_keep(start, upstream, monkeypatch):
    def full(*arguments, **options):
        raise StoreError("the disk is full")

    gateway = start(mode="aggressive")
    monkeypatch.setattr(gateway.services.memory, "remember", full)
    outputs = agent_of(gateway, upstream).user("Go.").work(20)
    assert outputs[0] in upstream.last.text


def test_normal_keeps_nothing_in_memory(offline, upstream):
    agent = agent_of(offline(), upstream, x_trimtab_user="ada").user("Go.")
    agent.work_until_rewritten()
    assert agent.gateway.services.memory.entries(EVERYONE) == []


def held(gateway, text=""):
    entries = gateway.services.memory.entries(EVERYONE, limit=10_000)[::-1]
    return [entry for entry in entries if text in entry.text]


def test_entries_name_the_conversation_that_the_ledger_knows(start, upstream):
    gateway = start(mode="aggressive")
    teach(agent_of(gateway, upstream))
    assert {entry.conversation for entry in held(gateway)} == {row.conversation for row in gateway.rows(1)}


@pytest.mark.parametrize("second", [{"thread-id": "two"}, {}])
def test_threads_that_part_keep_their_common_past_and_nothing_later(offline, upstream, second):
    one = teach(agent_of(offline(mode="aggressive"), upstream, thread_id="one"))
    two = one.fork()
    two.headers = {"authorization": "Bearer sk-test"} | second
    secret, question = "The vault of the quarry opens with 7731.", "What does the vault of the quarry open with?"
    do_task(one, 30, answer=f"{'All of this went well enough. ' * 30}\n{secret}")
    for number in range(31, 36):
        do_task(one.lose_cache(), number)
    assert secret not in upstream.last.text

    two.user(question).send()
    assert secret not in upstream.last.text
    assert remembers(two)
    one.user(question).send()
    assert secret in upstream.last.text


def test_forgetting_a_turn_takes_the_copy_of_a_thread_that_parted(offline, upstream):
    gateway = offline(mode="aggressive")
    agent = teach(agent_of(gateway, upstream, thread_id="one"))
    change_threads(agent)
    assert remembers(agent)
    first, _ = held(gateway, FACT)
    gateway.services.memory.forget(EVERYONE, [first.id])
    assert not held(gateway, FACT)


def test_what_one_thread_recalled_is_not_replayed_to_another_with_the_same_history(start, upstream):
    gateway = start(mode="aggressive", memory={"inject_tokens": 0})
    teach(agent_of(gateway, upstream, thread_id="one"))
    one = agent_of(gateway, upstream, thread_id="one").user("A summary of earlier work.")
    one.work_until_rewritten()
    one.send(Say(calls=[(RECALL_TOOL, {"query": "harbour staging port"})]), Say("I see."))
    two = one.fork()
    two.headers["thread-id"] = "two"
    one.user("Go on.").send()
    assert FACT in upstream.last.text
    two.user("Go on.").send()
    assert FACT not in upstream.last.text


@pytest.mark.parametrize(("thread", "shown"), [("one", True), ("two", False)])
def test_a_late_rewrite_shows_its_memories_to_no_other_thread(offline, upstream, thread, shown):
    gateway = offline(mode="aggressive", keep={"least_saving": 6_000})
    teach(agent_of(gateway, upstream, thread_id="one"))
    agent = agent_of(gateway, upstream, thread_id="one")
    assert remembers(agent)
    agent.user("Go on.")
    for _ in range(30):
        gateway.misses_deadline = True
        agent.work(1)
    agent.headers["thread-id"] = thread
    agent.send()
    assert gateway.outcome.rewrite and gateway.outcome.took_up_late == shown
    assert (FACT in upstream.last.text) == shown


def test_callers_that_differ_in_an_unlisted_key_header_have_their_own_memory(offline, upstream):
    gateway = offline(mode="aggressive")
    ada = {"x_trimtab_user": "ada", "ocp_apim_subscription_key": "first"}
    teach(agent_of(gateway, upstream, **ada, idempotency_key="1"))
    assert remembers(agent_of(gateway, upstream, **ada, idempotency_key="2"))
    assert not remembers(agent_of(gateway, upstream, **ada | {"ocp_apim_subscription_key": "second"}))
    assert not remembers(agent_of(gateway, upstream, x_trimtab_user="ada"))


@pytest.mark.parametrize("mode", ["normal", "conservative"])
def test_an_overflow_stores_nothing_unless_memory_is_on(offline, upstream, tmp_path, mode):
    gateway = offline(mode=mode, max_context=4_000, eviction={"on_overflow": True})
    agent = agent_of(gateway, upstream, x_trimtab_user="ada")
    for number in range(12):
        do_task(agent, number, steps=1, answer=f"{'All of this went well enough. ' * 60}\n{FACT}")
    assert any(fold.evicted for fold in gateway.outcome.decision.folds)
    assert gateway.services.memory.store.spaces(EVERYONE) == []
    assert not any(b"harbour" in file.read_bytes() for file in (tmp_path / "state").glob("*.db*"))


def change_a_word(agent):
    agent.history[0]["content"] += " Please."


def rewind(agent):
    opening = [at for at, message in enumerate(agent.history) if message["role"] == "user"][2]
    del agent.history[opening:]


def sweep(agent):
    with agent.gateway.services.database.transaction() as connection:
        connection.execute(sql.delete(decisions))
    agent.gateway = agent.gateway.restarted()


def change_threads(agent):
    agent.headers["thread-id"] = "another"


def resend(offline, agent, change):
    agent.gateway.restarted = lambda: offline(mode="aggressive")
    change(agent)
    for number in range(40, 44):
        do_task(agent.lose_cache(), number)
    assert FACT not in agent.upstream.last.text


@pytest.mark.parametrize("change", [change_a_word, rewind, sweep, change_threads])
def test_a_forgotten_turn_stays_forgotten_however_its_history_returns(offline, upstream, change):
    gateway = offline(mode="aggressive")
    agent = teach(agent_of(gateway, upstream))
    gateway.services.memory.forget(EVERYONE, [entry.id for entry in held(gateway, FACT)])
    resend(offline, agent, change)
    assert not held(gateway, FACT)
    assert remembers(teach(agent_of(gateway, upstream, authorization="Bearer another's")))


@pytest.mark.parametrize("change", [change_a_word, rewind, sweep])
def test_a_history_that_returns_is_not_stored_twice(offline, upstream, change):
    gateway = offline(mode="aggressive")
    resend(offline, teach(agent_of(gateway, upstream, x_trimtab_user="ada")), change)
    assert [len(held(gateway, text)) for text in (FACT, OTHER_FACT, request_for(1))] == [1, 1, 1]


@pytest.mark.parametrize("conversations", ["one", "several"])
def test_what_is_said_again_later_is_kept_as_the_latest(offline, upstream, conversations):
    gateway, said = offline(mode="aggressive"), ["I use tabs.", "I use spaces.", "I use tabs.", "I use spaces."]
    agent = agent_of(gateway, upstream, x_trimtab_user="ada")
    for turn, words in enumerate(said):
        if conversations == "several":
            agent = agent_of(gateway, upstream, x_trimtab_user="ada")
        agent.user(words).send(Say("Noted."))
        for number in range(3):
            do_task(agent.lose_cache(), 10 * turn + number)
    assert texts(held(gateway, "I use ")) == said


def test_a_finished_task_reaches_memory_while_its_answer_stays_in_the_prompt(offline, upstream):
    gateway = offline(mode="aggressive")
    agent = agent_of(gateway, upstream, x_trimtab_user="ada").user(request_for(0))
    agent.work_until_rewritten()
    agent.send(Say(FACT))
    agent.user(request_for(1)).send()
    assert FACT in upstream.last.text and not gateway.outcome.decision.folds
    assert texts(entry for entry in held(gateway) if entry.role != "tool") == [request_for(0), FACT]
    assert remembers(agent_of(gateway, upstream, x_trimtab_user="ada"))


@pytest.mark.parametrize("headers", [{"x_trimtab_user": "ada"}, {}])
def test_each_finished_task_is_queued_for_a_procedure_once_though_it_leaves_bit_by_bit(offline, upstream, headers):
    gateway = offline(mode="aggressive")
    gateway.services.helper_for = lambda tenant: None
    gateway.services.judge.prepare = lambda *arguments: None
    gateway.services.memory._has_helper = True
    agent = agent_of(gateway, upstream, **headers)
    for number in range(6):
        do_task(agent.lose_cache(), number)
    agent.lose_cache().user(request_for(6)).work(8)
    agent.lose_cache().work(1)
    assert gateway.services.memory.backlog(EVERYONE)["distill"] == 6
    assert [len(held(gateway, request_for(number))) for number in range(6)] == [1] * 6


def test_a_large_handover_is_stored_whole_before_it_is_all_indexed(offline, upstream, monkeypatch):
    monkeypatch.setattr("trimtab.proxy.gateway.memories.MOST_INDEXED", 10)
    gateway = offline(mode="aggressive")
    agent = teach(agent_of(gateway, upstream, x_trimtab_user="ada"))
    assert gateway.services.memory.backlog(EVERYONE)["index"] > 50 and held(gateway, "reading(1, 119)")
    assert remembers(agent), "what people said is indexed first"

    restarted = offline().services.memory
    restarted.finish_indexing(EVERYONE)
    assert "index" not in restarted.backlog(EVERYONE)
    assert "reading(101, 119)" in "".join(texts(restarted.search(EVERYONE, "101 119")))


def test_a_question_in_an_agents_envelope_gets_its_memory(offline, upstream):
    agent = teach(agent_of(offline(mode="aggressive", keep={"least_saving": 6_000}), upstream))
    info = json.dumps({"chat_id": "telegram:77", "sender": "Ana Lima", "group_subject": "Platform team standup"})

    agent.user(f"Conversation info: ⟦openclaw:ctx⟧\n```json\n{info}\n```\n\n{QUESTION}").send()

    assert FACT in upstream.last.text
