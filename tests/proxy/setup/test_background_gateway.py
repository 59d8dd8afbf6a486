import json
import os
import plistlib
import shutil
import socket
import subprocess
import sys

import httpx2
import pytest

from trimtab.proxy.settings import load_settings
from trimtab.proxy.setup.local_gateways import configured_url, find_gateway
from trimtab.proxy.setup.user_service import Launchd, Systemd

# Enough of systemd to run the unit that it is given, with none of the caller's variables.
SYSTEMCTL = f"""#!{sys.executable}
import os, pathlib, shlex, subprocess, sys
home = pathlib.Path.home()
verb = sys.argv[2]
print(verb, file=open(home / "verbs", "a"))
if verb == "start":
    unit = (home / ".config/systemd/user" / sys.argv[3]).read_text()
    values = lambda key: [shlex.split(line[len(key):]) for line in unit.splitlines() if line.startswith(key)]
    environ = dict(words[0].split("=", 1) for words in values("Environment="))
    subprocess.Popen(values("ExecStart=")[0], env=environ, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
"""


def test_two_agents_share_the_gateway_that_install_starts(trimtab, home, codex_file, upstream, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", f"{upstream.url}/anthropic")
    assert "after each reboot" in trimtab("install", "codex")
    pid = find_gateway(load_settings()).health.pid
    trimtab("install", "claude-code")
    url = json.loads((home / ".claude/settings.json").read_text())["env"]["ANTHROPIC_BASE_URL"]
    httpx2.post(f"{url}/v1/messages", json={"model": "m", "messages": []}).raise_for_status()
    httpx2.post(f"{url.replace('claude-code', 'codex')}/v1/responses", json={"model": "m", "input": "hi"})
    assert [path for path, *_ in upstream.requests] == ["/anthropic/v1/messages", "/corp/v1/responses"]
    assert f"process {pid}" in trimtab("status")
    assert "already running" in trimtab("start")
    assert "Codex cannot work until" in trimtab("stop")
    assert "fix: trimtab start" in trimtab("status", code=1)


@pytest.mark.usefixtures("forked_gateways")
def test_a_taken_port_leaves_the_agent_as_it_was(trimtab, codex_file):
    settings = load_settings()
    before = codex_file.read_bytes(), settings.file.read_bytes()
    with socket.create_server(("127.0.0.1", settings.port)):
        assert f"port {settings.port}" in trimtab("install", "codex", code=1)
    assert (codex_file.read_bytes(), settings.file.read_bytes()) == before


@pytest.mark.usefixtures("forked_gateways")
def test_stop_finds_a_gateway_that_was_started_with_flags(trimtab):
    trimtab("start", "--port", "0", "--mode", "conservative")
    assert "mode conservative" in trimtab("status")
    assert "has stopped" in trimtab("stop")
    assert "not running" in trimtab("stop")


def test_stop_spares_a_process_that_has_the_pid_of_a_killed_gateway(trimtab):
    settings = load_settings()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        (settings.state_dir / "gateways").mkdir()
        entry = {"pid": bystander.pid, "url": configured_url(settings)}
        (settings.state_dir / "gateways" / f"{bystander.pid}.json").write_text(json.dumps(entry))
        assert "not running" in trimtab("stop")
        assert bystander.poll() is None


@pytest.mark.skipif(sys.platform != "linux", reason="systemd is Linux's")
@pytest.mark.usefixtures("forked_gateways")
def test_install_sets_up_a_service_that_serves(trimtab, home, program, codex_file, monkeypatch):
    program("systemctl", SYSTEMCTL)
    monkeypatch.setenv("NO_PROXY", "corp.example")
    monkeypatch.setenv("CORP_KEY", "sk-secret")
    monkeypatch.setenv("TRIMTAB_KEY", "sk-secret")
    assert "reboot" not in trimtab("install", "codex")
    unit = Systemd(load_settings()).file
    assert "NO_PROXY=corp.example" in unit.read_text()
    assert "sk-secret" not in unit.read_text()
    assert "as a user service" in trimtab("status")
    trimtab("stop", "--service")
    assert not unit.exists()
    verbs = [verb for verb in (home / "verbs").read_text().split() if verb in ("enable", "start", "disable")]
    assert verbs == ["enable", "start", "disable"]


def test_a_service_needs_a_service_manager(trimtab):
    assert "without --service" in trimtab("start", "--service", code=1)


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
def test_systemd_accepts_a_unit_with_awkward_paths(home):
    command = [sys.executable, "--state-dir", '/my "дом" 100%/$HOME']
    text = Systemd(load_settings()).definition(command, {"HTTPS_PROXY": "http://a%40b:$x@proxy"})
    assert r'"/my \"дом\" 100%%/$$HOME"' in text
    assert 'Environment="HTTPS_PROXY=http://a%%40b:$x@proxy"' in text
    (home / "awkward.service").write_text(text)
    result = subprocess.run(["systemd-analyze", "verify", home / "awkward.service"], capture_output=True, text=True)
    assert "awkward.service" not in result.stderr


def test_the_launchd_job_is_written_loaded_and_removed(home, program):
    program(
        "launchctl", '#!/bin/sh\necho "$1" >> "$HOME/verbs"\n[ "$1" != print ] || grep -q bootstrap "$HOME/verbs"\n'
    )
    service = Launchd(load_settings(state_dir=home / "a <&> b"))
    service.install()
    job = plistlib.loads(service.file.read_bytes())
    assert job["ProgramArguments"][-3:] == ["serve", "--state-dir", str(home / "a <&> b")]
    assert job["RunAtLoad"]
    service.start()
    service.remove()
    assert (home / "verbs").read_text().split() == ["print", "bootstrap", "print", "bootout"]
    assert not service.file.exists()


@pytest.mark.skipif(sys.platform != "linux", reason="systemd is Linux's")
def test_a_key_is_not_stored_for_a_service(trimtab, program, monkeypatch, upstream):
    program("systemctl", SYSTEMCTL)
    monkeypatch.setenv("TRIMTAB_HELPER", json.dumps({"base_url": upstream.url, "model": "m", "key_variable": "MY_KEY"}))
    monkeypatch.setenv("MY_KEY", "sk-secret")
    assert "would lack the key in MY_KEY" in trimtab("start", "--service", code=1)
    assert not Systemd(load_settings()).installed()


@pytest.mark.skipif(sys.platform != "linux", reason="systemd is Linux's")
@pytest.mark.usefixtures("forked_gateways")
def test_a_service_that_fails_leaves_a_plain_gateway(trimtab, program):
    program("systemctl", '#!/bin/sh\n[ "$2" != start ] || { echo "unit is masked" >&2; exit 1; }\n')
    assert "unit is masked" in trimtab("start", "--service", code=1)
    assert not Systemd(load_settings()).installed()
    assert find_gateway(load_settings())


def test_a_service_is_not_left_without_what_opens_its_database(program, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", "hunter2")
    monkeypatch.setenv("PGSSLMODE", "verify-full")
    program("systemctl", "#!/bin/sh\n")
    assert Systemd(load_settings()).obstacle() is None
    service = Systemd(load_settings(database="postgresql://me@db.example/trimtab"))
    assert "would lack the password in PGPASSWORD" in service.obstacle()
    service.install()
    assert "PGSSLMODE=verify-full" in service.file.read_text() and "hunter2" not in service.file.read_text()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("HTTPS_PROXY", "me:hunter2@proxy.example:3128"),
        ("TRIMTAB_MESSAGES_UPSTREAM", "https://hunter2@corp.example"),
        ("TRIMTAB_DATABASE", "postgresql://me@db.example/trimtab?password=hunter2"),
    ],
)
def test_a_password_is_not_stored_for_a_service(program, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    monkeypatch.setenv("TRIMTAB_USER", "ada@corp.example")
    service = Systemd(load_settings())
    program("systemctl", "#!/bin/sh\n")
    assert f"would lack the password in {name}" in service.obstacle()

    program("systemctl", f"#!/bin/sh\necho {name}=set\n")
    assert service.obstacle() is None
    service.install()
    assert "hunter2" not in service.file.read_text() and "ada@corp.example" in service.file.read_text()


@pytest.mark.skipif(os.name != "posix" or os.geteuid() != 0, reason="needs root")
@pytest.mark.usefixtures("forked_gateways")
def test_a_gateway_that_root_starts_leaves_the_state_to_its_user(trimtab, home):
    for path in (home / "state", load_settings().file):
        os.chown(path, 4321, 8765)

    trimtab("start")
    trimtab("visual", "--no-browser")

    assert {(path.stat().st_uid, path.stat().st_gid) for path in (home / "state").rglob("*")} == {(4321, 8765)}


@pytest.mark.usefixtures("forked_gateways")
def test_no_agent_is_pointed_at_a_gateway_that_rejects_its_route(trimtab, codex_file):
    trimtab("start")
    file = load_settings().file
    file.write_text(file.read_text().replace("upstream", "# "))

    assert "'upstream' is gone" in trimtab("install", "codex", code=1)
    assert "/via/" not in codex_file.read_text()
