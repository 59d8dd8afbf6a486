"""A reply as the model wrote it, read apart from the relay so that its bytes go on untouched."""

from trimtab.adapters.dialects.base import Dialect
from trimtab.adapters.dialects.jsontext import Json
from trimtab.adapters.dialects.reply import CallFilter
from trimtab.adapters.dialects.stream import Event
from trimtab.policies.conversation import Item

_NO_CALLS = CallFilter(lambda name, arguments: False, reads_arguments=False, declared=False)


class Overheard:
    """One round. It is filled while that is relayed, and may grow after it seemed to have ended."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self.events: list[Event] = []
        self.body: Json | None = None

    @property
    def items(self) -> list[Item]:
        reply = self._dialect.reply(lambda name: None, _NO_CALLS)
        for event in self.events:
            reply.feed(event)
        if self.body is not None:
            reply.take(self.body)
        return [item for message in reply.output() for item, _ in self._dialect.split(message)]
