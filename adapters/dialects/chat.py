"""OpenAI Chat Completions."""

from typing import Any, TypedDict

from trimtab.adapters.dialects import content
from trimtab.adapters.dialects.base import Dialect, Field, Piece, Traits
from trimtab.adapters.dialects.jsontext import Json, fits, text
from trimtab.adapters.dialects.reply import CallFilter, Numbering, Reply, openai_usage, with_earlier_output
from trimtab.adapters.dialects.stream import Event, accumulate, data_event, settled
from trimtab.policies.conversation import Item, Kind, estimate_tokens
from trimtab.policies.decision import Addition
from trimtab.policies.markers import RECALL_TOOL
from trimtab.policies.recall.tool import DESCRIPTION, PARAMETERS

DONE = b"data: [DONE]\n\n"

# Where routers put Claude's thinking in this format.
_THINKING_FIELDS = ("reasoning_details", "thinking_blocks")


# The parts of the format that the gateway relies on. What does not fit them is passed on without being read.
class ChatFunction(TypedDict, total=False):
    name: str | None


class ChatCall(TypedDict, total=False):
    id: str | None
    index: int | None
    function: ChatFunction | None
    custom: ChatFunction | None


class ChatMessage(TypedDict, total=False):
    role: str | None
    tool_calls: list[ChatCall] | None


class ChatChoice(TypedDict, total=False):
    delta: ChatMessage | None
    message: ChatMessage | None


class ChatBody(TypedDict, total=False):
    choices: list[ChatChoice] | None


class Chat(Dialect):
    name = "chat"
    path = "/v1/chat/completions"
    side_paths = ("/v1/completions", "/v1/embeddings")
    history_field = "messages"
    message_shape = ChatMessage

    def traits(self, field: Field) -> Traits:
        plain = field("n") in (None, 1) and not field("functions") and not field("audio")
        reasons = any(field(name) for name in ("reasoning", "reasoning_effort", "thinking"))
        return super().traits(field) | {
            "may_declare_recall": plain,
            "thinks": reasons and "claude" in str(field("model")),
        }

    def split(self, message: Json) -> list[Piece]:
        role = message.get("role")
        if role == "tool":
            return [(content.content_item(Kind.RESULT, message.get("content"), message.get("tool_call_id")), message)]
        if role == "assistant" and not message.get("function_call"):
            return _split_reply(message)
        if role in ("system", "developer", "user"):
            return content.split_message(message, content.ROLES[role])
        return [(content.unknown_item(message), message)]

    def join(self, first: Json, second: Json) -> Json | None:
        if first.get("role") != second.get("role") or first.get("role") == "tool":
            return None
        joined = first | {name: value for name, value in second.items() if name not in first}
        one, other = first.get("content"), second.get("content")
        if isinstance(one, str) and isinstance(other, str):
            joined["content"] = "\n\n".join(filter(None, (one, other)))
        else:
            joined["content"] = content.parts_of(one) + content.parts_of(other) if one and other else one or other
        if calls := [*(first.get("tool_calls") or ()), *(second.get("tool_calls") or ())]:
            joined["tool_calls"] = calls
        return joined

    def with_text(self, piece: Piece, text: str, keep_media: bool) -> Json:
        item, message = piece
        if item.kind is not Kind.CALL:
            return message | {"content": content.with_text(message.get("content"), text, keep_media)}
        (call,) = message["tool_calls"]
        holder, name = ("custom", "input") if call.get("custom") else ("function", "arguments")
        return message | {"tool_calls": [call | {holder: (call.get(holder) or {}) | {name: text}}]}

    def with_breakpoint(self, message: Json, lifetime: str) -> Json:
        return message | {
            "content": content.with_breakpoint(
                message["content"], {self.format_rules.breakpoint_field: {"mode": "explicit"}}
            )
        }

    def contents(self, message: Json) -> list[Any]:
        return content.parts_of(message.get("content"))

    def message_for(self, addition: Addition, media: list[Json]) -> Json:
        if addition.kind is Kind.RESULT:
            return {"role": "tool", "tool_call_id": addition.call_id, "content": addition.text}
        parts = [*content.parts_of(addition.text), *media]
        return {"role": addition.kind.value, "content": parts if media else addition.text}

    def with_recall(self, tools: list[Any]) -> list[Any]:
        function = {"name": RECALL_TOOL, "description": DESCRIPTION, "parameters": PARAMETERS}
        return [*tools, {"type": "function", "function": function}]

    def reply(self, field: Field, calls: CallFilter | None) -> Reply:
        return ChatReply(calls, shows_usage=not self.usage_fields(field))

    def usage_fields(self, field: Field) -> Json:
        options = field("stream_options")
        options = options if isinstance(options, dict) else {}
        missing = field("stream") is True and not options.get("include_usage")
        return {"stream_options": options | {"include_usage": True}} if missing else {}


