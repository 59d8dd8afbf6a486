"""OpenAI Chat Completions."""

from typing import Any, TypedDict
from urllib.parse import unquote

from trimtab.adapters.dialects import content
from trimtab.adapters.dialects.base import Dialect, Field, Piece, Traits
from trimtab.adapters.dialects.jsontext import Json, fits, text
from trimtab.adapters.dialects.reply import CallFilter, Numbering, Reply
from trimtab.adapters.dialects.stream import Event, accumulate, data_event, settled
from trimtab.adapters.dialects.usage import chat_usage, with_earlier_output, with_more_cached
from trimtab.policies.conversation import Item, Kind, estimate_tokens
from trimtab.policies.decision import Addition
from trimtab.policies.markers import RECALL_TOOL
from trimtab.policies.provider import Rules
from trimtab.policies.recall.tool import DESCRIPTION, PARAMETERS

# Gemini signs only the first call of a reply, and refuses a step whose first call is unsigned.
_SIGNATURE_FIELD = "extra_content"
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
    breakpoint_fields = ("prompt_cache_breakpoint", "cache_control")  # routers take Claude's
    known_fields = frozenset(
        ["audio", "functions", "function_call", "logit_bias", "modalities", "prediction", "web_search_options"]
    )

    def generates(self, path: str) -> bool:
        return path.endswith("/chat/completions")

    def model_in(self, path: str) -> str:
        """Azure's deployments are usually named after their model."""
        return unquote(path.partition("/deployments/")[2].partition("/")[0])

    def traits(self, field: Field, rules: Rules) -> Traits:
        plain = field("n") in (None, 1) and not field("functions") and not field("audio")
        reasons = any(field(name) for name in ("reasoning", "reasoning_effort", "thinking"))
        return super().traits(field, rules) | {
            "may_declare_recall": plain,
            "thinks": reasons and "messages" in rules.formats,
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

    def join(self, pieces: list[Json]) -> Json | None:
        if pieces[0].get("role") == "tool":
            return None
        joined, calls = dict(pieces[0]), list(pieces[0].get("tool_calls") or ())
        for piece in pieces[1:]:
            joined |= {name: value for name, value in piece.items() if name not in joined}
            one, other = joined.get("content"), piece.get("content")
            if isinstance(one, str) and isinstance(other, str):
                joined["content"] = "\n\n".join(filter(None, (one, other)))
            else:
                joined["content"] = content.parts_of(one) + content.parts_of(other) if one and other else one or other
            calls += [_without_copied_signature(call, calls) for call in piece.get("tool_calls") or ()]
        return joined | {"tool_calls": calls} if calls else joined

    def with_text(self, piece: Piece, text: str, keep_media: bool) -> Json:
        item, message = piece
        if item.kind is not Kind.CALL:
            return message | {"content": content.with_text(message.get("content"), text, keep_media)}
        (call,) = message["tool_calls"]
        holder, name = ("custom", "input") if call.get("custom") else ("function", "arguments")
        return message | {"tool_calls": [call | {holder: (call.get(holder) or {}) | {name: text}}]}

    def with_breakpoint(self, message: Json, point: Json) -> Json:
        return message | {"content": content.with_breakpoint(message["content"], point)}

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
        # A filter follows one choice, and the gateway hides nothing where there are several.
        return ChatReply(calls if field("n") in (None, 1) else None)

    def only_opens(self, event: Json) -> bool:
        if event.get("error") or not fits(event, ChatBody):
            return False
        choices = event.get("choices") or []
        said = (value for choice in choices for value in _without(choice.get("delta") or {}, "role").values())
        return not any(said) and not any(choice.get("finish_reason") for choice in choices)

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


def _without_copied_signature(call: Json, earlier: list[Json]) -> Json:
    """The client's first call was lent the signature of a hidden one, which is now back in front of it."""
    copied = earlier and call.get(_SIGNATURE_FIELD) and call[_SIGNATURE_FIELD] == earlier[0].get(_SIGNATURE_FIELD)
    hidden = copied and call_parts(earlier[0])[0] == RECALL_TOOL
    return _without(call, _SIGNATURE_FIELD) if hidden else call


def _is_signed(blocks: Any) -> bool:
    return isinstance(blocks, list) and any(isinstance(block, dict) and block.get("signature") for block in blocks)


def call_parts(call: Json) -> tuple[str, str]:
    inner = call.get("function") or call.get("custom") or {}
    arguments = inner.get("arguments") or inner.get("input") or ""
    return str(inner.get("name") or ""), arguments if isinstance(arguments, str) else text(arguments)


class ChatReply(Reply):
    """Some bridges send a finish after each call. So where calls are read, only the end of the stream ends a round."""

    def __init__(self, calls: CallFilter | None) -> None:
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
        self._latest: dict[int | None, Any] = {}  # for each index, the key of the last call that began with it
        self._numbering.numbers = {}
        self._held: list[tuple[Json, bytes]] = []  # the latest finish and what followed it, as chunks and as bytes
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
        if usage := chat_usage(chunk):
            self.usage = usage
            if added := self.added_tokens:
                chunk = with_more_cached(chunk, "prompt_tokens", added)
                event = Event(data_event(chunk))
        if chunk.get("error"):
            self.ended, self.complete = True, False
            self._calls, self._latest, self._held = {}, {}, []
            return event.raw
        choices = chunk.get("choices")
        if not choices:
            if chunk.get("usage") and self.hides_usage:
                return b""
            return self._hold(chunk, event.raw) if self.filter and (self.ended or self.altered) else event.raw
        if finishes := any(choice.get("finish_reason") for choice in choices):
            self.finishes += 1
        if not self.filter:
            calling = any((choice.get("delta") or {}).get("tool_calls") for choice in choices)
            self.ended = (self.ended and not calling) or finishes
            return event.raw
        return self._feed_choice(event, chunk, choices[0], self.filter)

    def _feed_choice(self, event: Event, chunk: Json, choice: Json, calls: CallFilter) -> bytes:
        self._envelope = self._envelope or {
            name: chunk[name] for name in ("id", "object", "created", "model") if name in chunk
        }
        delta, finish = choice.get("delta") or {}, choice.get("finish_reason")
        said = _without(delta, "tool_calls")
        accumulate(self._message, said)
        fragments = delta.get("tool_calls") or []
        passed = [shown for fragment in fragments if (shown := self._feed_call(fragment, calls))]
        if finish:
            self.ended, self.complete = True, finish not in ("length", "content_filter")
            self._held = [(one, raw) for one, raw in self._held if not one.get("choices")]
        elif fragments:
            self.ended = self.complete = False  # some bridges finish after each call, and go on
        if self.ended and not fragments and not any(_without(said, "role").values()):
            return self._hold(chunk, event.raw)
        if finish:
            ending: Json = chunk | {"choices": [choice | {"delta": {}, "logprobs": None}]}
            self._hold(ending, data_event(ending))
            chunk, choice = _without(chunk, "usage"), _without(choice, "usage") | {"finish_reason": None}
        elif passed == fragments and self.rounds == 1:
            return event.raw
        shown = (said if self.rounds == 1 else _without(said, "role")) | ({"tool_calls": passed} if passed else {})
        return data_event(chunk | self._envelope | {"choices": [choice | {"delta": shown}]}) if shown else b""

    def _feed_call(self, fragment: Json, calls: CallFilter) -> Json | None:
        holder = _body_field(fragment)
        body = fragment.get(holder) or {}
        # Some servers number no call, give them all the same number, or give each fragment a new id.
        key = (fragment.get("index"), fragment.get("id"))
        if not key[1] or (key not in self._calls and not body.get("name")):
            key = self._latest.get(key[0], key)
        if key not in self._calls:
            self._latest[key[0]] = key
        call = self._calls.setdefault(key, {})
        if call:
            # Some repeat in each fragment what is said once, and clients would join that.
            fragment = _without(fragment, *(name for name in ("id", "type", _SIGNATURE_FIELD) if call.get(name)))
            if body.get("name") and body["name"] == _name_so_far(call):
                fragment |= {holder: _without(body, "name")}
        accumulate(call, fragment)
        if key in self._numbering.numbers:
            return fragment | {"index": self._numbering.of(key)}
        name = _name_so_far(call)
        return None if RECALL_TOOL.startswith(name) or calls.holds(name) else self._for_client(key)

    def _for_client(self, key: Any) -> Json:
        first = next(iter(self._calls.values()))
        lent = {_SIGNATURE_FIELD: first[_SIGNATURE_FIELD]} if first.get(_SIGNATURE_FIELD) else {}
        call: Json = settled(({} if self._numbering.numbers else lent) | self._calls[key])
        return call | {"index": self._numbering.of(key)}

    def _release(self) -> list[Json]:
        released = []
        for key, call in self._calls.items():
            if key in self._numbering.numbers:
                continue
            if self.filter and self.filter.intercepts(*call_parts(settled(call))):
                self.altered = True
            else:
                released.append(self._for_client(key))
        return released

    def drain(self) -> bytes:
        calls = self._release() if self.ended else []
        shown = self._chunk({"tool_calls": calls}) if calls else b""
        if self.altered:
            return shown
        ending, self._held = self._held, []
        return shown + b"".join(raw for _, raw in ending)

    def take(self, body: Json) -> None:
        self.usage = chat_usage(body)
        self.ended, self._body = True, with_more_cached(body, "prompt_tokens", self.added_tokens)
        if self.filter and fits(body, ChatBody) and body.get("choices") and body["choices"][0].get("message"):
            choice = body["choices"][0]
            self.complete = choice.get("finish_reason") not in ("length", "content_filter")
            self._message = _without(choice["message"], "tool_calls")
            self._calls = dict(enumerate(choice["message"].get("tool_calls") or []))
            self._shown_calls = self._release()

    def output(self) -> list[Json]:
        said = {name: value for name, value in settled(self._message).items() if value not in (None, [])}
        calls = [_without({"type": "function"} | settled(call), "index") for call in self._calls.values()]
        return [{"role": "assistant", "content": None} | said | ({"tool_calls": calls} if calls else {})]

    def closing_events(self) -> bytes:
        if not self.altered:
            return b""
        return b"".join(data_event(self._closing(chunk) | self._envelope) for chunk, _ in self._held) + DONE

    def whole_body(self) -> Json | None:
        if not self.altered or not self._body.get("choices"):
            return self._body if self.added_tokens else None
        message: Json = {}
        for part in (self._earlier, self._message):
            accumulate(message, settled(part))
        calls = {"tool_calls": [_without(call, "index") for call in self._shown_calls]} if self._shown_calls else {}
        choice = self._body["choices"][0] | {"message": {"content": None} | settled(message) | calls}
        return self._closing(self._body | {"choices": [choice]})

    def failure(self, error: Json) -> bytes:
        return data_event(error)

    def keepalive(self) -> bytes:
        return self._chunk({}) if self._envelope else b""

    def _hold(self, chunk: Json, raw: bytes) -> bytes:
        self._held.append((chunk, raw))
        return b""

    def _chunk(self, delta: Json) -> bytes:
        return data_event(self._envelope | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]})

    def _closing(self, chunk: Json) -> Json:
        for choice in chunk.get("choices") or []:
            if choice.get("finish_reason") == "tool_calls" and not self._numbering.count:
                choice["finish_reason"] = "stop"
        return with_earlier_output(chunk, self.earlier_output, "completion_tokens", "total_tokens")


def _without(holder: Json, *names: str) -> Json:
    return {name: value for name, value in holder.items() if name not in names}


def _body_field(call: Json) -> str:
    return "custom" if call.get("custom") else "function"


def _name_so_far(call: Json) -> str:
    return str(settled((call.get(_body_field(call)) or {}).get("name")) or "")
