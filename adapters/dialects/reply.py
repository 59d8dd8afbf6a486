"""One reply to the client, made from one or more upstream replies with the gateway's own calls taken out."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from trimtab.adapters.dialects.jsontext import Json
from trimtab.adapters.dialects.stream import Event
from trimtab.policies.accounting import Usage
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
        self.rounds = 0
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


def whole_number(holder: Any, *path: str) -> int | None:
    for name in path:
        holder = holder.get(name) if isinstance(holder, dict) else None
    return holder if isinstance(holder, int) and 0 <= holder < 2**31 else None


def dropped_reasoning(response: Json) -> int:
    """The blocks that the provider says it left out because their prefix had changed."""
    listed = response.get("input_transformations")
    entries = [entry for entry in listed if isinstance(entry, dict)] if isinstance(listed, list) else []
    return sum(
        str(entry.get("reason")).startswith("prefix") and entry.get("type") != "thinking_mismatch_allowed"
        for entry in entries
    )


def openai_usage(usage: Any, prompt: str, output: str, dropped: int = 0) -> Usage | None:
    total = whole_number(usage, prompt)
    if total is None:
        return None
    cached = whole_number(usage, f"{prompt}_details", "cached_tokens")
    return Usage(
        total,
        whole_number(usage, "prompt_cache_hit_tokens") if cached is None else cached,
        whole_number(usage, f"{prompt}_details", "cache_write_tokens"),
        whole_number(usage, output) or 0,
        dropped,
    )


def with_more_cached(holder: Json, prompt: str, added: int) -> Json:
    """A body or chunk whose OpenAI usage has a longer prompt. The same object, where there is nothing to add."""
    usage = holder.get("usage")
    if not added or not isinstance(usage, dict) or whole_number(usage, prompt) is None:
        return holder
    name = f"{prompt}_details"
    details = usage[name] if isinstance(usage.get(name), dict) else {}
    cached = whole_number(details, "cached_tokens") or whole_number(usage, "prompt_cache_hit_tokens") or 0
    raised = _raised(usage, added, prompt, "total_tokens", "prompt_cache_hit_tokens")
    return holder | {"usage": raised | {name: details | {"cached_tokens": cached + added}}}


def with_earlier_output(usage: Any, earlier: int, *names: str) -> Any:
    """The last round's usage, whose prompt size drives a client's compaction, with the output of all rounds."""
    return _raised(usage, earlier, *names) if isinstance(usage, dict) else usage


def _raised(usage: Json, added: int, *names: str) -> Json:
    return usage | {name: usage[name] + added for name in names if whole_number(usage, name) is not None}