def _split_reply(message: Json) -> list[Piece]:
    """Every piece carries the fields that are not understood, so they stay as long as any piece does."""
    signed = {name: message[name] for name in _THINKING_FIELDS if _is_signed(message.get(name))}
    bare = {name: value for name, value in message.items() if name != "tool_calls" and name not in signed}
    calls = message.get("tool_calls") or []
    pieces: list[Piece] = []
    if signed:
        thinking = Item(Kind.REASONING, opaque=content.opaque(signed), signed=True)
        pieces.append((thinking, bare | signed | {"content": None}))
    if message.get("content") or not calls:
        pieces.append((content.content_item(Kind.ASSISTANT, message.get("content")), bare))
    for call in calls:
        name, arguments = call_parts(call)
        item = Item(Kind.CALL, arguments, str(call.get("id") or ""), name)
        pieces.append(
            (item, bare | {"content": None if message.get("content") else bare.get("content"), "tool_calls": [call]})
        )
    reasoning = message.get("reasoning_content") or message.get("reasoning")
    pieces[0][0].tokens = estimate_tokens(reasoning) if isinstance(reasoning, str) else 0
    return pieces


def _is_signed(blocks: Any) -> bool:
    return isinstance(blocks, list) and any(isinstance(block, dict) and block.get("signature") for block in blocks)


def call_parts(call: Json) -> tuple[str, str]:
    inner = call.get("function") or call.get("custom") or {}
    arguments = inner.get("arguments") or inner.get("input") or ""
    return str(inner.get("name") or ""), arguments if isinstance(arguments, str) else text(arguments)


