"""What a released version stored has to open, whole, in this one."""

import gzip
import json
import shutil
import socket
import sqlite3
import tarfile
import tomllib
from contextlib import closing
from itertools import takewhile

import pytest
from click.testing import CliRunner

from tests.support.memory import ModelServer
from tests.support.released import (
    FIXTURES,
    HOME,
    OWNER,
    SYNONYMS,
    accounts_of,
    embedder_name,
    files_in,
    with_models,
    write_files,
)
from tests.support.upstream import Upstream, error
from tests.support.wire import Say
from trimtab.adapters.store.database import FILE_NAME
from trimtab.adapters.store.keys import Keys, hash_of
from trimtab.policies.memory.spaces import EVERYONE, Scope
from trimtab.proxy.cli import main
from trimtab.proxy.identity import identify

pytestmark = pytest.mark.usefixtures("unused_ids")


@pytest.fixture(params=sorted(FIXTURES.iterdir()), ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture
def released(release, tmp_path, offline):
    (tmp_path / "state").mkdir()
    (tmp_path / "state" / FILE_NAME).write_bytes(gzip.decompress((release / f"{FILE_NAME}.gz").read_bytes()))
    return offline(), json.loads(gzip.decompress((release / "expected.json.gz").read_bytes()))


@pytest.fixture
def stored(release, tmp_path):
    """Unpacks the database that was made with a helper model and an embedder. Gives what to expect of it."""
    with tarfile.open(release / "with_models.tar.xz") as archive:
        # The index comes last, and unpacks to more than 100 MB.
        archive.extractall(tmp_path, takewhile(lambda member: member.name != "state/vectors", archive), filter="data")
    return json.loads((tmp_path / "expected.json").read_text())


@pytest.fixture(params=["database", "index"])
def embedder(request, release, stored, tmp_path):
    """Leaves one copy of its vectors in the state folder, since either would hide a fault in the other."""
    state = tmp_path / "state"
    with closing(ModelServer()) as server:
        server.synonyms = SYNONYMS
        # The embedder's name comes from its address, and its port is another in each run.
        then, now = embedder_name(stored["vectors"]["url"]), embedder_name(server.url)
        if request.param == "index":
            with tarfile.open(release / "with_models.tar.xz") as archive:
                archive.extractall(tmp_path, filter="data")
            for path in list((state / "vectors").iterdir()):
                path.rename(path.with_name(path.name.replace(then, now)))
        with closing(sqlite3.connect(state / FILE_NAME)) as connection, connection:
            if request.param == "index":
                connection.execute("DELETE FROM memory_vectors")
            connection.execute("UPDATE memory_vectors SET embedder = ? WHERE embedder = ?", [now, then])
        yield server
    shutil.rmtree(state / "vectors", ignore_errors=True)


@pytest.fixture
def silent_helper():
    with closing(Upstream()) as helper:
        helper.default = error(503, "out of order")
        yield helper


def assert_sent_as_before(gateway, requests, time):
    gateway.now = time
    for request in requests:
        sent = gateway.send(request["path"], request["body"], request["headers"])
        assert [list(block) for block in sent.blocks if block[0] != "tool"] == request["sent"]


def test_conversations_go_upstream_as_they_did(released):
    gateway, expected = released
    assert_sent_as_before(gateway, expected["requests"], expected["time"])


def test_conversations_with_evictions_and_recalls_go_upstream_as_they_did(stored, offline, silent_helper):
    assert_sent_as_before(offline(**with_models(silent_helper.url)), stored["conversations"], stored["time"])


def test_the_refs_that_a_model_has_seen_still_recall(stored, start, upstream, silent_helper):
    gateway = start(**with_models(silent_helper.url))
    for request in stored["conversations"]:
        assert request["refs"]
        for ref, line in request["refs"].items():
            upstream.script.append(Say(calls=[("trimtab_recall", {"ref": ref, "end_line": 20})]))
            assert gateway.http.post(request["path"], json=request["body"], headers=request["headers"]).is_success
            kind, text, _ = upstream.last.blocks[-1]
            assert kind == "result" and line in text.split("\n")


def test_stored_verdicts_reach_the_records_of_a_later_eviction(stored, offline, silent_helper):
    # The notes of so few results would be no longer than a record.
    evictions_alone = {"keep": {"enabled": False, "working_tokens": 0}}
    gateway, judged = offline(**with_models(silent_helper.url) | evictions_alone), stored["judged"]
    gateway.now = stored["time"] + 10_000
    sent = gateway.send(judged["path"], judged["body"], judged["headers"])
    objectives = [task.objective for task in gateway.outcome.tasks]
    assert objectives.count(judged["objective"]) == sent.text.count(judged["summary"]) == judged["turns"]


def test_stored_vectors_are_found_by_meaning_without_embedding_again(stored, embedder, silent_helper, start):
    gateway, expected = start(**with_models(silent_helper.url, embedder.url)), stored["vectors"]
    found = gateway.http.post("/trimtab/memory/search", json={"query": expected["query"]}, headers=OWNER).json()
    assert [result["text"] for result in found["results"]][:1] == [expected["text"]]
    assert expected["text"] not in json.dumps([body for _, _, body in embedder.requests])


@pytest.mark.parametrize("later_edit", ["", "\n"], ids=["untouched", "edited since"])
def test_each_install_can_be_undone(release, tmp_path, monkeypatch, later_edit):
    installs, home = json.loads((release / "installs.json").read_text()), tmp_path / "home"
    files = installs["after"]
    files |= {name: text.replace(HOME, str(home)) for name, text in files.items() if name.startswith("state/")}
    write_files(home, files | {name: files[name] + later_edit for name in installs["configs"].values()})
    for name in ("CODEX_HOME", "CLAUDE_CONFIG_DIR", "OPENCLAW_HOME", "OPENCLAW_STATE_DIR", "OPENCLAW_CONFIG_PATH"):
        monkeypatch.delenv(name, raising=False)

    # `uninstall` looks for a gateway at its port. This one is the test's own, and refuses.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        variables = {"HOME": str(home), "XDG_CONFIG_HOME": None, "TRIMTAB_PORT": str(closed.getsockname()[1])}
        for agent in installs["configs"]:
            result = CliRunner().invoke(main, ["uninstall", agent, "--state-dir", str(home / "state")], env=variables)
            assert result.exit_code == 0, result.output

    left = files_in(home)
    assert not tomllib.loads(left.pop("state/trimtab.toml")).get("routes")
    assert left == {name: text + later_edit for name, text in installs["before"].items()}


def test_memories_are_all_there_and_their_owner_finds_them(released):
    gateway, expected = released
    memory = gateway.services.memory
    assert sorted(entry.text for entry in memory.entries(EVERYONE, limit=10_000)) == expected["memories"]
    caller = identify(expected["requests"][0]["headers"], gateway.services.configuration.settings)
    assert expected["fact"] in memory.search(Scope.of(caller.space), "staging database port")[0].entry.text


def test_the_ledger_and_the_access_keys_are_there(released):
    gateway, expected = released
    totals, ledger = gateway.services.queries().totals(), expected["ledger"]
    assert (totals.requests, totals.tokens) == (ledger["requests"], ledger["tokens"])
    assert totals.spent.dollars == pytest.approx(ledger["dollars"])
    (key,) = Keys(gateway.services.database).all()
    assert key.hash == hash_of(expected["key"].encode())


@pytest.mark.parametrize("file", sorted(FIXTURES.glob("*/accounts.tar.xz")), ids=lambda file: file.parent.name)
def test_a_trial_goes_on_with_its_arms_and_accounts(file, tmp_path, start, upstream):
    with tarfile.open(file) as archive:
        archive.extractall(tmp_path, filter="data")
    expected = json.loads((tmp_path / "expected.json").read_text())
    gateway = start(holdout=0.001, retention={"conversation_days": 100_000, "ledger_days": 100_000})
    assert accounts_of(gateway.services) == expected["accounts"] and expected["accounts"]["ended"]
    for rows, run in enumerate(expected["runs"], len(expected["accounts"]["rows"]) + 1):
        assert gateway.http.post(run["path"], json=run["body"], headers=run["headers"]).is_success
        row = gateway.rows(rows)[-1]
        assert {name: getattr(row, name) for name in run["row"]} == run["row"] and not row.fail_opens
