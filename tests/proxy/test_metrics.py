from trimtab.adapters.store.database import StoreError
from trimtab.proxy.metrics import Metrics


def test_a_fallback_is_logged_by_its_place_and_quotes_no_conversation(caplog):
    try:
        int("the merger is on Friday")
    except ValueError as error:
        Metrics().fail_open("policy", error)
    Metrics().fail_open("store", StoreError("database or disk is full"))

    assert "ValueError at test_metrics.py:" in caplog.text and "merger" not in caplog.text
    assert "disk is full" in caplog.text
