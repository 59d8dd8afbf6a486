import socket

import pytest

from trimtab.proxy.settings import load_settings
from trimtab.proxy.settings_file import edit_settings


@pytest.mark.usefixtures("forked_gateways")
def test_doctor_follows_an_agent_from_working_to_broken(trimtab, codex_file, upstream, monkeypatch):
    monkeypatch.setenv("CORP_KEY", "corp-key")
    monkeypatch.setenv("OPENAI_API_KEY", "general-key")
    trimtab("install", "codex")
    assert "the upstream is reachable" in trimtab("doctor")
    assert upstream.requests == []

    assert "small answered the ping, and reports cached tokens" in trimtab("doctor", "--ping")
    assert [(path, headers["authorization"], body["model"]) for path, headers, body in upstream.requests] == [
        ("/corp/v1/responses", "Bearer corp-key", "small"),
        ("/v1/chat/completions", "Bearer general-key", "listed-model"),
    ]

    monkeypatch.setenv("CORP_KEY", "wrong-key")
    output = trimtab("doctor", "--ping", code=1)
    assert "fix: check the key" in output
    assert "wrong-key" not in output

    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        trimtab("install", "codex", "--upstream", f"http://me:secret@{address}")
        output = trimtab("doctor", code=1)
    assert f"the call to the upstream at {address} failed" in output
    assert "secret" not in output

    edit_settings(load_settings().file, lambda document: document.pop("routes"))
    assert "its route is missing" in trimtab("doctor", code=1)

    codex_file.write_text('model = "small"\n')
    output = trimtab("status", code=1)
    assert "bypasses the gateway" in output
    assert "fix: trimtab install codex" in output


def test_a_damaged_store_is_a_failure_with_a_fix(trimtab):
    (load_settings().state_dir / "trimtab.db").write_text("This is no database. " * 50)
    output = trimtab("doctor", code=1)
    assert "FAIL  store" in output
    assert "move it away" in output
