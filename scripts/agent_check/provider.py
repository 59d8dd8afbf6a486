"""A provider on loopback that plays a script, keeps a prefix cache and refuses what a real one would."""

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import takewhile
from pathlib import Path
from urllib.parse import urlsplit

import zstandard

from agent_check import wire
from agent_check.model import ScriptError, Turn, shell_call
from agent_check.wire import Json, Reply, Usage

KEY = "dummy-key"
# Claude Code recognises these words, drops its earlier thinking and tries again.
LOOSE_THINKING = "Invalid `signature` in `thinking` block"
STREAMS = {
    "/v1/chat/completions": wire.chat_events,
    "/v1/responses": wire.responses_events,
    "/v1/messages": wire.messages_events,
}


class Provider:
    def __init__(self, log: Path, binds_thinking: bool) -> None:
        self.url = ""
        self.faults: list[str] = []
        self.usages: list[Usage] = []
        self.last_text = ""
        self._log = log
        self._binds_thinking = binds_thinking
        self._prompts: list[list[str]] = []
        self._script: Callable[[Json], Turn] | None = None
        self._turn: Turn | None = None

    def play(self, script: Callable[[Json], Turn]) -> None:
        self._script, self._turn, self.last_text = script, None, ""

    def answer(self, path: str, headers: dict[str, str], body: Json) -> str:
        with self._log.open("a") as log:
            print(json.dumps({"path": path, "headers": headers, "body": body}), file=log)
        self._check(path, headers, body)
        reply = self._next(body) if shell_call(body, "") else Reply(text="A side request.")
        self.last_text = reply.text if shell_call(body, "") else self.last_text
        self.usages.append(self._usage(wire.prompt_parts(body)))
        return "".join(STREAMS[path](body, reply, len(self.usages), self.usages[-1]))

    def _check(self, path: str, headers: dict[str, str], body: Json) -> None:
        if KEY not in headers.get("authorization", "") + headers.get("x-api-key", ""):
            raise ScriptError("the agent's key did not arrive")
        if unpaired := wire.unpaired_calls(body):
            raise ScriptError(f"calls and results do not pair: {sorted(unpaired)}")
        if self._binds_thinking and path == "/v1/messages" and wire.has_loose_thinking(body):
            raise ScriptError(LOOSE_THINKING)

    def _next(self, body: Json) -> Reply:
        assert self._script
        try:
            if self._turn:
                return self._turn.send(body)
            self._turn = self._script(body)
            return next(self._turn)
        except StopIteration:
            raise ScriptError("a request came after the turn had ended") from None

    def _usage(self, parts: list[str]) -> Usage:
        def shared(earlier: list[str]) -> int:
            pairs = takewhile(lambda pair: pair[0] == pair[1], zip(parts, earlier, strict=False))
            return sum(len(part) for part, _ in pairs)

        cached = max(map(shared, self._prompts), default=0)
        self._prompts.append(parts)
        return Usage(sum(map(len, parts)) // 4, cached // 4)


@contextmanager
def serving(provider: Provider) -> Iterator[None]:
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self) -> None:
            self._send(426 if self.headers["upgrade"] else 404, "application/json", "{}")

        def do_POST(self) -> None:
            path, content = urlsplit(self.path).path, self.rfile.read(int(self.headers["content-length"] or 0))
            if path not in STREAMS:
                return self._send(404, "application/json", "{}")
            if self.headers["content-encoding"] == "zstd":
                content = zstandard.ZstdDecompressor().decompressobj().decompress(content)
            headers = {name.lower(): value for name, value in self.headers.items()}
            try:
                return self._send(200, "text/event-stream", provider.answer(path, headers, json.loads(content)))
            except ScriptError as error:
                provider.faults.append(str(error))
                refusal = {"type": "error", "error": {"type": "invalid_request_error", "message": str(error)}}
                return self._send(400, "application/json", json.dumps(refusal))

        def _send(self, status: int, kind: str, text: str) -> None:
            self.send_response(status)
            self.send_header("content-type", kind)
            self.send_header("content-length", str(len(text.encode())))
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        provider.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
