"""Lossless passes over lines: runs of the same line, and the padding of line numbers."""

import re
from itertools import groupby, pairwise
from operator import eq

from pydantic import Field

from trimtab.policies.reduction.draft import Draft, LosslessOptions, chunks

_RUN_NOTE = "[trimtab: the line above occurs "
_MARGIN = re.compile(r"\n( {0,5}[0-9]{1,6})(?=[\t→])")
_MARGIN_WIDTH = 6


class RepeatOptions(LosslessOptions):
    min_lines: int = Field(default=4, ge=2)


class LineNumberOptions(LosslessOptions):
    enabled: bool = False  # the one pass that touches a file read, though only its margin


def fold_repeats(draft: Draft, options: RepeatOptions) -> str:
    lines, least = draft.text.split("\n"), options.min_lines
    if _RUN_NOTE in draft.text or b"\1" * (least - 1) not in bytes(map(eq, lines, lines[1:])):
        return draft.text
    folded = []
    for line, run in groupby(lines):
        count = sum(1 for _ in run)
        if count >= least and (count - 1) * (len(line) + 1) > 2 * len(_RUN_NOTE):
            folded += [line, f"{_RUN_NOTE}{count} times in a row]"]
        else:
            folded += [line] * count
    return draft.text if len(folded) == len(lines) or draft.keeps_spelling() else "\n".join(folded)


def unpad_line_numbers(draft: Draft, options: LineNumberOptions) -> str:
    """`cat -n`, `nl` and file viewers pad each number to six columns, which costs two tokens a line."""
    if "→" not in draft.text and "0\t" not in draft.text:
        return draft.text
    return "".join(map(_unpad, chunks(draft.text)))


def _unpad(text: str) -> str:
    """Numbers that do not count up, or are padded otherwise, may be the file's own first column."""
    parts = _MARGIN.split("\n" + text)
    margins = parts[1::2]
    steps = sum(int(later) - int(margin) == 1 for margin, later in pairwise(margins))
    if steps < max(0.8 * len(margins), 3) or any(len(margin) != _MARGIN_WIDTH for margin in margins):
        return text
    parts[1::2] = ["\n" + margin.lstrip() for margin in margins]
    return "".join(parts)[1:]
