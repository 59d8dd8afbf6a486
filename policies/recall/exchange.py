"""Recalls that the client never saw, put back into its later requests so that the prefix holds."""

import re
from collections.abc import Sequence

from msgspec import Struct, field
from msgspec.structs import replace

from trimtab.policies.conversation import BY_MODEL, Item, Kind, digest
from trimtab.policies.decision import Addition, Cause, Decision, Edit

_PUNCTUATION = re.compile(r"[\W_]+")


class Shown(Struct, frozen=True):
    """An item of a hidden round that reached the client, which will therefore send it again."""

    key: bytes
    text: str = ""  # only of assistant text, which a client may join to the text of later rounds


class Beside(Struct, frozen=True):
    """A hidden call in a reply that also called the client's tools."""

    position: int  # how many of the client's calls came before it
    call: Addition
    followed_by: int = 0  # how many texts and thoughts came between it and the client's next call, or the reply's end


class Exchange(Struct):
    """What belongs with one reply, and is unknown to the client. `rounds` may open with a closing note."""

    rounds: list[Addition] = field(default_factory=list)
    shown: list[Shown] = field(default_factory=list)
    beside: list[Beside] = field(default_factory=list)
    answers: list[Addition] = field(default_factory=list)  # to the calls in `beside`


def fingerprint(reply: Sequence[Item]) -> bytes:
    """Tells a reply from its retries, in a way that survives what clients do to ids, arguments and white space."""
    calls = [_PUNCTUATION.sub("", item.call_id)[:30] + item.name for item in reply if item.kind is Kind.CALL]
    return digest(*calls or ["".join("".join(item.text.split()) for item in reply if item.kind is Kind.ASSISTANT)])


def thinking_print(reply: Sequence[Item]) -> bytes | None:
    """A provider signs or names no two replies alike, so a note stored under this cannot reach another conversation."""
    unique = (item.issued or item.key.hex() for item in reply if item.signed or item.issued)
    return next((digest("thinking", name) for name in unique), None)


def reply_at(items: Sequence[Item], position: int) -> range:
    """The model's first reply from `position` on."""
    first = next((at for at in range(position, len(items)) if items[at].kind in BY_MODEL), len(items))
    ended = (at for at in range(first, len(items)) if items[at].kind not in BY_MODEL | {Kind.OTHER})
    return range(first, next(ended, len(items)))


def splice(exchange: Exchange, items: Sequence[Item], reply: range, decision: Decision) -> None:
    """Every call goes back to its own place: thinking and signatures hold only in the order that they were made in."""

    def put(addition: Addition, place: int, first: int) -> None:
        """In front of the item at `place`. If that is the `first` of its message, within that message."""
        leads = place == first
        decision.add(place if leads else place - 1, replace(addition, owner=reply.start, leads=leads))

    if exchange.rounds:
        decision.add(reply.start - 1, *(replace(addition, owner=reply.start) for addition in exchange.rounds))
        _remove_repeats(exchange.shown, items, reply, decision)
    calls = [at for at in reply if items[at].kind is Kind.CALL]
    end = next((at for at in range(reply.stop, len(items)) if items[at].kind is not Kind.RESULT), len(items))
    if not calls or end == reply.stop:
        return
    # Counted from the next call backwards, since clients join texts, and earlier rounds may stand in front.
    edges = [reply.start - 1, *calls, reply.stop]
    for hidden, answer in zip(exchange.beside, exchange.answers, strict=False):
        position = min(hidden.position, len(calls))
        put(hidden.call, max(edges[position + 1] - hidden.followed_by, edges[position] + 1), reply.start)
        put(answer, min(reply.stop + position, end), reply.stop)
    for images in exchange.answers[len(exchange.beside) :]:
        put(images, end, reply.stop)


def _remove_repeats(shown: list[Shown], items: Sequence[Item], reply: range, decision: Decision) -> None:
    keys = {entry.key for entry in shown if not entry.text}
    said = "".join(entry.text for entry in shown)
    repeats = {}
    for at in reply:
        item = items[at]
        if item.key in keys:
            repeats[at] = Edit(Cause.RECALL)
        elif item.kind is Kind.ASSISTANT and item.text and said.startswith(item.text):
            said = said.removeprefix(item.text)
            repeats[at] = Edit(Cause.RECALL)
        elif item.kind is Kind.ASSISTANT and said and item.text.startswith(said):
            rest, said = item.text.removeprefix(said), ""
            repeats[at] = Edit(Cause.RECALL, rest, item.tokens * len(rest) // len(item.text))
    decision.edits |= repeats


def remove_asides(items: Sequence[Item], decision: Decision, owned: range) -> None:
    """Take out what the gateway added for these items, and give their replies back their own text."""
    for at in range(max(owned.start - 1, 0), owned.stop):
        if at in decision.additions:
            kept = tuple(addition for addition in decision.additions.pop(at) if addition.owner not in owned)
            if kept:
                decision.additions[at] = kept
    repeats = [at for at in owned if at in decision.edits and decision.edits[at].cause is Cause.RECALL]
    orphaned = any(items[at].kind is Kind.REASONING for at in repeats)
    for at in repeats:
        if items[at].kind is not Kind.REASONING:  # which stays out, because the call that followed it is gone
            restore(items, decision, at, orphaned)


def restore(items: Sequence[Item], decision: Decision, at: int, orphaned: bool) -> None:
    """Text whose reasoning is gone is written anew, which frees it of the id that demands that reasoning."""
    if orphaned and items[at].kind is Kind.ASSISTANT and items[at].text:
        decision.edits[at] = Edit(Cause.RECALL, items[at].text, items[at].tokens)
    else:
        del decision.edits[at]


def without_spent_reasoning(items: Sequence[Item], decision: Decision) -> dict[int, Edit]:
    """The edits that the client's own history needs once its hidden calls are gone."""
    edits = {}
    for at, edit in decision.edits.items():
        if edit.cause is Cause.RECALL and items[at].kind is Kind.REASONING:
            edits[at] = edit
            if at + 1 < len(items) and (said := items[at + 1]).kind is Kind.ASSISTANT and said.text:
                edits[at + 1] = Edit(Cause.RECALL, said.text, said.tokens)
    return edits
