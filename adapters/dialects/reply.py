"""One reply to the client, made from one or more upstream replies with the gateway's own calls taken out."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from trimtab.adapters.dialects.jsontext import Json
from trimtab.adapters.dialects.stream import Event
from trimtab.policies.accounts.charges import Usage
from trimtab.policies.markers import RECALL_TOOL


@dataclass(frozen=True)
class CallFilter:
    """Tells the calls that the gateway answers from those that the client gets."""

    intercepts: Callable[[str, str], bool]  # by a call's name and whole arguments
    reads_arguments: bool  # any call may turn out to hold a marker, so each waits until it is whole
    declared: bool = True  # the recall tool is the gateway's addition
    holds_end: bool = False  # something has to be stored before the client may go on

    def holds(self, name: Any) -> bool:
        return self.reads_arguments or name == RECALL_TOOL


class Reply(ABC):
    """Does no I/O. While nothing has been taken out, events go on with their original bytes."""

    def __init__(self, calls: CallFilter | None) -> None:
        self.filter = calls
        # The end of the reply is held back, and written anew. Taking a call out makes that necessary.
        self.altered = calls is not None and calls.holds_end
        # The prompt size to tell the client, from the one that the provider reports for the first round.
        self.size_to_tell: Callable[[int], int] = lambda reported: reported
        self.hides_usage = False  # the gateway asked for an event that reports it, and the client did not
        self.rounds = 0
        self.response_id = ""  # by which a later request may continue from it
        self.usage: Usage | None = None
        self._earlier_usages: list[Usage] = []
        self.next_round()

    @property
    def usages(self) -> list[Usage]:
        """Of each round that reported any."""
        return [*self._earlier_usages, *filter(None, [self.usage])]

    @property
    def earlier_output(self) -> int:
        return sum(usage.output for usage in self._earlier_usages)

    @property
    def added_tokens(self) -> int:
        """What the client is told on top of this round's prompt. `usage` stays the provider's."""
        if self.usage is None:
            return 0
        reported = self.usages[0].prompt
        told = self.size_to_tell(reported)
        return max(told - self.usage.prompt, 0) if told > reported else 0

    def next_round(self) -> None:
        self._earlier_usages = self.usages
        self.rounds += 1
        self.usage = None
        self.ended = False  # the upstream said that this round is over, well or badly
        self.complete = False  # and the model was not cut short, so it can be asked to go on
        self.finishes = 0  # counted only where a stream may go on after one

    @abstractmethod
    def feed(self, event: Event) -> bytes:
        """What the client gets for one event of the stream."""

    def drain(self) -> bytes:
        """What the client gets once the round's stream has ended."""
        return b""

    @abstractmethod
    def take(self, body: Json) -> None:
        """Read a round that was not streamed."""

    @abstractmethod
    def output(self) -> list[Json]:
        """What the model wrote in this round, as it would stand in a request."""

    @abstractmethod
    def closing_events(self) -> bytes:
        """The end of the stream, where it was held back."""

    @abstractmethod
    def whole_body(self) -> Json | None:
        """The reply that was not streamed, or None if the upstream's own bytes serve."""

    @abstractmethod
    def failure(self, error: Json) -> bytes:
        """Events that end the stream as failed."""

    @abstractmethod
    def keepalive(self) -> bytes:
        """An event that says nothing. Clients ignore comments when they time a silence."""


class Numbering:
    """The client's numbers for blocks or calls, which run on across rounds and skip the hidden ones."""

    def __init__(self) -> None:
        self.count = 0
        self.numbers: dict[Any, int] = {}

    def of(self, upstream: Any) -> int:
        if upstream not in self.numbers:
            self.numbers[upstream] = self.count
            self.count += 1
        return self.numbers[upstream]
