import json
import os
import signal
import socket
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from tests.proxy.setup.forking import ForkedGateway
from trimtab.proxy.cli import main
from trimtab.proxy.processes import running_gateways
from trimtab.proxy.settings import load_settings
from trimtab.proxy.setup import local_gateways
from trimtab.proxy.setup.local_gateways import gateway_at

KEPT_VARIABLES = ("PATH", "LD_LIBRARY_PATH", "PYTHONPATH", "PYTEST_CURRENT_TEST")


class Upstream(BaseHTTPRequestHandler):
    """Answers every format at once, and notes each request."""

    def do_GET(self):
        self.answer(200, {"data": [{"id": "listed-model"}]})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append((self.path, self.headers, body))
        if "wrong" in self.headers.get("authorization", ""):
            return self.answer(401, {"error": {"message": "wrong key"}})
        usage = {"prompt_tokens": 9, "input_tokens": 9, "completion_tokens": 1, "output_tokens": 1}
        usage |= {"prompt_tokens_details": {"cached_tokens": 0}, "input_tokens_details": {"cached_tokens": 0}}
        return self.answer(200, {"choices": [], "output": [], "content": [], "usage": usage})

    def answer(self, status, content):
        body = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def upstream():
    with ThreadingHTTPServer(("127.0.0.1", 0), Upstream) as server:
        server.url, server.requests = f"http://127.0.0.1:{server.server_port}", []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def free_port():
    def find():
        with socket.create_server(("127.0.0.1", 0)) as listener:
            return listener.getsockname()[1]

    return find


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch, upstream, free_port):
    """An empty home whose settings name a free port and the test's own upstream."""
    for name in set(os.environ) - set(KEPT_VARIABLES):
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("TRIMTAB_STATE_DIR", str(tmp_path / "state"))
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    for folder in ("state", "bin", "project"):
        (tmp_path / folder).mkdir()
    monkeypatch.chdir(tmp_path / "project")
    lines = f'port = {free_port()}\nupstream = "{upstream.url}"\ntokenizer = "estimate"\n'
    (tmp_path / "state" / "trimtab.toml").write_text(lines)
    settings = load_settings()
    yield tmp_path
    for entry in running_gateways(settings.state_dir):
        if gateway_at(settings, entry.url):
            os.kill(entry.pid, signal.SIGTERM)


@pytest.fixture(autouse=True)
def program(home):
    """Puts a script on PATH. The service managers start out as absent, so that no test reaches the real ones."""

    def write(name, text):
        (home / "bin" / name).write_text(text)
        (home / "bin" / name).chmod(0o755)

    for manager in ("systemctl", "launchctl"):
        write(manager, "#!/bin/sh\nexit 1\n")
    return write


@pytest.fixture
def forked_gateways(monkeypatch):
    """For tests that need gateway processes, and are not about how the program is launched."""
    monkeypatch.setattr(local_gateways, "subprocess", SimpleNamespace(**vars(subprocess) | {"Popen": ForkedGateway}))


@pytest.fixture
def trimtab():
    def invoke(*arguments, code=0):
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result.output

    return invoke


@pytest.fixture
def codex_file(home, upstream):
    file = home / ".codex" / "config.toml"
    file.parent.mkdir()
    file.write_text(
        f"""# Моя конфигурация
model = "small"
model_provider = "corp"

[model_providers.corp]
name = "Corp"
base_url = "{upstream.url}/corp/v1"  # the office
env_key = "CORP_KEY"

[profiles.fast]
model = "tiny"
model_provider = "corp"

[profiles.local]
model_provider = "ollama"
"""
    )
    return file
