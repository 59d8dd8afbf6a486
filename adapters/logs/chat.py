"""Plain Chat Completions: whole conversations, a request to each line, or a message to each line."""

from hashlib import sha256
from itertools import accumulate, takewhile

from trimtab.adapters.dialects import DIALECTS
from trimtab.adapters.dialects.jsontext import Json
from trimtab.adapters.dialects.usage import chat_usage
from trimtab.adapters.logs.base import Log, LogError, counted, figures, seconds
from trimtab.policies.conversation import BY_MODEL, Item, Kind
from trimtab.policies.replay.recording import Message, RecordedReply, Setup

TIME_FIELDS = ("timestamp", "time", "created", "created_at")
ROLES = ("system", "developer", "user", "assistant", "tool", "function")


class ChatLog(Log):
    title = "Chat Completions"
    dialect = DIALECTS["chat"]
    copies_history = False

    def __init__(self) -> None:
        super().__init__()
        self._last: Message | None = None  # of the messages that stand alone
        self._ends: dict[bytes, Message | None] = {}  # by the content of a whole earlier record
        self._responses: dict[bytes, Message | None] = {}  # by the content of their requests

    @staticmethod
    def recognises(record: Json) -> bool:
        return "role" in record or isinstance(_request_in(record).get("messages"), list)

    def take(self, record: Json) -> None:
        if "role" in record:
            model = str(record.get("model") or "")
            self._last = self._append(self._last, self._items(record), _time_of(record), model, Setup())
        else:
            self._conversation(record)

    def _conversation(self, record: Json) -> None:
        request, response = _request_in(record), record.get("response") or {}
        answer = [choice["message"] for choice in response.get("choices", [])[:1]]
        messages = [*request["messages"], *answer]
        times = [*map(seconds, record.get("times") or map(_time_of, messages)), *[None] * len(messages)]
        if request["messages"] and times[asked := len(request["messages"]) - 1] is None:
            times[asked] = _time_of(record) or _time_of(response)
        parts = [self._items(message) for message in messages]
        system = list(takewhile(lambda items: all(item.kind is Kind.SYSTEM for item in items), parts))
        setup = Setup(self.tools(request.get("tools")), tuple(item for items in system for item in items))
        parts, times = parts[len(system) :], times[len(system) :]

        links = list(accumulate(parts, _link, initial=b""))
        answered = bool(messages) and messages[-1].get("role") == "assistant"  # if not, an equal record is a retry
        known, last = self._continued(parts[: len(parts) - answered], links)
        awaited = known if last and not last.reply else None  # the reply to a request that was logged without it
        for at in range(known, len(parts)):
            if answer and at not in (awaited, len(parts) - 1):
                # With its response, a record is one request. Earlier replies are history, which a client may edit.
                last = self.add(last, parts[at], times[at])
            else:
                last = self._append(last, parts[at], times[at], str(request.get("model") or ""), setup)
        if last and last.reply and known < len(parts):
            last.reply.usage = counted(chat_usage(figures(response)))
        self._ends[links[-1]] = last
        if answer and parts:
            self._responses[links[-2]] = last

    def _continued(self, parts: list[list[Item]], links: list[bytes]) -> tuple[int, Message | None]:
        """How many of these messages are the whole of an earlier record, and where that ended."""
        for count in range(len(parts), 0, -1):
            if links[count] in self._ends:
                return count, self._ends[links[count]]
            # Clients drop a reply's thinking, and write its arguments anew.
            if links[count - 1] in self._responses and any(item.kind in BY_MODEL for item in parts[count - 1]):
                return count, self._responses[links[count - 1]]
        return 0, None

    def _items(self, message: Json) -> list[Item]:
        if message["role"] not in ROLES:
            raise ValueError(f"unknown role {message['role']!r}")
        content = message.get("content")
        if isinstance(content, list) and any(isinstance(part, dict) and "tool_use_id" in part for part in content):
            raise LogError("its messages are in Anthropic's format; only Chat Completions and agents' logs are read")
        return self.items(message)

    def _append(
        self, last: Message | None, items: list[Item], time: float | None, model: str, setup: Setup
    ) -> Message | None:
        if not items:
            return last
        if items[0].kind not in BY_MODEL:
            return self.add(last, items, time)
        return self.add(last, [], time, RecordedReply(items, model, setup))


def _request_in(record: Json) -> Json:
    """Request logs and batch files wrap the request."""
    return next((inner for name in ("request", "body") if isinstance(inner := record.get(name), dict)), record)


def _time_of(holder: Json) -> float | None:
    return next((seconds(holder[name]) for name in TIME_FIELDS if holder.get(name)), None)


def _link(before: bytes, items: list[Item]) -> bytes:
    return sha256(before + b"".join(item.key for item in items)).digest()
