"""What a released version stored has to open, whole, in this one."""

import gzip
import json
from pathlib import Path

import pytest

from trimtab.adapters.store.database import FILE_NAME
from trimtab.adapters.store.keys import Keys, hash_of
from trimtab.policies.memory.model import Owner
from trimtab.proxy.identity import identify

FIXTURES = Path(__file__).parents[2] / "fixtures" / "state"


@pytest.fixture(params=sorted(FIXTURES.iterdir()), ids=lambda folder: folder.name)
def released(request, tmp_path, offline):
    (tmp_path / "state").mkdir()
    (tmp_path / "state" / FILE_NAME).write_bytes(gzip.decompress((request.param / f"{FILE_NAME}.gz").read_bytes()))
    return offline(), json.loads(gzip.decompress((request.param / "expected.json.gz").read_bytes()))


def test_conversations_go_upstream_as_they_did(released):
    gateway, expected = released
    gateway.now = expected["time"]
    for request in expected["requests"]:
        sent = gateway.send(request["path"], request["body"], request["headers"])
        assert [list(block) for block in sent.blocks if block[0] != "tool"] == request["sent"]


def test_memories_are_all_there_and_their_owner_finds_them(released):
    gateway, expected = released
    memory = gateway.services.memory
    assert sorted(entry.text for entry in memory.entries(Owner(), limit=10_000)) == expected["memories"]
    caller = identify(expected["requests"][0]["headers"], gateway.services.configuration.settings)
    assert expected["fact"] in memory.search([caller.space], "staging database port")[0].entry.text


def test_the_ledger_and_the_access_keys_are_there(released):
    gateway, expected = released
    totals, ledger = gateway.services.ledger.totals(), expected["ledger"]
    assert (totals.requests, totals.tokens) == (ledger["requests"], ledger["tokens"])
    assert totals.spent.dollars == pytest.approx(ledger["dollars"])
    (key,) = Keys(gateway.services.database).all()
    assert key.hash == hash_of(expected["key"].encode())
