import json
import shutil
import subprocess
import sys

import pytest
from click.testing import CliRunner

from tests.support.agent import Agent
from tests.support.gateway import eventually
from trimtab.adapters.store.keys import PREFIX
from trimtab.proxy.access import Keyring, refuse_open_exposure
from trimtab.proxy.cli import main
from trimtab.proxy.server import listen
from trimtab.proxy.settings import SettingsError, load_settings

HELLO = {"model": "gpt-5.4-mini", "messages": [{"role": "user", "content": "Hello."}]}
UNKNOWN = PREFIX + "x" * 43


@pytest.fixture(autouse=True)
def _quick_upkeep(monkeypatch):
    monkeypatch.setattr("trimtab.proxy.app.UPKEEP_SECONDS", 0.05)


def ask(gateway, key=None, **headers):
    return gateway.http.post(
        "/v1/chat/completions", json=HELLO, headers=headers | ({"x-trimtab-key": key} if key else {})
    )


def damage(state):
    for file in state.glob("trimtab.db*"):
        file.unlink()
    (state / "trimtab.db").write_bytes(b"no database" * 1_000)


def test_once_a_key_exists_every_route_but_health_needs_one(keys, start, upstream):
    key, gateway = keys.add("ada"), start()

    for path in ("/v1/models", "/metrics", "/trimtab/memory/list", "/trimtab/report", "/", "/healthz/../v1/models"):
        assert gateway.http.get(path).status_code == 401, path
    for wrong in (None, UNKNOWN, key[:-1], "sk-test", f"{key}x"):
        assert ask(gateway, wrong).status_code == 401
    assert gateway.http.post("/v1/messages", json=HELLO).json()["type"] == "error"
    assert upstream.received == []
    assert gateway.http.get("/healthz").json()["status"] == "ok"
    assert ask(gateway, key).status_code == 200


@pytest.mark.parametrize("name", ["x-trimtab-key", "authorization", "x-api-key", "api-key", "x-misplaced"])
def test_an_access_key_never_goes_upstream(keys, start, upstream, name):
    key, gateway = keys.add("ada"), start()

    assert ask(gateway, **{name: f"Bearer {key}"}).status_code == 200
    assert gateway.http.get(f"/v1/models?key={key}", headers={name: key}).status_code == 400

    assert len(upstream.received) == 1
    assert key not in json.dumps(upstream.last.headers)
    assert gateway.rows(1)[0].tenant == "ada"


def test_the_keys_of_two_tenants_in_one_request_are_refused(keys, start):
    assert ask(start(), keys.add("ada"), authorization=f"Bearer {keys.add('bob')}").status_code == 401


def test_a_new_key_works_at_once_and_revoking_the_last_one_opens_nothing(keys, start):
    gateway = start()
    assert ask(gateway).status_code == 200
    key = keys.add("ada")
    assert ask(gateway, key).status_code == 200

    keys.revoke("ada")

    eventually(lambda: ask(gateway, key).status_code == 401)
    assert ask(gateway).status_code == ask(start()).status_code == 401
    assert ask(start(require_keys=False)).status_code == 200


def test_tenants_share_no_conversation_memory_or_report(keys, start, upstream):
    gateway = start()
    ada, bob = ({"x-trimtab-key": keys.add(name), "x-trimtab-user": "me"} for name in ("ada", "bob"))
    agent = Agent(gateway, upstream, "chat").user("Hello.")
    for headers in (ada, ada, bob):
        agent.headers |= headers
        agent.post()
    note = {"messages": [{"role": "user", "content": "The safe opens with 4711."}]}
    gateway.http.post("/trimtab/memory/add", json=note, headers=ada).raise_for_status()

    first, again, other = (row.conversation for row in gateway.rows(3))
    assert first == again != other
    assert [gateway.http.get("/trimtab/report", headers=one).json()["requests"] for one in (ada, bob)] == [2, 1]
    assert "4711" not in gateway.http.get("/trimtab/memory/list", headers=bob).text
    rotated = ada | {"x-trimtab-key": keys.replace("ada"), "authorization": "Bearer sk-another"}
    assert "4711" in gateway.http.get("/trimtab/memory/list", headers=rotated).text
    assert gateway.http.get("/trimtab/memory/list", headers=ada).status_code == 401


def test_only_a_monitor_key_reads_the_metrics_and_it_does_nothing_else(keys, start):
    tenant, monitor, gateway = keys.add("ada"), keys.add("prometheus", monitor=True), start()

    assert gateway.http.get("/metrics", headers={"x-trimtab-key": tenant}).status_code == 403
    assert ask(gateway, monitor).status_code == 403
    assert gateway.http.post("/metrics", headers={"x-trimtab-key": monitor}).status_code == 403
    metrics = gateway.http.get("/metrics", headers={"authorization": f"Bearer {monitor}"})
    assert 'trimtab_refusals_total{status="403"} 3.0' in metrics.text


