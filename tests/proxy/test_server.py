import os
import signal
import socket
import threading
from contextlib import closing

import httpx2
import psutil
import pytest
from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families

from tests.support import memory, wire
from tests.support.agent import Agent
from tests.support.gateway import GatewayProcess, eventually
from tests.support.upstream import Raw, error
from tests.support.wire import Say
from trimtab.adapters.store.database import NewerSchemaError
from trimtab.proxy.cli import main
from trimtab.proxy.processes import RunningGateway, running_gateways
from trimtab.proxy.server import listen, open_services
from trimtab.proxy.settings import SettingsError, load_settings

HELLO = {"model": "gpt-5.4-mini", "messages": [{"role": "user", "content": "Hello."}]}


def metric(gateway, name, **labels):
    families = text_string_to_metric_families(httpx2.get(f"{gateway.url}/metrics", trust_env=False, timeout=60).text)
    samples = (sample for family in families for sample in family.samples if sample.name == f"trimtab_{name}")
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


def refuses_connections(gateway):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", httpx2.URL(gateway.url).port)) != 0


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_health_and_metrics_tell_what_happened(gateway, upstream):
    Agent(gateway, upstream, "chat").user("Hello.").send()
    upstream.script.append(error(429, "slow down"))
    gateway.http.post("/v1/messages", json=HELLO)
    rows = gateway.rows(2)

    health = gateway.http.get("/healthz").json()
    assert health.items() >= {"status": "ok", "service": "trimtab", "mode": "normal", "pid": os.getpid()}.items()
    assert metric(gateway, "requests_total", dialect="chat", status="200") == 1
    assert metric(gateway, "requests_total", dialect="messages", status="429") == 1
    assert metric(gateway, "tokens_total", kind="output") == 7
    assert metric(gateway, "dollars_total") == pytest.approx(sum(row.dollars(row.cost) for row in rows))
    assert metric(gateway, "delay_seconds_count") == 2


def test_a_store_that_does_not_open_stops_neither_the_start_nor_requests(start, upstream, tmp_path):
    (tmp_path / "state").mkdir()
    (tmp_path / "state" / "trimtab.db").write_bytes(b"no database" * 1_000)
    gateway = start()

    assert gateway.http.post("/v1/chat/completions", json=HELLO).is_success
    assert upstream.last.body == HELLO
    assert (
        gateway.http.get("/healthz").json().items() >= {"status": "degraded", "store": "file is not a database"}.items()
    )
    assert metric(gateway, "fail_opens_total", stage="store") == 1
    (tmp_path / "state" / "trimtab.db").unlink()
    eventually(lambda: gateway.http.get("/healthz").json()["status"] == "ok")


def test_a_newer_schema_stops_the_start(gateway):
    with gateway.services.database.transaction() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")

    with pytest.raises(NewerSchemaError, match="upgrade trimtab"):
        open_services(gateway.services.configuration.settings, 1)


def test_a_port_in_use_is_named(gateway):
    port = httpx2.URL(gateway.url).port

    result = CliRunner().invoke(main, ["serve", "--port", str(port), "--upstream", "http://127.0.0.1:9"])

    assert result.exit_code == 1
    assert f"cannot listen on 127.0.0.1, port {port}: Address already in use" in result.output


def test_a_host_that_is_no_name_is_explained():
    with pytest.raises(SettingsError, match="no host name"):
        listen(load_settings(host="127.0..1"))


@pytest.mark.parametrize(
    ("flags", "name"),
    [
        ({"upstream": "http://127.0.0.1:8746/v1"}, "upstream"),
        ({"messages_upstream": "http://localhost:8746"}, "messages_upstream"),
        ({"routes": {"mine": {"upstream": "http://[::1]:8746"}}}, "routes.mine.upstream"),
    ],
)
def test_an_upstream_that_is_the_gateway_itself_is_refused(flags, name):
    with pytest.raises(SettingsError, match=f"'{name}' is the gateway's own address"):
        open_services(load_settings(**flags), 8746)


