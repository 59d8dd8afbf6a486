"""What the readers of all log formats share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, ClassVar

from trimtab.adapters.dialects import jsontext
from trimtab.adapters.dialects.base import Dialect
from trimtab.adapters.dialects.jsontext import Json, TooDeepError
from trimtab.adapters.dialects.reading import BodyReader
from trimtab.policies.conversation import Item, Tools, estimate_tokens
from trimtab.policies.replay.recording import Message, RecordedReply, items_of

LATEST_SECONDS = 1e11  # a larger number is in milliseconds
# Any field of a record can be absent, or of another type.
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError, TooDeepError)


class LogError(Exception):
    """A log cannot be read at all. The message says why."""


class Log(ABC):
    """Takes the records of one log in order, and builds its tree of messages."""

    title: ClassVar[str]
    dialect: ClassVar[Dialect]
    copies_history: ClassVar[bool] = True  # a resumed or forked session repeats requests of another log

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.skipped = 0
        self.first_problem = ""
        self._reader = BodyReader(self.dialect, estimate_tokens)

    @staticmethod
    @abstractmethod
    def recognises(record: Json) -> bool: ...

    @abstractmethod
    def take(self, record: Json) -> None:
        """Raises ValueError for a record of an unknown kind."""

    def read(self, records: Iterable[Any]) -> None:
        for record in records:
            try:
                self.take(record)
            except _MALFORMED as error:
                self.skipped += 1
                self.first_problem = self.first_problem or f"{type(error).__name__}: {error}"

    def add(
        self, parent: Message | None, items: list[Item], time: float | None = None, reply: RecordedReply | None = None
    ) -> Message:
        self.messages.append(Message(parent, items, time, reply))
        return self.messages[-1]

    def items(self, message: Json) -> list[Item]:
        """Read as the gateway reads it."""
        document = self._reader.read(jsontext.dumps({self.dialect.history_field: [message]}))
        return list(document.elements.all[0].items)

    def system(self, content: Any) -> tuple[Item, ...]:
        return tuple(self.items({"role": "system", "content": content})) if content else ()

    def tools(self, declared: Any) -> Tools:
        return self._reader.read(jsontext.dumps({"tools": declared})).conversation.tools


def between(first: Message | None, last: Message | None) -> list[Item]:
    """The items from one message to a descendant of it, or none if it is no descendant."""
    path = []
    for message in last.lineage() if last else ():
        path.append(message)
        if message is first:
            return items_of(reversed(path))
    return []


def seconds(moment: Any) -> float | None:
    """From ISO 8601, or from seconds or milliseconds since 1970."""
    if moment is None:
        return None
    try:
        number = float(moment)
    except ValueError:
        parsed = datetime.fromisoformat(moment)
        return (parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)).timestamp()
    return number / 1000 if number > LATEST_SECONDS else number


def total(usage: Any, *names: str) -> int:
    return sum(int(usage.get(name) or 0) for name in names) if usage else 0
