import subprocess
import sys
import threading

import pytest
import sqlalchemy as sql

from tests.support.gateway import eventually
from tests.support.memory import ANA, day, restate, texts
from trimtab.adapters.memory import tables
from trimtab.adapters.store.database import Database
from trimtab.policies.helper import HelperError
from trimtab.policies.memory.model import Filters, FinishedTask, MemoryTurn
from trimtab.policies.memory.spaces import EVERYONE, Scope
from trimtab.proxy.memory import formats

PARIS = MemoryTurn("user", "My home town is Paris.", "Ana", day("2023-01-02"))
LYON = MemoryTurn("user", "My home town is Lyon.", "Ana", day("2024-01-02"))


@pytest.fixture(autouse=True)
def _short_pauses(monkeypatch):
    monkeypatch.setattr("trimtab.proxy.memory.worker.POLL_SECONDS", 0.05)
    monkeypatch.setattr("trimtab.proxy.memory.worker.REST_PER_WORK", 0)


@pytest.fixture
def memory(open_memory, models):
    models.script["Statements"] = restate
    return open_memory(helper=True)


def digested(memory, *turns, **more):
    memory.remember(ANA, turns, **more)
    memory.consolidate(ANA)


def of_kind(memory, kind):
    return memory.entries(ANA, 1000, filters=Filters(kinds=(kind,)))[::-1]


def verdict(name, merged=None):
    return lambda lines: {"verdicts": [{"number": 1, "verdict": name, "merged": merged}]}


def stored_text(database):
    with database.transaction() as connection:
        every = (tables.entries, tables.postings, tables.jobs, tables.forgotten)
        return repr([connection.execute(sql.select(table)).all() for table in every]).lower()


def test_a_fact_knows_its_time_speaker_topic_and_source(memory):
    digested(memory, PARIS, MemoryTurn("assistant", "Noted.", time=PARIS.time))
    (fact,) = of_kind(memory, "fact")
    (source,) = memory.detail(ANA, fact.id).sources
    assert (fact.weekday, fact.speaker, fact.category, fact.topic) == ("Monday", "Ana", "person", source.id)
    assert source.text == PARIS.text
    assert memory.backlog(ANA) == {}


def test_buffers_wait_until_they_are_full_or_the_space_is_idle(open_memory, models):
    models.script["Statements"] = restate
    memory = open_memory(helper=True, notes=False)
    memory.start()
    memory.remember(ANA, [MemoryTurn("user", f"Note {number}: " + f"word{number} " * 40) for number in range(40)])
    eventually(lambda: of_kind(memory, "fact"))
    assert 10 < len(models.asked("Statements")[0]) < 20
    memory.close()
    assert len(of_kind(memory, "fact")) < 40

    idle = open_memory(helper=True, notes=False, idle_seconds=0.01)
    idle.start()
    idle.remember(ANA, [MemoryTurn("user", "The last word.")])
    eventually(lambda: len(of_kind(idle, "fact")) == 41)


def test_the_extractor_reads_only_the_ends_of_long_output(memory, models):
    digested(memory, MemoryTurn("tool", "bash(make)\n" + "compiling a module\n" * 900 + "error: no rule for target"))
    ((first, last),) = models.asked("Statements")
    assert first["text"].startswith("bash(make)")
    assert last["text"].endswith("error: no rule for target")


@pytest.mark.parametrize("order", [(PARIS, LYON), (LYON, PARIS)])
def test_the_later_fact_supersedes_and_the_earlier_stays_as_history(memory, models, order):
    models.script["Verdicts"] = verdict("conflict")
    digested(memory, *order)
    lines = memory.recall(ANA, "Paris", 500).context.splitlines()
    assert f"fact from Ana: Fact: {LYON.text}" in lines
    assert f"Ana (partly outdated): {PARIS.text}" in lines
    assert not any(f"Fact: {PARIS.text}" in line for line in lines)
    (current,) = (fact for fact in of_kind(memory, "fact") if not fact.is_history)
    assert texts(memory.detail(ANA, current.id).history) == [f"Fact: {PARIS.text}"]


def test_a_tools_output_cannot_supersede_what_a_person_said(memory, models):
    models.script["Statements"] = lambda lines: restate([line | {"role": "user"} for line in lines])
    models.script["Verdicts"] = verdict("conflict")
    digested(memory, PARIS, MemoryTurn("tool", LYON.text, time=LYON.time))
    assert len(models.asked("Verdicts")) == 1
    assert [fact.is_history for fact in of_kind(memory, "fact")] == [False, False]