class ChatReply(Reply):
    def __init__(self, calls: CallFilter | None, shows_usage: bool) -> None:
        self._shows_usage = shows_usage
        self._envelope: Json = {}
        self._numbering = Numbering()
        self._earlier: Json = {}
        self._message: Json = {}
        super().__init__(calls)

    def next_round(self) -> None:
        super().next_round()
        accumulate(self._earlier, self._message)
        self._message = {}
        self._calls: dict[Any, Json] = {}
        self._numbering.numbers = {}
        self._held: list[Json] = []
        self._body: Json = {}
        self._shown_calls: list[Json] = []

    def feed(self, event: Event) -> bytes:
        chunk = event.json()
        if not fits(chunk, ChatBody):
            return event.raw
        if not chunk:
            if event.data.strip() != b"[DONE]":
                return event.raw
            self.complete |= not self.ended
            self.ended = True
            return self.drain() + (b"" if self.altered else event.raw)
        self.usage = openai_usage(chunk.get("usage"), "prompt_tokens", "completion_tokens") or self.usage
        if chunk.get("error"):
            self.ended, self.complete = True, False
            self._calls = {}
            return event.raw
        choices = chunk.get("choices")
        if not choices:
            if chunk.get("usage") and not self._shows_usage:
                return b""
            return self._hold(chunk) if self.altered else event.raw
        if self.altered and self.ended:
            return self._hold(chunk)
        if not self.filter:
            self.ended |= any(choice.get("finish_reason") for choice in choices)
            return event.raw
        return self._feed_choice(event, chunk, choices[0])

    def _feed_choice(self, event: Event, chunk: Json, choice: Json) -> bytes:
        self._envelope = self._envelope or {
            name: chunk[name] for name in ("id", "object", "created", "model") if name in chunk
        }
        delta = choice.get("delta") or {}
        said = {name: value for name, value in delta.items() if name != "tool_calls"}
        accumulate(self._message, said)
        fragments = delta.get("tool_calls") or []
        passed = [shown for fragment in fragments if (shown := self._feed_call(fragment))]
        finish = choice.get("finish_reason")
        if finish:
            self.ended, self.complete = True, finish not in ("length", "content_filter")
            passed += self._release()
        if passed == fragments and not self.altered:
            return event.raw
        if self.rounds > 1:
            said.pop("role", None)
        shown = choice | {"delta": said | ({"tool_calls": passed} if passed else {})}
        if finish and self.altered:
            self._hold(chunk | {"choices": [choice | {"delta": {}}]})
            chunk, shown = (
                {name: value for name, value in chunk.items() if name != "usage"},
                shown | {"finish_reason": None},
            )
        wanted = shown["delta"] or shown.get("finish_reason")
        return data_event(chunk | self._envelope | {"choices": [shown]}) if wanted else b""

    def _feed_call(self, fragment: Json) -> Json | None:
        assert self.filter
        # Some servers number no call, or give them all the same number.
        key = (fragment.get("index"), fragment.get("id"))
        if not key[1]:
            key = next((known for known in reversed(self._calls) if known[0] == key[0]), key)
        call = self._calls.setdefault(key, {})
        accumulate(call, fragment)
        if key in self._numbering.numbers:
            return fragment | {"index": self._numbering.of(key)}
        name = settled((call.get("function") or call.get("custom") or {}).get("name")) or ""
        if RECALL_TOOL.startswith(name) or self.filter.holds(name):
            return None
        released: Json = settled(call) | {"index": self._numbering.of(key)}
        return released

    def _release(self) -> list[Json]:
        released = []
        for key, call in self._calls.items():
            if self.filter and self.filter.intercepts(*call_parts(settled(call))):
                self.altered = True
            elif key not in self._numbering.numbers:
                released.append(settled(call) | {"index": self._numbering.of(key)})
        return released

    def drain(self) -> bytes:
        calls = self._release() if self.ended else []
        return self._chunk({"tool_calls": calls}) if calls else b""

    def take(self, body: Json) -> None:
        self.usage = openai_usage(body.get("usage"), "prompt_tokens", "completion_tokens")
        self.ended, self._body = True, body
        if self.filter and fits(body, ChatBody) and body.get("choices") and body["choices"][0].get("message"):
            choice = body["choices"][0]
            self.complete = choice.get("finish_reason") not in ("length", "content_filter")
            self._message = {name: value for name, value in choice["message"].items() if name != "tool_calls"}
            self._calls = dict(enumerate(choice["message"].get("tool_calls") or []))
            self._shown_calls = self._release()

    def output(self) -> list[Json]:
        said = {name: value for name, value in settled(self._message).items() if value not in (None, [])}
        calls = [_without_index({"type": "function"} | settled(call)) for call in self._calls.values()]
        return [{"role": "assistant", "content": None} | said | ({"tool_calls": calls} if calls else {})]

    def closing_events(self) -> bytes:
        if not self.altered:
            return b""
        return b"".join(data_event(self._closing(chunk) | self._envelope) for chunk in self._held) + DONE

    def whole_body(self) -> Json | None:
        if not self.altered or not self._body.get("choices"):
            return None
        message: Json = {}
        for part in (self._earlier, self._message):
            accumulate(message, settled(part))
        calls = {"tool_calls": list(map(_without_index, self._shown_calls))} if self._shown_calls else {}
        choice = self._body["choices"][0] | {"message": {"content": None} | settled(message) | calls}
        return self._closing(self._body | {"choices": [choice]})

    def failure(self, error: Json) -> bytes:
        return data_event(error)

    def keepalive(self) -> bytes:
        return self._chunk({}) if self._envelope else b""

    def _hold(self, chunk: Json) -> bytes:
        self._held.append(chunk)
        return b""

    def _chunk(self, delta: Json) -> bytes:
        return data_event(self._envelope | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]})

    def _closing(self, chunk: Json) -> Json:
        for choice in chunk.get("choices") or []:
            if choice.get("finish_reason") == "tool_calls" and not self._numbering.count:
                choice["finish_reason"] = "stop"
        if chunk.get("usage"):
            chunk["usage"] = with_earlier_output(
                chunk["usage"], self.earlier_output, "completion_tokens", "total_tokens"
            )
        return chunk


def _without_index(call: Json) -> Json:
    return {name: value for name, value in call.items() if name != "index"}
