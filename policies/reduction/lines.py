"""Lossless passes over lines: runs of the same line, and the padding of line numbers."""

import re
from itertools import groupby
from operator import eq

from trimtab.policies.reduction.draft import Draft
from trimtab.policies.reduction.pieces import pieces

_RUN_NOTE = "[trimtab: the line above occurs "
_PADDED_NUMBER = re.compile(r"^(?=[ \d]{6}[\t→]) +(?=[1-9]\d*[\t→])", re.MULTILINE)


def fold_repeats(draft: Draft) -> str:
    lines, least = draft.text.split("\n"), draft.options.repeats.min_lines
    if _RUN_NOTE in draft.text or b"\1" * (least - 1) not in bytes(map(eq, lines, lines[1:])):
        return draft.text
    folded = []
    for line, run in groupby(lines):
        count = sum(1 for _ in run)
        if count >= least and (count - 1) * (len(line) + 1) > 2 * len(_RUN_NOTE):
            folded += [line, f"{_RUN_NOTE}{count} times in a row]"]
        else:
            folded += [line] * count
    return draft.text if len(folded) == len(lines) or draft.quotes_files() else "\n".join(folded)


def unpad_line_numbers(draft: Draft) -> str:
    """`cat -n`, `nl` and file viewers pad each number to six columns, which costs two tokens a line."""
    if "→" not in draft.text and "0\t" not in draft.text:
        return draft.text
    return "".join(_PADDED_NUMBER.sub("", piece) for piece in pieces(draft.text))