def test_merged_facts_part_again_when_one_is_forgotten(memory, models, tmp_path, database_url):
    models.script["Verdicts"] = verdict("same", "Fact: her home towns are Paris and Lyon.")
    digested(memory, PARIS, LYON)
    assert [fact.is_history for fact in of_kind(memory, "fact")] == [True, True, False]
    assert memory.forget(ANA, [of_kind(memory, "turn")[1].id]) == 3
    assert [(fact.text, fact.is_history) for fact in of_kind(memory, "fact")] == [(f"Fact: {PARIS.text}", False)]
    assert "lyon" not in stored_text(Database(tmp_path, database_url))


def test_a_merge_that_loses_what_the_facts_said_is_refused(memory, models):
    models.script["Verdicts"] = verdict("same", "anyOf [{")
    digested(memory, PARIS, LYON)
    assert [fact.is_history for fact in of_kind(memory, "fact")] == [False, False]


def test_a_miscited_fact_is_still_forgotten_with_its_turn(memory, models):
    models.script["Statements"] = lambda lines: restate([lines[1] | {"number": 1}])
    digested(memory, PARIS, LYON)
    assert [fact.time for fact in of_kind(memory, "fact")] == [LYON.time]
    memory.forget(ANA, [of_kind(memory, "turn")[1].id])
    assert of_kind(memory, "fact") == []


def test_event_mode_adds_relations_and_a_summary_of_each_window(open_memory, models):
    models.script["Statements"] = restate
    models.script["Summary"] = lambda lines: {"summary": " ".join(f"{x['when']}={x['time'][-16:-6]}" for x in lines)}
    memory = open_memory(helper=True, extraction="event")
    digested(memory, PARIS, LYON)
    assert len(of_kind(memory, "fact")) == len(of_kind(memory, "relation")) == 2
    assert texts(of_kind(memory, "summary"))[1] == "now=2024-01-02 now=2024-01-02 related=2023-01-02 related=2023-01-02"
    assert len(of_kind(memory, "summary")) == 2


def test_notes_are_searchable_evolve_and_are_wiped_with_what_they_saw(memory, models, tmp_path, database_url):
    def annotate(lines):
        note = {
            "keywords": ["residence"],
            "tags": ["life"],
            "context": f"Seen with {lines[0]['text']}",
            "links": [1, 99],
        }
        return {"notes": [note | {"number": number} for number in (1, 2, 77)]}

    models.script["Notes"] = annotate
    digested(memory, PARIS)
    assert texts(memory.search(ANA, "residence")) == [f"Fact: {PARIS.text}"]
    digested(memory, LYON)
    old, new = of_kind(memory, "fact")
    assert (old.text, old.context) == (f"Fact: {PARIS.text}", f"Seen with Fact: {LYON.text}")
    assert memory.detail(ANA, new.id).links == [old]
    memory.forget(ANA, [of_kind(memory, "turn")[1].id])
    assert "lyon" not in stored_text(Database(tmp_path, database_url))


def test_links_need_no_model_and_retrieval_follows_one_hop(open_memory):
    memory = open_memory()
    said = ["Zephyr bills invoices nightly.", "Invoices nightly billing retry queue.", "Retry queue billing drains."]
    digested(memory, *(MemoryTurn("user", text, time=day(f"2024-0{n}-01")) for n, text in enumerate(said, 1)))
    assert texts(memory.search(ANA, "Zephyr")) == said[:2]


def test_a_finished_task_becomes_one_procedure(memory, models):
    models.script["Procedure"] = lambda lines: {"workflow": ["run make", "tag"], "pitfalls": ["stale cache"]}
    turns = [MemoryTurn("user", "Ship it."), MemoryTurn("tool", "bash(make)\nok"), MemoryTurn("assistant", "Shipped.")]
    for _ in range(2):
        digested(memory, *turns, tasks=[FinishedTask("Release 2.0", range(3))])
    assert texts(of_kind(memory, "procedure")) == ["Task: Release 2.0\nWorkflow: run make; tag\nPitfalls: stale cache"]
    assert len(models.asked("Procedure")) == 1