def test_a_failing_store_keeps_known_keys_working_and_strangers_out(keys, start, tmp_path):
    key, gateway = keys.add("ada"), start()

    damage(tmp_path / "state")

    health = gateway.http.get("/healthz").json()
    assert (health["status"], health["store"]) == ("degraded", "failing")
    assert [ask(gateway, one).status_code for one in (key, UNKNOWN, None)] == [200, 503, 401]
    restarted = start()
    assert [ask(restarted, one).status_code for one in (key, UNKNOWN, None)] == [503] * 3
    assert restarted.http.get("/healthz").status_code == 503


def test_a_deleted_store_does_not_pass_for_one_without_keys(keys, start, tmp_path):
    keys.add("ada")
    start().close()
    for file in (tmp_path / "state").glob("trimtab.db*"):
        file.unlink()

    assert ask(start()).status_code == 401


def test_known_keys_expire_when_revocations_cannot_be_seen(keys, gateway, tmp_path):
    key = keys.add("ada").encode()
    settings = gateway.services.configuration.settings.model_copy(update={"keys_grace": 1})
    keyring = Keyring(gateway.services.database, settings)
    keyring.refresh()
    assert keyring.find(key)

    damage(tmp_path / "state")

    eventually(lambda: keyring.refresh() or not keyring.find(key))


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "rebound.example:8746"}, 403),
        ({"host": "127.0.0.1.rebound.example"}, 403),
        ({"host": "[::1"}, 403),
        ({"origin": "https://page.example"}, 403),
        ({"origin": "null"}, 403),
        ({"host": "LocalHost:8746", "origin": "http://localhost:3000"}, 200),
        ({"host": "[::1]:8746", "origin": "vscode-file://vscode-app"}, 200),
        ({"host": "host.docker.internal:8746"}, 200),
    ],
)
def test_a_web_page_cannot_use_a_gateway_without_keys(gateway, headers, status):
    assert ask(gateway, **headers).status_code == status
    for path in ("/healthz", "/metrics", "/trimtab/memory/list"):
        assert gateway.http.get(path, headers=headers | {"x-trimtab-user": "me"}).status_code == status


def test_a_caller_with_a_key_may_use_any_host_name(keys, start):
    assert ask(start(), keys.add("ada"), host="gateway.example").status_code == 200


def test_listening_beyond_loopback_needs_a_tenants_key_that_works(keys, tmp_path):
    settings = load_settings(host="0.0.0.0", state_dir=tmp_path / "state")
    keys.add("prometheus", monitor=True)
    keys.add("ada")
    refuse_open_exposure(settings)
    with pytest.raises(SettingsError, match="only on loopback"):
        refuse_open_exposure(settings.model_copy(update={"require_keys": False}))

    keys.revoke("ada")

    with pytest.raises(SettingsError, match="trimtab keys add"):
        listen(settings).close()


IN_A_NETWORK_OF_ITS_OWN = """
import shutil, subprocess, sys
from tests.support.gateway import GatewayProcess, eventually

state, key = sys.argv[1:]
subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
gateway = GatewayProcess("http://127.0.0.1:9", state, "--host", "0.0.0.0")
try:
    assert gateway.http.get("/trimtab/report", headers={"x-trimtab-key": key}).status_code == 200
    shutil.rmtree(state)
    eventually(lambda: gateway.http.get("/trimtab/report", headers={"x-trimtab-key": key}).status_code == 401)
    assert gateway.http.get("/v1/models").status_code == 401
finally:
    gateway.close()
"""


def test_beyond_loopback_a_gateway_stays_closed_when_all_its_keys_are_gone(keys, tmp_path, pytestconfig):
    isolated = ["unshare", "--map-root-user", "--net"]
    if not (shutil.which("unshare") and shutil.which("ip")) or subprocess.run([*isolated, "true"]).returncode:
        pytest.skip("needs a network namespace")
    command = [*isolated, sys.executable, "-c", IN_A_NETWORK_OF_ITS_OWN, tmp_path / "state", keys.add("ada")]
    result = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_the_commands_add_list_replace_and_revoke(keys, tmp_path):
    def run(*arguments):
        return CliRunner().invoke(main, ["keys", *arguments, "--state-dir", str(tmp_path / "state")])

    assert "No access keys" in run("list").output
    key = run("add", "ada@example.org").stdout.strip()
    assert key.startswith(PREFIX)
    assert not any(key.encode() in file.read_bytes() for file in (tmp_path / "state").iterdir())
    assert run("revoke", "ada@example.org").exit_code == 0
    assert keys.all()[0].revoked
    assert "is taken" in run("add", "ada@example.org").output
    assert run("add", "ada@example.org", "--replace").stdout.strip() not in ("", key)
    assert not keys.all()[0].revoked
    assert "ada@example.org" in run("list").output
    for arguments in (["revoke", "bob"], ["add", "bob", "--replace"]):
        assert "no key is named bob" in run(*arguments).output
    for name in ("", "two words", "line\n", key):
        assert "up to 40 letters" in run("add", name).output
