"""Tools in a fixed order, and a system prompt without the lines that vary.

Moved lines always come from the request in hand. One key often serves many people, so no line of an earlier
request is kept, and the closing note is written anew each time, behind the last cache breakpoint.
"""

from dataclasses import dataclass, field
from functools import lru_cache
from itertools import accumulate
from typing import Literal

from msgspec.structs import replace

from trimtab.policies.conversation import Conversation, Kind, digest
from trimtab.policies.decision import Addition, Cause, Edit, Head
from trimtab.policies.options import Options
from trimtab.policies.stabilizer.lines import LONGEST_LINE, checksum, is_reading, movable, recognised, shape
from trimtab.policies.tokens import estimate_tokens

MOST_VARYING_LINES = 8
# Moving a line gains nothing unless a cacheable amount of text follows it.
WORTH_MOVING_CHARACTERS = 500
# Anthropic reads this line by its position, and leaves it out of the cache by itself.
ATTRIBUTION = "x-anthropic-billing-header:"


class StabilizerOptions(Options):
    enabled: bool = True
    target: Literal["developer", "user"] = "developer"
    cache_key: bool = True
    breakpoints: bool = True


@dataclass(frozen=True)
class Notes:
    """What the upstream and the request allow."""

    closing: Kind | None  # the role that a closing note can have
    keep_attribution: bool = False


@dataclass(frozen=True)
class Stable:
    head: Head
    key: bytes  # of the head as it goes upstream
    shared_key: bytes = b""  # of the part that other conversations can share
    edits: dict[int, Edit] = field(default_factory=dict)
    behind: Addition | None = None  # follows the stable text
    closing: Addition | None = None
    tools_text: str | None = None
    changed: str = ""  # what the client changed, where that could not be absorbed


def stabilize(conversation: Conversation, known: Head, notes: Notes) -> Stable:
    tools, changed = conversation.tools, ""
    if tools.key != known.tools_key or not known.stabilized:
        changed = "the tools changed" if tools.order != known.tools_order else ""
        known = replace(
            known, tools_key=tools.key, tools_order=tools.order, tools_text=tools.text if known.stabilized else ""
        )
    sent_tools = known.tools_text or tools.text
    stable = _stabilize_system(tuple(item.text for item in conversation.system), known, notes)
    return Stable(
        stable.head,
        stable.key + known.tools_order,
        stable.shared_key + tools.key,
        stable.edits,
        stable.behind,
        stable.closing,
        sent_tools if sent_tools != tools.text else None,
        changed or stable.changed,
    )


@lru_cache(maxsize=32)
def _stabilize_system(texts: tuple[str, ...], known: Head, notes: Notes) -> Stable:
    blocks = [text.split("\n") for text in texts]
    lines = [line for block in blocks for line in block]
    patterns = dict(recognised(lines)) if known.stabilized else {}
    head, changed = _learn(lines, known, notes, {at for at, per_request in patterns.items() if per_request})
    closing = [at for at in sorted(head.varying) if _may_close(lines[at], notes)]
    ends = list(accumulate(map(len, lines)))
    behind = [at for at in patterns if at not in closing and ends[-1] - ends[at] >= WORTH_MOVING_CHARACTERS]

    sent: list[str | None] = list(lines)
    for at in behind:
        sent[at] = None
    for number, at in enumerate(closing, 1):
        sent[at] = f"[line {number} of the closing note]"
    edits, start = {}, 0
    for position, block in enumerate(blocks):
        text = "\n".join(line for line in sent[start : start + len(block)] if line is not None)
        if text != texts[position]:
            edits[position] = Edit(Cause.STABILIZER, text if text.strip() else "[moved below]")
        start += len(block)

    moved = "\n".join(lines[at] for at in behind)
    numbered = (f"{number}. {lines[at]}" for number, at in enumerate(closing, 1))
    note = "\n".join(["[closing note: current lines of the system prompt]", *numbered])
    shared = digest(*(line for line in sent if line is not None and not line.startswith(ATTRIBUTION)))
    return Stable(
        head,
        shared + digest(moved),
        shared,
        edits,
        _note(Kind.SYSTEM if head.target == "developer" else Kind.USER, moved) if behind else None,
        _note(notes.closing, note) if closing and notes.closing else None,
        changed=changed,
    )


def _learn(lines: list[str], known: Head, notes: Notes, clocks: set[int]) -> tuple[Head, str]:
    """The places that vary, given how these lines differ from the last request's."""
    sums, shapes = list(map(checksum, lines)), tuple(map(shape, lines))
    aligned = len(sums) == len(known.lines)
    varying, changed_once = (set(known.varying), set(known.changed_once)) if aligned else (set(), set())
    # A place that has come to hold something else is an instruction again.
    varying = {at for at in varying if at in changed_once or shapes[at] == known.shapes[at]}
    differing = [
        at
        for at, (old, new) in enumerate(zip(known.lines, sums, strict=False))
        if old != new and not (at in varying | clocks and _may_close(lines[at], notes))
    ]
    if aligned and known.stabilized and len(varying) + len(differing) <= MOST_VARYING_LINES:
        for at in movable(lines, differing):
            # A new value is learnt at once. New wording may be a real change, so it has to happen twice.
            if shapes[at] == known.shapes[at] or at in changed_once:
                varying.add(at)
            else:
                changed_once.add(at)
    varying = {at for at in varying | clocks if _may_close(lines[at], notes)}
    for at in varying:
        sums[at] = 0
    changed = "" if aligned else "the system prompt changed"
    if differing:
        changed = f"the system prompt changed at line {differing[0] + 1}: {lines[differing[0]][:LONGEST_LINE]}"
    learnt = replace(
        known, lines=tuple(sums), shapes=shapes, varying=frozenset(varying), changed_once=frozenset(changed_once)
    )
    return learnt, changed


def _may_close(line: str, notes: Notes) -> bool:
    if notes.closing is None or len(line) > LONGEST_LINE or (notes.keep_attribution and line.startswith(ATTRIBUTION)):
        return False
    # In a user message an instruction would lose its authority.
    return notes.closing is Kind.SYSTEM or is_reading(line)


def _note(kind: Kind, text: str) -> Addition:
    return Addition(Cause.STABILIZER, kind, text, estimate_tokens(text))
