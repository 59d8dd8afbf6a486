"""A conversation as steps and turns. A step is one reply of the model, with the results of its calls."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec import Struct

from trimtab.policies.conversation import BY_MODEL, Item, Kind

# Looking a member up is slow in a loop.
_SYSTEM, _USER, _ASSISTANT, _CALL, _RESULT = Kind.SYSTEM, Kind.USER, Kind.ASSISTANT, Kind.CALL, Kind.RESULT


@dataclass(slots=True)
class Step:
    first: int
    end: int
    results: int  # the index of the first result; `end` if there is none
    whole: bool = True  # every part is understood and paired, so the step can leave as one

    @property
    def uses_tools(self) -> bool:
        return self.results < self.end


def split_steps(items: Sequence[Item], start: int = 0) -> list[Step]:
    steps = []
    at, count = start, len(items)
    while at < count:
        if items[at].kind not in BY_MODEL:
            at += 1
            continue
        first, whole, waiting = at, True, set()
        while at < count and ((item := items[at]).kind in BY_MODEL or item.kind is Kind.OTHER):
            if item.kind is Kind.CALL:
                whole &= item.call_id not in waiting  # or its result could not be told from the other's
                waiting.add(item.call_id)
            if item.kind is Kind.OTHER or (item.kind is Kind.CALL and item.pinned):
                whole = False
            at += 1
        results = at
        while at < count and (item := items[at]).kind is Kind.RESULT:
            if item.pinned or (item.call_id and item.call_id not in waiting):
                whole = False
            waiting.discard(item.call_id)
            at += 1
        steps.append(Step(first, at, results, whole and not waiting))
    return steps


def calls_of(items: Sequence[Item], span: range) -> dict[int, Item]:
    """The call that each result in `span` answers. For an agent without tool calls, that is the assistant's message."""
    calls: dict[int, Item] = {}
    waiting: dict[str | None, list[int]] = {}  # by call id; under None, those that share a message with a person
    for at in reversed(range(span.stop)):
        if at < span.start and not waiting:
            break
        item = items[at]
        if (kind := item.kind) is _RESULT:
            if at >= span.start:
                waiting.setdefault(None if item.keyed_as else item.call_id, []).append(at)
        elif kind is _CALL and item.call_id:
            calls |= dict.fromkeys(waiting.pop(item.call_id, ()), item)
        elif kind is _ASSISTANT:
            calls |= dict.fromkeys([*waiting.pop("", ()), *waiting.pop(None, ())], item)
        elif kind is _SYSTEM or kind is _USER:
            # What a person says on approving a call comes before its result, in the same message.
            waiting = {None: waiting[None]} if kind is _USER and None in waiting else {}
    return calls


def call_of(items: Sequence[Item], result: int) -> Item | None:
    """Not for a loop over results: each answer takes a pass over the result's step."""
    return calls_of(items, range(result, result + 1)).get(result)


class Turn(Struct, frozen=True):
    """The user's messages from `first` to `reply`, and all that follows until the user speaks again."""

    first: int
    reply: int
    end: int


def split_turns(items: Sequence[Item], span: range) -> list[Turn]:
    bounds: list[tuple[int, int]] = []
    for first in [at for at in span if items[at].kind is _USER]:
        if not bounds or first > bounds[-1][1]:
            replies = (at for at in range(first, span.stop) if items[at].kind in BY_MODEL)
            bounds.append((first, next(replies, span.stop)))
    ends = [*(first for first, _ in bounds[1:]), span.stop]
    return [Turn(first, reply, end) for (first, reply), end in zip(bounds, ends, strict=False)]
