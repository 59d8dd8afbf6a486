import pytest

from trimtab.adapters.store.database import Database, StoreError
from trimtab.adapters.store.records import KeyedRecords, draws
from trimtab.policies.holdout import Draw


def test_a_failing_store_is_waited_for_once(tmp_path, monkeypatch):
    monkeypatch.setattr("trimtab.adapters.store.cooldown.COOLDOWN_SECONDS", 3_600)
    database, tries = Database(tmp_path), []

    def transaction():
        tries.append(1)
        raise StoreError("no answer")

    monkeypatch.setattr(database, "transaction", transaction)
    monkeypatch.setattr(database, "cursor", transaction)
    records = KeyedRecords(database, draws, Draw)
    for use in [lambda: records.find([b"key"]), lambda: records.put({b"key": Draw()}, 0)] * 3:
        with pytest.raises(StoreError):
            use()
    assert len(tries) == 2
