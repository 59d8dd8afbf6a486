"""A real gateway on a free loopback port, in a thread of the test's process or in a process of its own."""

import os
import subprocess
import sys
import threading
import time

import httpx2

from trimtab.adapters.nested import merged
from trimtab.proxy.server import build_server, listen, open_services
from trimtab.proxy.settings import load_settings

# Nothing is downloaded: neither the vocabulary nor a model.
OFFLINE = {"tokenizer": "estimate", "memory": {"models": False}, "prose": {"enabled": False}}
# So that a dozen steps bring a rewrite about.
EAGER = {"keep": {"start_tokens": 0, "tokens": 6_000, "working_tokens": 4_000, "patience": 0.3}}
EAGER_VARIABLES = {f"TRIMTAB_KEEP__{name.upper()}": str(value) for name, value in EAGER["keep"].items()}
OFFLINE_VARIABLES = {
    "TRIMTAB_TOKENIZER": "estimate",
    "TRIMTAB_MEMORY__MODELS": "false",
    "TRIMTAB_PROSE__ENABLED": "false",
}


def eventually(probe):
    deadline = time.monotonic() + 30
    while not (value := probe()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)
    return value


class Gateway:
    def __init__(self, **flags):
        settings = load_settings(**merged(OFFLINE | EAGER | {"port": 0}, flags))
        self._listener = listen(settings)
        port = self._listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{port}"
        self.services = open_services(settings, port)
        self._server = build_server(self.services)
        self._thread = threading.Thread(target=self._server.run, args=([self._listener],), daemon=True)
        self._thread.start()
        eventually(lambda: self._server.started)
        self.http = httpx2.Client(base_url=self.url, timeout=30, trust_env=False)

    def rows(self, count):
        """The ledger, once it has this many rows."""
        return eventually(lambda: rows if len(rows := list(self.services.ledger.rows())) >= count else None)

    def close(self):
        self.http.close()
        self._server.should_exit = True
        self._thread.join(30)


class GatewayProcess:
    def __init__(self, upstream, state_dir, *flags, **variables):
        command = [sys.executable, "-m", "trimtab.proxy", "serve", "--port", "0", "--upstream", upstream]
        self.process = subprocess.Popen(
            [*command, "--state-dir", str(state_dir), *flags],
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | OFFLINE_VARIABLES | variables,
        )
        line = next(line for line in self.process.stdout if "OPENAI_BASE_URL=" in line)
        self.url = line.strip().partition("=")[2].removesuffix("/v1")
        self.http = httpx2.Client(base_url=self.url, timeout=30, trust_env=False)

    def close(self):
        """As `kill -9` does."""
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()
        self.http.close()
