"""Which earlier results a new one may point into."""

import re
from collections.abc import Mapping, Sequence

from trimtab.policies.authors import is_users_answer
from trimtab.policies.conversation import Item, Kind, once_per_item
from trimtab.policies.decision import Cause, Decision, Edit
from trimtab.policies.reduction.earlier import Earlier, EarlierResult, SeedsByText
from trimtab.policies.steps import calls_of

_FAILED_EDIT = re.compile(
    r"to replace (?:was )?not found|matches of the string|verification failed|Failed to find (?:expected|context)"
    r"|modified since read|No replacement was performed|Could not find the exact text|patch does not apply"
)
_ITEMS_AFTER_FAILURE = 12  # about three steps
_OPENING_CHARS = 400
_NAME_CHARS = 160


class Pointable:
    """Follows the history only as far as it is asked to, since most results are too short for a pointer.

    `made` has the results that are being reduced, which lie in `span`, each with its edit once that is known.
    """

    def __init__(
        self, items: Sequence[Item], decision: Decision, made: Mapping[int, Edit | None], span: range, reach: int
    ) -> None:
        self._items, self._edits, self._made = items, decision.edits, made
        self._first, self._reach = span.start, reach
        self.calls = calls_of(items, span)
        self._earlier = Earlier(reach)
        self._next: int | None = None
        self._place = 0
        self._pointed: set[str] = set()  # the calls whose latest result holds a pointer
        self._failed_edit: int | None = None

    def before(self, at: int) -> Earlier | None:
        """None for a result that has to stay as it is. Results are asked for in order."""
        result, call = self._items[at], self.calls.get(at)
        if not call or not result.call_id or is_users_answer(call, result):
            return None
        self._follow(at)
        # A model that asks again after a pointer, or after an edit that did not match, needs the text itself.
        failed = self._failed_edit is not None and at - self._failed_edit <= _ITEMS_AFTER_FAILURE
        if failed or _name_of(call) in self._pointed:
            return None
        self._earlier.move_to(self._place, _seeds_of(result))
        return self._earlier

    def index(self) -> None:
        """Derives now what the results in front of the span would be searched by."""
        self._follow(self._first)
        self._earlier.holders("")

    def _follow(self, end: int) -> None:
        items, place, result_kind = self._items, self._place, Kind.RESULT
        span = range(self._start() if self._next is None else self._next, end)
        edits, made = self._edits, self._made
        if self._next is None:
            self.calls |= calls_of(items, range(span.start, self._first))
        for at in span:
            item, edit = items[at], made[at] if at in made else edits.get(at)
            if item.kind is result_kind:
                if item.call_id and (call := self.calls.get(at)):
                    name = _name_of(call)
                    text = "" if item.pinned or not is_whole(edit) else (edit and edit.text) or item.text
                    self._earlier.add(EarlierResult(at, name, text, place, _seeds_of(item)))
                    (self._pointed.add if edit and edit.sources else self._pointed.discard)(name)
                if _is_failed_edit(item):
                    self._failed_edit = at
            place += (edit or item).tokens
        self._next, self._place = end, place

    def _start(self) -> int:
        at, reach, items, edits = self._first, self._reach, self._items, self._edits
        while at and reach > 0:
            at -= 1
            reach -= (edits.get(at) or items[at]).tokens
        return at


def is_whole(edit: Edit | None) -> bool:
    return edit is None or (edit.cause is Cause.REDUCTION and edit.text is not None and not edit.omits)


@once_per_item
def _name_of(call: Item) -> str:
    """Models are not shown the ids of calls, so a call is named by how it begins."""
    arguments = " ".join(call.text[:_NAME_CHARS].split())
    return f"{call.name} {arguments}{'…' * (len(call.text) > _NAME_CHARS)}"


@once_per_item
def _is_failed_edit(result: Item) -> bool:
    return _FAILED_EDIT.search(result.text, 0, _OPENING_CHARS) is not None


@once_per_item
def _seeds_of(result: Item) -> SeedsByText:
    """Filled as it is used, with values that are the same whoever computes them."""
    return {}
