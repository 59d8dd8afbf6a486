"""A scripted provider on loopback. It refuses what a real one would, and reports cache hits by common prefix."""

import json
import select
import socket
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import zstandard

from tests.support import validity, wire
from tests.support.wire import Say

_DROPPED = {
    "messages": {"type": "thinking_dropped", "path": "messages.1.content.0", "reason": "prefix_binding_mismatch"},
    "responses": {"type": "reasoning", "id": "rs_0", "action": "removed", "reason": "prefix_mismatch"},
}
RESET = object()  # as a chunk: drop the connection here
UNTIL_HANG_UP = object()  # as a chunk: stay silent until the gateway closes the connection


@dataclass
class Raw:
    """An answer byte for byte. A chunk may also be an Event to wait for."""

    chunks: list
    status: int = 200
    headers: dict = field(default_factory=lambda: {"content-type": "text/event-stream"})
    before: object = None  # waited for before the status line


def as_json(value, status=200, **headers):
    return Raw([json.dumps(value).encode()], status, {"content-type": "application/json", **headers})


def error(status, message, **headers):
    return as_json({"error": {"message": message}}, status, **headers)


def encoded(request, body):
    """A reply's body as the request asked for it: streamed or whole."""
    if not request.body.get("stream"):
        return as_json(body)
    return Raw(wire.events(request.dialect, body, request.body.get("stream_options", {}).get("include_usage")))


@dataclass
class Received:
    method: str
    path: str
    headers: dict
    raw: bytes

    @cached_property
    def body(self):
        packed = self.headers.get("content-encoding") == "zstd"
        return json.loads(zstandard.ZstdDecompressor().decompressobj().decompress(self.raw) if packed else self.raw)

    @property
    def dialect(self):
        route = self.path.partition("?")[0].removesuffix("/count_tokens")
        return next((name for name, path in wire.PATHS.items() if route.endswith(path.removeprefix("/v1"))), None)

    @property
    def model(self):
        return str(self.body.get("model", ""))

    @cached_property
    def blocks(self):
        return wire.blocks(self.dialect, self.body)

    @property
    def text(self):
        return "\n".join(text for kind, text, _ in self.blocks if kind != "tool")

    @property
    def offers_recall(self):
        return "trimtab_recall" in json.dumps(wire.tools_of(self.body))

    def extends(self, earlier):
        return self.blocks[: len(earlier.blocks)] == earlier.blocks


class Upstream:
    """`script` holds the next answers: a Say, a Raw, or a function from the request to either."""

    def __init__(self):
        self.script = deque()
        self.default = Say("Done.")
        self.received = []
        self.faults = []
        self.dropped = []  # for each request that lost any, how many blocks of thinking the model did not get
        self.usages = []  # for each reply, the tokens of its prompt and how many of them were cached
        self.caches = True
        self.hung_up = threading.Semaphore(0)
        self._prefixes = set()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), type("Bound", (_Handler,), {"upstream": self}))
        self.port = self._server.server_port
        self.url = f"http://127.0.0.1:{self.port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    @property
    def last(self):
        return self.received[-1]

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def answer(self, request):
        self.received.append(request)
        answer = self.script.popleft() if self.script else self.default
        answer = answer(request) if callable(answer) else answer
        if isinstance(answer, Raw):
            return answer
        if fault := validity.fault(request):
            return self.refuse(fault)
        if "/count_tokens" in request.path:
            return as_json({"input_tokens": len(request.text) // 4})
        return encoded(request, self.reply(request, answer))

    def refuse(self, fault):
        self.faults.append(fault)
        refusal = {"type": "invalid_request_error", "message": validity.WORDING.get(fault, fault)}
        return as_json({"type": "error", "error": refusal}, 400)

    def reply(self, request, say):
        """The reply's body, whole. From now on the request's prompt is cached."""
        dropped = set(validity.dropped(request))
        read = [block for at, block in enumerate(request.blocks) if at not in dropped]
        self.usages.append(usage := self._usage(read))
        body = wire.reply(request.dialect, say, read, *usage)
        if dropped:
            self.dropped.append(len(dropped))
            body["input_transformations"] = [_DROPPED[request.dialect]] * len(dropped)
        if "gemini" in request.model and say.calls:
            signed = {"google": {"thought_signature": body["id"]}}
            body["choices"][0]["message"]["tool_calls"][0]["extra_content"] = signed
        return body | {"model": request.body.get("model", body["model"])}

    def _usage(self, blocks):
        tokens = cached = link = 0
        for block in blocks:
            tokens += len(block[1]) // 4 + 4
            link = hash((link, block))
            cached = tokens if link in self._prefixes and self.caches else cached
            self._prefixes.add(link)
        return tokens, cached


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        # A gateway that stops or is killed resets its connections.
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        raw = self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        answer = self.upstream.answer(Received(self.command, self.path, headers, raw))
        with suppress(OSError):
            if answer.before and not self._pause(answer.before):
                return
            self.send_response(answer.status)
            for name, value in (answer.headers | {"transfer-encoding": "chunked"}).items():
                self.send_header(name.replace("_", "-"), value)
            self.end_headers()
            for chunk in answer.chunks:
                if isinstance(chunk, bytes):
                    self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
                elif not self._pause(chunk):
                    return
            self.wfile.write(b"0\r\n\r\n")

    do_GET = do_DELETE = do_POST

    def _pause(self, what):
        if what not in (RESET, UNTIL_HANG_UP):
            return what.wait(30)
        if what is UNTIL_HANG_UP and select.select([self.connection], [], [], 30)[0]:
            self.upstream.hung_up.release()
        self.close_connection = True
        self.connection.shutdown(socket.SHUT_RDWR)
        return False

    def log_message(self, *arguments):
        pass
