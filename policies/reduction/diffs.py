"""Oversized diffs keep every file's header, every hunk that fits the file's share, and all text around them."""

import re
from dataclasses import dataclass

from trimtab.policies.reduction.content import is_diff
from trimtab.policies.reduction.draft import Draft, ShorteningOptions, fair_share

_HUNK = re.compile(r"@@ -\d{1,9}(?:,(\d{1,9}))? \+\d{1,9}(?:,(\d{1,9}))? @@")
_HEADER_LINES = 8


@dataclass(slots=True)
class _Hunk:
    start: int
    end: int
    chars: int


def shorten_diff(draft: Draft, options: ShorteningOptions) -> str:
    if not is_diff(draft.text):
        return draft.text
    lines = draft.text.split("\n")
    files = _hunks_by_file(lines)
    share = fair_share([sum(hunk.chars for hunk in hunks) for hunks in files], options.keep_chars)
    kept = [True] * len(lines)
    for hunks in files:
        room = share
        for hunk in hunks:
            if hunk.chars <= room:
                room -= hunk.chars
                continue
            # A new file is one hunk. Its start says what it is.
            at = hunk.start
            while hunk is hunks[0] and (room := room - len(lines[at]) - 1) > 0:
                at += 1
            kept[at : hunk.end] = [False] * (hunk.end - at)
    return draft.keep_lines(lines, kept, "diff lines")


def diff_span(lines: list[str]) -> range:
    """From the first file's header to the last hunk. All the lines, for a diff in a form that is not read here."""
    files = _hunks_by_file(lines)
    span = range(max(files[0][0].start - _HEADER_LINES, 0), files[-1][-1].end) if files else range(0)
    return range(len(lines)) if is_diff("\n".join(lines[: span.start] + lines[span.stop :])) else span


def _hunks_by_file(lines: list[str]) -> list[list[_Hunk]]:
    files: list[list[_Hunk]] = []
    at = 0
    while at < len(lines):
        start, header = at, _HUNK.match(lines[at])
        at += 1
        if not header:
            continue
        old, new = int(header[1] or 1), int(header[2] or 1)
        while at < len(lines) and (old > 0 or new > 0) and (sign := lines[at][:1]) in " +-\\":
            old -= sign in " -"
            new -= sign in " +"
            at += 1
        if not files or files[-1][-1].end != start:
            files.append([])
        files[-1].append(_Hunk(start, at, sum(map(len, lines[start:at])) + at - start))
    return files
