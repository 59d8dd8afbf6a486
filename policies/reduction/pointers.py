"""Replaces a long run of lines that an earlier result shows with a pointer to it.

The run's first and last lines stay. Each occurs once in the earlier result, so the two say exactly what is meant.
"""

import re

from pydantic import Field

from trimtab.policies.reduction.draft import Draft, LosslessOptions
from trimtab.policies.reduction.earlier import SEED_LINES, EarlierResult, seeds_in
from trimtab.policies.reduction.margins import NUMBERING_TOOLS, split_margins

_OWN_NOTE = "[trimtab"
_POINTER = re.compile(r"\[trimtab: (?:lines \d+-\d+|\d+ lines) here are not shown twice")
_LANDMARK_CHARS = 12


class PointerOptions(LosslessOptions):
    min_lines: int = Field(default=10, ge=SEED_LINES, description="The shortest run to replace.")
    min_chars: int = Field(default=700, ge=1, description="The least text to replace.")
    min_result_lines: int = Field(default=50, ge=1, description="A shorter result is a close look, and stays whole.")
    reach_tokens: int = Field(default=60_000, ge=1, description="How far back a pointer may point.")


def point_to_earlier(draft: Draft, options: PointerOptions) -> str:
    if draft.earlier is None or draft.text.count("\n") < options.min_result_lines:
        return draft.text
    if not (earlier := draft.earlier()) or not (holders := earlier.holders(draft.text)):
        return draft.text
    lines = draft.text.split("\n")
    numbers, texts = split_margins(lines)
    seeds = seeds_in(texts)
    kept: list[str] = []
    at = copied = 0
    while at < len(seeds):
        if not (source := holders.get(seeds[at])):
            at += 1
            continue
        start = source.starts[seeds[at]]
        length = _shared_length(numbers, texts, at, source, start)
        marks = [step for step in range(length) if _is_landmark(texts[at + step], source)]
        inner = range(marks[0] + 1, marks[-1]) if marks else range(0)
        if len(inner) >= options.min_lines and sum(len(texts[at + step]) for step in inner) >= options.min_chars:
            here, there = numbers[at + inner.start], _first_number(source, start + inner.start, len(inner))
            # A model that runs `nl` over what it has read is after the numbers.
            if here in (None, there) or (there is not None and draft.tool in NUMBERING_TOOLS):
                kept += [*lines[copied : at + inner.start], _pointer(here, there, len(inner), source.call)]
                copied = at + inner.stop
                draft.sources.add(source.at)
        at += max(length, 1)
    return "\n".join(kept + lines[copied:])


def _shared_length(numbers: list[int | None], texts: list[str], at: int, source: EarlierResult, start: int) -> int:
    """A run ends where the numbering jumps, which a pointer would hide, and at a note of the gateway's."""
    earlier, first = source.lines[1], numbers[at]
    most = min(len(texts) - at, len(earlier) - start)
    for step in range(most):
        text, expected = texts[at + step], None if first is None else first + step
        if text != earlier[start + step] or numbers[at + step] != expected or _OWN_NOTE in text:
            return step
    return most


def _is_landmark(text: str, source: EarlierResult) -> bool:
    return len(text.strip()) >= _LANDMARK_CHARS and source.counts[text] == 1


def _first_number(source: EarlierResult, start: int, count: int) -> int | None:
    """That of the first of these lines, if they are numbered without a jump. Only some of them may show a number."""
    numbers = enumerate(source.lines[0][start : start + count])
    firsts = {number - step for step, number in numbers if number is not None}
    return firsts.pop() if len(firsts) == 1 else None


def pointers_in(text: str) -> set[str]:
    """How each begins."""
    return set(_POINTER.findall(text))


def _pointer(here: int | None, there: int | None, count: int, call: str) -> str:
    what = f"{count} lines" if here is None else f"lines {here}-{here + count - 1}"
    where = "" if there is None else f" (lines {there}-{there + count - 1} there)"
    return (
        f"[trimtab: {what} here are not shown twice. They are identical to those between the line above and "
        f"the line below{where} in the last earlier result of {call}]"
    )