def test_all_that_a_gateway_writes_is_private(upstream, tmp_path):
    state, before = tmp_path / "state", os.umask(0)
    with closing(memory.ModelServer()) as models:
        gateway = GatewayProcess(upstream.url, state, TRIMTAB_MEMORY__EMBEDDING_URL=models.url)
        os.umask(before)
        with closing(gateway):
            gateway.http.post("/v1/chat/completions", json=HELLO)
            for path, body in [("add", {"messages": HELLO["messages"]}), ("search", {"query": "hello"})]:
                gateway.http.post(f"/trimtab/memory/{path}", json=body, headers={"x-trimtab-user": "me"})
            eventually(lambda: any(state.glob("vectors/*/*")))

    assert [path for path in (state, *state.rglob("*")) if path.stat().st_mode & 0o077] == []


@pytest.mark.parametrize("workers", ["1", "2"])
def test_sigterm_takes_no_new_request_and_lets_a_stream_finish(upstream, tmp_path, workers):
    go_on = threading.Event()
    first, *rest = wire.events("chat", wire.reply("chat", Say("All of it."), [], 10, 0))
    upstream.script.append(Raw([first, go_on, *rest]))
    with closing(GatewayProcess(upstream.url, tmp_path, "--workers", workers)) as gateway:
        with gateway.http.stream("POST", "/v1/chat/completions", json=HELLO | {"stream": True}) as response:
            gateway.process.terminate()
            eventually(lambda: refuses_connections(gateway))
            go_on.set()
            assert response.read().endswith(b"data: [DONE]\n\n")

        assert gateway.process.wait(30) == 0
    assert list(tmp_path.glob("gateways/*")) == []
    assert '"requests": 1,' in CliRunner().invoke(main, ["report", "--json", "--state-dir", str(tmp_path)]).output


def test_replaced_workers_keep_the_upstream_and_the_mode_in_force(upstream, tmp_path):
    upstream.default = Raw([b"{}"], headers={"content-type": "application/json"})
    file = tmp_path / "trimtab.toml"
    with closing(GatewayProcess(upstream.url, tmp_path, "--workers", "2", "--mode", "conservative")) as gateway:
        file.write_text(f'messages_upstream = "{upstream.url}/inhouse"')
        httpx2.get(f"{gateway.url}/healthz", trust_env=False, timeout=60)
        assert CliRunner().invoke(main, ["mode", "aggressive", "--state-dir", str(tmp_path)]).exit_code == 0
        file.write_text("")

        for worker in psutil.Process(gateway.process.pid).children():
            worker.kill()
            eventually(lambda: is_gone(worker))  # noqa: B023

        assert httpx2.get(f"{gateway.url}/healthz", trust_env=False, timeout=60).json()["mode"] == "aggressive"
        gateway.http.get("/v1/models", headers={"anthropic-version": "2023-06-01"})
        assert upstream.last.path.startswith("/inhouse/")


def test_workers_count_together_are_replaced_and_end_with_a_killed_parent(upstream, tmp_path):
    with closing(GatewayProcess(upstream.url, tmp_path, "--workers", "2")) as gateway:
        parent = psutil.Process(gateway.process.pid)
        workers = eventually(lambda: children if len(children := parent.children()) == 2 else None)
        # A stopped worker accepts nothing, so each gets one request.
        for answered, resting in enumerate(workers, 1):
            eventually(lambda: any(one.num_threads() > 4 for one in workers if one != resting))  # noqa: B023
            resting.suspend()
            httpx2.post(f"{gateway.url}/v1/chat/completions", json=HELLO, trust_env=False, timeout=60)
            eventually(lambda: metric(gateway, "requests_total") == answered)  # noqa: B023
            resting.resume()
        assert gateway.http.get("/healthz").json()["pid"] == parent.pid
        assert running_gateways(tmp_path) == [RunningGateway(parent.pid, gateway.url)]

        workers[0].kill()
        workers = eventually(lambda: now if len(now := parent.children()) == 2 and workers[0] not in now else None)
        assert metric(gateway, "requests_total") == 2

        parent.send_signal(signal.SIGKILL)
        eventually(lambda: all(map(is_gone, workers)))
        assert refuses_connections(gateway)
    assert running_gateways(tmp_path) == []
