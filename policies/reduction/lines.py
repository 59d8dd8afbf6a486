"""Folds a run of the same line."""

from itertools import groupby
from operator import eq

from pydantic import Field

from trimtab.policies.reduction.draft import Draft, LosslessOptions

_RUN_NOTE = "[trimtab: the line above occurs "


class RepeatOptions(LosslessOptions):
    min_lines: int = Field(default=4, ge=2)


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
