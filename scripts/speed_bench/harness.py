"""Processes on loopback, and clients that cost less than what they measure."""

import asyncio
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection

import psutil

PATH = "/v1/chat/completions"


@dataclass
class Server:
    port: int
    process: psutil.Process
    launched: float

    @property
    def cpu(self):
        return sum(self.process.cpu_times()[:2])

    @property
    def megabytes(self):
        return self.process.memory_info().rss / 1e6


@contextmanager
def running(module, *arguments, **variables):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", module, *(str(argument).format(port=port) for argument in arguments)]
    launched = time.monotonic()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | variables)
    try:
        while True:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            if process.poll() is not None or time.monotonic() - launched > 60:
                sys.exit(f"{module} did not start")
            time.sleep(0.005)
        yield Server(port, psutil.Process(process.pid), launched)
    finally:
        process.kill()
        process.wait()


@contextmanager
def gateway(upstream, state_dir=None, **variables):
    # Without a vocabulary on disk, tiktoken would download one.
    tokenizer = "tiktoken" if os.environ.get("TIKTOKEN_CACHE_DIR") else "estimate"
    with tempfile.TemporaryDirectory() as new:
        state = state_dir or new
        arguments = [
            "serve",
            "--port",
            "{port}",
            "--upstream",
            f"http://127.0.0.1:{upstream.port}",
            "--state-dir",
            state,
        ]
        with running("trimtab.proxy", *arguments, TRIMTAB_TOKENIZER=tokenizer, **variables) as server:
            yield server


def bare(upstream, library="httpx2"):
    return running("scripts.speed_bench.bare", "{port}", f"http://127.0.0.1:{upstream.port}", library)


def post(server, body):
    """The provider's headers."""
    with closing(HTTPConnection("127.0.0.1", server.port, timeout=120)) as connection:
        connection.request("POST", PATH, body)
        response = connection.getresponse()
        if not response.read().endswith(b"[DONE]\n\n"):
            sys.exit(f"a request failed with status {response.status}")
    return response.headers


def delay(server, body):
    """Milliseconds from the client's send to the provider's receipt."""
    sent = time.monotonic()
    return (float(post(server, body)["x-arrived"]) - sent) * 1000


def load(server, clients, events):
    """Each client sends its bodies one after another. Gives the seconds taken and the server's CPU seconds."""

    async def client(bodies):
        reader, writer = await asyncio.open_connection("127.0.0.1", server.port, limit=2**24)
        for body in bodies:
            head = (
                f"POST {PATH} HTTP/1.1\r\nhost: localhost\r\nx-events: {events}\r\ncontent-length: {len(body)}\r\n\r\n"
            )
            writer.write(head.encode() + body)
            if b"[DONE]" not in await reader.readuntil(b"\r\n0\r\n\r\n"):
                sys.exit("a stream did not finish")
        writer.close()

    async def all_clients():
        await asyncio.wait_for(asyncio.gather(*map(client, clients)), 300)

    started, cpu = time.monotonic(), server.cpu
    asyncio.run(all_clients())
    return time.monotonic() - started, server.cpu - cpu