def test_a_bad_answer_loses_nothing(memory, models):
    models.script["Statements"] = lambda lines: {"statements": "none"}
    with pytest.raises(HelperError, match="wrong shape"):
        digested(memory, PARIS)
    models.script["Statements"] = restate
    memory.consolidate(ANA)
    assert len(of_kind(memory, "fact")) == 1


def test_a_turn_that_is_forgotten_during_extraction_leaves_no_fact(memory, models):
    def forget_first(lines):
        if len(lines) == 2:
            memory.forget(ANA, [of_kind(memory, "turn")[0].id])
        return restate(lines)

    models.script["Statements"] = forget_first
    digested(memory, PARIS, LYON)
    assert texts(of_kind(memory, "fact")) == [f"Fact: {LYON.text}"]


def test_each_job_runs_once_among_several_gateways(open_memory, models):
    models.script["Statements"] = restate
    gateways = [open_memory(helper=True, idle_seconds=0.01, notes=False) for _ in range(3)]
    for number in range(6):
        gateways[0].remember(Scope.of(f"s{number}"), [MemoryTurn("user", f"Secret number {number}.")])
    for memory in gateways:
        memory.start()
        memory.remember(Scope.of("s0"), [])
    eventually(lambda: not gateways[0].backlog(EVERYONE))
    assert sorted(lines[0]["text"] for lines in models.asked("Statements")) == [f"Secret number {n}." for n in range(6)]


def test_a_kill_during_extraction_loses_and_repeats_nothing(memory, models, tmp_path, database_url):
    program = """
import pathlib, sys
from trimtab.adapters.memory import jobs
from trimtab.adapters.models.helper import OpenAIHelper
from trimtab.proxy.memory.service import Database, Memory, MemoryOptions, MemoryTurn, Scope
jobs.LEASE_SECONDS = 0.3
state, helper = pathlib.Path(sys.argv[1]), OpenAIHelper(sys.argv[3], "helper", None, 60, print)
memory = Memory(Database(state, sys.argv[2]), MemoryOptions(models=False), state, lambda tenant: helper, len)
memory.remember(Scope.of("ana"), [MemoryTurn("user", "I keep bees.")])
memory.consolidate(Scope.of("ana"))
"""
    killed = threading.Event()
    models.script["Statements"] = lambda lines: killed.wait(30) and restate(lines)
    with subprocess.Popen([sys.executable, "-c", program, tmp_path, database_url or "", models.url]) as process:
        eventually(lambda: models.requests)
        process.kill()
    killed.set()
    memory.consolidate(ANA)
    assert texts(memory.entries(ANA)) == ["Fact: I keep bees.", "I keep bees."]


def test_an_export_restores_history_sources_and_links(memory, models):
    models.script["Verdicts"] = verdict("conflict")
    digested(memory, PARIS, LYON)
    records = formats.parse(formats.export(memory.store, ANA), "copy")
    assert [formats.restore(memory.store, records) for _ in range(2)] == [4, 0]

    def shape(space):
        details = [memory.detail(Scope.of(space), entry.id) for entry in memory.entries(Scope.of(space))]
        return [(x.entry.text, x.entry.time, texts(x.sources), texts(x.links), texts(x.history)) for x in details]

    assert shape("copy") == shape("ana")
    assert memory.recall(Scope.of("copy"), "Paris", 500).context == memory.recall(ANA, "Paris", 500).context


def test_a_fact_whose_successor_was_forgotten_stays_history_through_any_number_of_exports(memory, models):
    models.script["Verdicts"] = verdict("conflict")
    digested(memory, PARIS, LYON)
    memory.forget(ANA, [of_kind(memory, "turn")[1].id])
    for source, copy in (("ana", "first"), ("first", "second")):
        formats.restore(memory.store, formats.parse(formats.export(memory.store, Scope.of(source)), copy))
    assert [entry.is_history for entry in memory.entries(Scope.of("second"))] == [True, False]


def test_one_turn_that_the_model_cannot_take_does_not_hold_up_the_others(memory, models):
    models.script["Statements"] = lambda lines: None if "poison" in str(lines) else restate(lines)
    memory.remember(ANA, [MemoryTurn("user", text) for text in ("One.", "Two.", "Three.", "poison")])
    for _ in range(3):
        with pytest.raises(HelperError):
            memory.consolidate(ANA)
    assert texts(of_kind(memory, "fact")) == ["Fact: One.", "Fact: Two.", "Fact: Three."]
