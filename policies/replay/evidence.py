"""Whether a recorded reply repeats something that a shortened prompt no longer shows."""

import re
from collections.abc import Sequence

from trimtab.policies.conversation import Conversation, Item
from trimtab.policies.decision import Cause, Decision, Edit
from trimtab.policies.terms import SCANNED_CHARACTERS, terms_of

SHORTEST_LINE, LONGEST_LINE = 24, 400

# What tools and patches put in front of a line: a file name, a line number, a sign. A patch's header is all margin.
_MARGIN = re.compile(r"\*\*\* .*|(?:[\w./-]+:(?=\d+:))?[\s\d:|→+*>-]*")
# A tool's output often arrives as a string inside JSON.
_ESCAPES = (("\\n", "\n"), ("\\t", "\t"), ("\\r", "\r"), ('\\"', '"'))

Reused = dict[str, list[int]]  # each detail, with the positions of the items that hold it


def details_of(item: Item) -> frozenset[str]:
    """What a model can hardly write without having seen it: names, paths, numbers and whole lines."""
    text = item.readable
    for escaped, plain in _ESCAPES:
        text = text.replace(escaped, plain)
    terms = item.terms if len(text) == len(item.readable) else terms_of(text)
    file_names = terms_of(" ".join(term.rpartition("/")[2] for term in terms if "/" in term))
    lines = (_MARGIN.sub("", line, count=1).rstrip() for line in text[:SCANNED_CHARACTERS].split("\n"))
    return frozenset([*terms, *file_names, *(line for line in lines if SHORTEST_LINE <= len(line) <= LONGEST_LINE)])


class Evidence:
    """Where in a history each detail stands. It follows one history as that grows, and starts anew on another."""

    def __init__(self) -> None:
        self._details: dict[Item, frozenset[str]] = {}
        self._indexed: list[Item] = []
        self._holders: Reused = {}

    def reused(self, conversation: Conversation, reply: Sequence[Item]) -> Reused:
        """The details that a reply has from the history, and not from the system prompt."""
        self._follow(conversation.items)
        written = {detail for item in reply for detail in self._of(item) if detail in self._holders}
        for item in conversation.system:
            written -= written & self._of(item)
        return {detail: self._holders[detail] for detail in sorted(written)}

    def _follow(self, items: list[Item]) -> None:
        if items[: len(self._indexed)] != self._indexed:
            self._indexed, self._holders = [], {}
        for at in range(len(self._indexed), len(items)):
            for detail in self._of(items[at]):
                self._holders.setdefault(detail, []).append(at)
        self._indexed = items

    def _of(self, item: Item) -> frozenset[str]:
        if item not in self._details:
            self._details[item] = details_of(item)
        return self._details[item]


def missing(reused: Reused, conversation: Conversation, decision: Decision) -> dict[int, list[str]]:
    """The reused details that are nowhere in the prompt as sent, by the newest item that held them."""
    edits = decision.edits
    doubtful = [detail for detail, holders in reused.items() if all(_loses(edits.get(at)) for at in reversed(holders))]
    if not doubtful:
        return {}
    shown = "\n".join([*(item.text for item in conversation.system), decision.visible_text(conversation.items)])
    lost: dict[int, list[str]] = {}
    for detail in doubtful:
        if detail not in shown and _escaped(detail) not in shown:
            lost.setdefault(reused[detail][-1], []).append(detail)
    return lost


def _loses(edit: Edit | None) -> bool:
    """Lossless repacking may spell a detail in another way, and still shows it."""
    return edit is not None and (edit.omits or edit.cause is not Cause.REDUCTION)


def _escaped(detail: str) -> str:
    for escaped, plain in _ESCAPES:
        detail = detail.replace(plain, escaped)
    return detail
