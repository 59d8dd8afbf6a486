"""Messages replies."""

import json
from contextlib import suppress
from typing import Any

from trimtab.adapters.dialects.deltas import accumulate, settled
from trimtab.adapters.dialects.jsontext import Json, text
from trimtab.adapters.dialects.reply import Numbering, Reply, Watch, whole_number, with_earlier_output
from trimtab.adapters.dialects.shapes import MessagesBody, MessagesEvent, fits
from trimtab.adapters.dialects.sse import Event, named_event
from trimtab.policies.accounting import Usage

_PROMPT_FIELDS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


class MessagesReply(Reply):
    def __init__(self, watch: Watch | None) -> None:
        self._numbering = Numbering()
        self._shown: list[Json] = []
        self._blocks: dict[Any, Json] = {}
        super().__init__(watch)

    def next_round(self) -> None:
        super().next_round()
        self._shown = self._shown_so_far()
        self._blocks = {}
        self._numbering.numbers = {}
        self._held: dict[Any, list[tuple[Json, Event]]] = {}
        self._reported: Json = {}
        self._ending: Json = {}

    def feed(self, event: Event) -> bytes:
        value = event.json()
        if not fits(value, MessagesEvent):
            return event.raw
        kind = value["type"]
        if kind == "message_start":
            self._report(value.get("message", {}).get("usage"))
            return event.raw if self.rounds == 1 else b""
        if kind == "message_delta":
            self._report(value.get("usage"))
            self._stop(value.get("delta") or {})
            self._ending = value
            released = b"".join(self._release(index) for index in list(self._held))
            return released + (b"" if self.altered else event.raw)
        if kind in ("message_stop", "error"):
            self.ended = True
            self.complete &= kind != "error"
            return b"" if self.altered and kind != "error" else event.raw
        return self._feed_block(event, value) if self.watch and "index" in value else event.raw

    def _feed_block(self, event: Event, value: Json) -> bytes:
        assert self.watch
        index = value["index"]
        block = self._blocks.setdefault(index, {})
        if start := value.get("content_block"):
            accumulate(block, start)
            if start.get("type") == "tool_use" and self.watch.holds(start.get("name")):
                self._held[index] = []
        elif delta := value.get("delta"):
            fields = {name: inner for name, inner in delta.items() if name != "type"}
            accumulate(block, {"citations": [fields["citation"]]} if "citation" in fields else fields)
        if index not in self._held:
            return self._emit(value, event)
        self._held[index].append((value, event))
        return self._release(index) if value.get("type") == "content_block_stop" else b""

    def _release(self, index: Any) -> bytes:
        events = self._held.pop(index)
        if self._is_hidden(_finished(self._blocks[index])):
            self.altered = True
            return b""
        return b"".join(self._emit(value, event) for value, event in events)

    def _emit(self, value: Json, original: Event) -> bytes:
        number = self._numbering.of(value["index"])
        return original.raw if number == value["index"] else named_event(value | {"index": number})

    def take(self, body: Json) -> None:
        self._report(body.get("usage"))
        self._stop(body)
        self.ended, self._ending = True, body
        if self.watch and fits(body, MessagesBody):
            self._blocks = dict(enumerate(body.get("content") or []))
            self.altered |= any(map(self._is_hidden, self._blocks.values()))

    def output(self) -> list[Json]:
        blocks = [block for block in map(_finished, self._blocks.values()) if block.get("text", "-").strip()]
        return [{"role": "assistant", "content": blocks}] if blocks else []

    def closing_events(self) -> bytes:
        if not self.altered or not self._ending:
            return b""
        delta = self._closing(self._ending.get("delta") or {})
        # The stream opened with the first round's prompt size, and clients take the later figures.
        usage = with_earlier_output(self._reported, self.earlier_output, "output_tokens")
        return named_event(self._ending | {"delta": delta, "usage": usage}) + named_event({"type": "message_stop"})

    def whole_body(self) -> Json | None:
        if not self.altered:
            return None
        usage = with_earlier_output(self._reported, self.earlier_output, "output_tokens")
        return self._closing(self._ending) | {"content": self._shown_so_far(), "usage": usage}

    def failure(self, error: Json) -> bytes:
        return named_event(error | {"type": "error"})

    def keepalive(self) -> bytes:
        return named_event({"type": "ping"})

    def _stop(self, holder: Json) -> None:
        self.ended |= holder.get("stop_reason") is not None
        self.complete = holder.get("stop_reason") in ("tool_use", "end_turn")

    def _closing(self, holder: Json) -> Json:
        calls = any(block.get("type") == "tool_use" for block in self._shown_so_far())
        return holder | {"stop_reason": "end_turn"} if holder.get("stop_reason") == "tool_use" and not calls else holder

    def _report(self, usage: Any) -> None:
        if isinstance(usage, dict):
            self._reported |= {name: value for name, value in usage.items() if value is not None}
        uncached, cached, written = (whole_number(self._reported, name) for name in _PROMPT_FIELDS)
        if uncached is not None:
            output = whole_number(self._reported, "output_tokens") or 0
            self.usage = Usage(uncached + (cached or 0) + (written or 0), cached, written, output)

    def _is_hidden(self, block: Json) -> bool:
        is_call = block.get("type") == "tool_use"
        return bool(self.watch and is_call and self.watch.intercepts(block.get("name", ""), text(block.get("input"))))

    def _shown_so_far(self) -> list[Json]:
        return [*self._shown, *(block for block in map(_finished, self._blocks.values()) if not self._is_hidden(block))]


def _finished(block: Json) -> Json:
    whole: Json = settled(block)
    if streamed := whole.pop("partial_json", None):
        with suppress(ValueError, RecursionError):
            whole["input"] = json.loads(streamed)
    return whole
