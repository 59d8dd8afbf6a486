"""The recall tool, and its answers. The request in hand is the archive."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from heapq import nlargest
from math import log
from typing import NamedTuple

from trimtab.policies.conversation import Item, Kind
from trimtab.policies.decision import Decision
from trimtab.policies.markers import RECALL_TOOL, ref_of, refs_in, resolve
from trimtab.policies.reduction.pointers import pointers_in

DESCRIPTION = (
    "Get back exact text omitted at a [trimtab ...] marker: pass its ref, or a query to search all omitted text."
)
PARAMETERS = {
    "type": "object",
    "properties": {
        "ref": {"type": "string"},
        "start_line": {"type": "integer"},
        "end_line": {"type": "integer"},
        "offset": {"type": "integer"},
        "query": {"type": "string"},
    },
}
TOOL_TOKENS = 90

PAGE_CHARACTERS = 100_000
SPAN_CHARACTERS = 24_000  # a longer run of items is answered with its table of contents
CONTENTS_ROWS = 60
PASSAGES, CONTEXT_LINES, PASSAGE_CHARACTERS = 6, 8, 2_500

NO_SUCH_REF = (
    "No such ref in this conversation. Copy it exactly from a marker, or search with `query` alone. "
    "A ref from before a summary no longer works: fetch that text with your own tools."
)
LIMIT_REACHED = "No more recalls are possible in this reply. Go on with what you have, or use your other tools."
COPIED_MARKER = (
    "Not run: the arguments contain a [trimtab ...] marker, which stands for omitted text and is not that text. "
    f"Get the original with {RECALL_TOOL}, then make the call again without the marker."
)
COPIED_POINTER = (
    "Not run: the arguments contain a [trimtab: ...] note, which stands for lines that an earlier result shows. "
    "Make the call again with those lines in its place."
)


class Arguments(NamedTuple):
    ref: str
    query: str
    start: int
    end: int
    offset: int


def parsed_arguments(arguments: str) -> Arguments | None:
    try:
        asked = json.loads(arguments)
        ref, query = str(asked.get("ref") or "").strip(), str(asked.get("query") or "").strip()
        start, end = int(asked.get("start_line") or 1), int(asked.get("end_line") or 0)
        return Arguments(ref, query, start, end, max(int(asked.get("offset") or 0), 0))
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError):
        return None


def memory_query(name: str, arguments: str) -> str:
    """What a call wants long-term memory searched for, if anything."""
    asked = parsed_arguments(arguments) if name == RECALL_TOOL else None
    return asked.query if asked and not asked.ref else ""


@dataclass(frozen=True)
class Archive:
    items: Sequence[Item]
    decision: Decision
    page: int = PAGE_CHARACTERS

    @property
    def has_stand_ins(self) -> bool:
        """Whether the prompt has markers or pointers, which a call might copy as if they were the text."""
        return self.decision.omits or self.decision.points

    def intercepts(self, name: str, arguments: str) -> bool:
        """Whether a call is the gateway's to answer. The client would write a copied marker into a file."""
        return name == RECALL_TOOL or self._copies_marker(arguments) or self.copies_pointer(arguments)

    def answer(self, name: str, arguments: str, remembered: str = "") -> str:
        """`remembered` is what long-term memory has for the call's `memory_query`."""
        if name != RECALL_TOOL:
            return COPIED_MARKER if self._copies_marker(arguments) else COPIED_POINTER
        if (asked := parsed_arguments(arguments)) is None:
            return "The arguments must be a JSON object with `ref` (and whole line numbers) or `query`."
        ref, query, start, end, offset = asked
        if not ref:
            return (
                self._search_all(query, remembered)[: self.page] if query else "Give `ref` from a marker, or `query`."
            )
        span = resolve(self.items, ref)
        if span is None:
            return NO_SUCH_REF
        ranged = start > 1 or end > 0 or offset > 0
        if query and not ranged and (found := self._search(span, query)):
            return found[: self.page]
        if len(span) == 1:
            return self._page(self.items[span.start].text, ref, start, end, offset)
        if ranged or sum(len(self.items[at].text) for at in span) <= SPAN_CHARACTERS:
            return self._page("\n".join(self._transcript(span)), ref, start, end, offset)
        return self._contents(span)[: self.page]

    def images(self, name: str, arguments: str) -> int | None:
        """The item whose images belong with the answer."""
        asked = parsed_arguments(arguments) if name == RECALL_TOOL else None
        span = resolve(self.items, asked.ref) if asked else None
        return span.start if span and len(span) == 1 and self.items[span.start].images else None

    def _copies_marker(self, arguments: str) -> bool:
        return any(resolve(self.items, ref) for ref in refs_in(arguments)) and self.decision.omits

    def copies_pointer(self, arguments: str) -> bool:
        """One that the gateway wrote. A file may quote another."""
        if not (copied := pointers_in(arguments)):
            return False
        pointing = ((self.items[at].text, edit.text or "") for at, edit in self.decision.edits.items() if edit.sources)
        return any(copied & (pointers_in(sent) - pointers_in(original)) for original, sent in pointing)

    def _label(self, at: int) -> str:
        item = self.items[at]
        images = f", {item.images} image(s), returned when this ref is recalled alone" if item.images else ""
        return f"{item.kind} {item.name}".rstrip() + f' (ref="{ref_of(self.items, at, at + 1)}"{images})'

    def _readable(self, span: Sequence[int]) -> list[int]:
        return [at for at in span if self.items[at].kind not in (Kind.REASONING, Kind.OTHER)]

    def _transcript(self, span: range) -> Iterator[str]:
        for at in self._readable(span):
            yield f"--- {self._label(at)}\n{self.items[at].text}"

    def _contents(self, span: range) -> str:
        """One row for each item, or for each group of items, so that any span opens in a few calls."""
        rows = ["Too long to return at once. Recall one of these, or add `query` to search them:"]
        readable = self._readable(span)
        stride = -(-len(readable) // CONTENTS_ROWS) or 1
        for row in range(0, len(readable), stride):
            group = readable[row : row + stride]
            telling = min(
                group, key=lambda at: (self.items[at].kind is not Kind.USER, self.items[at].kind != Kind.CALL)
            )
            label = self._label(telling) if stride == 1 else f'ref="{ref_of(self.items, group[0], group[-1] + 1)}"'
            rows.append(f"{label}: {' '.join(self.items[telling].readable[:140].split())}")
        return "\n".join(rows)

    def _search_all(self, query: str, remembered: str) -> str:
        omitted = [at for at, edit in sorted(self.decision.edits.items()) if edit.omits]
        found = [self._search(omitted, query), remembered]
        return "\n\n".join(filter(None, found)) or "Nothing that was omitted matches this query."

    def _search(self, span: Sequence[int], query: str) -> str:
        """The passages that hold the query's rarest words, newest first among equals."""
        phrase = query.lower()
        words = list(dict.fromkeys([phrase, *re.findall(r"\w{2,}", phrase)]))[:24]
        lowered = {at: self.items[at].text.lower() for at in self._readable(span)}
        holders = {word: sum(word in text for text in lowered.values()) for word in words}
        weights = {word: log(1 + len(lowered) / count) for word, count in holders.items() if count}

        def score(text: str) -> float:
            return sum(weight for word, weight in weights.items() if word in text)

        hits = []
        for at in nlargest(4 * PASSAGES, lowered, key=lambda at: (score(lowered[at]), at)):
            scores = [score(line) for line in lowered[at].split("\n")]
            taken: list[int] = []
            for line in nlargest(50, range(len(scores)), key=scores.__getitem__):
                if scores[line] and all(abs(line - other) > 2 * CONTEXT_LINES for other in taken):
                    taken.append(line)
                    hits.append((scores[line], -len(taken), at, line))
        rarest_first = sorted(weights, key=lambda word: -weights[word])
        return "\n".join(self._passage(at, line, rarest_first) for *_, at, line in nlargest(PASSAGES, hits))

    def _passage(self, at: int, line: int, words: list[str]) -> str:
        lines = self.items[at].text.split("\n")
        first, end = max(line - CONTEXT_LINES, 0), min(line + CONTEXT_LINES + 1, len(lines))
        text = "\n".join(lines[first:end])
        where = f"lines {first + 1}-{end} of {len(lines)}"
        if len(text) > PASSAGE_CHARACTERS:
            hit = next((found for word in words if (found := lines[line].lower().find(word)) >= 0), 0)
            start = max(hit - PASSAGE_CHARACTERS // 2, 0)
            text, where = lines[line][start : start + PASSAGE_CHARACTERS], f"in line {line + 1} of {len(lines)}"
        return f"--- {self._label(at)}, {where}\n{text}"

    def _page(self, text: str, ref: str, start: int, end: int, offset: int) -> str:
        """The lines asked for, exactly, from `offset` characters into the first. A page ends at a line if it can."""
        lines = text.split("\n")
        start, last = max(start, 1), min(end if end > 0 else len(lines), len(lines))
        if start > last:
            return f"There are {len(lines)} lines, so that range is empty."
        wanted, stop = "\n".join(lines[start - 1 : last]), offset + self.page
        if len(wanted) <= stop:
            return wanted[offset:]
        page, line_end, _ = wanted[offset:stop].rpartition("\n")
        if line_end:
            place = f"start_line={start + wanted.count(line_end, 0, stop)}"
        else:
            page, place = wanted[offset:stop], f"start_line={start} offset={stop}"
        return f'{page}\n[continues to line {last}: {RECALL_TOOL} ref="{ref}" {place}]'
