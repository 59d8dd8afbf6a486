"""Removes what only a terminal would have used: colours, and progress lines that the next one overwrote."""

import re
from itertools import pairwise

from trimtab.policies.reduction.content import without_colours
from trimtab.policies.reduction.draft import Draft, LosslessOptions, chunks

_TO_LINE_START = re.compile(r"\x1b\[[01]?G")
# One side of a comparison, as test runners and headless diffs print it.
_SIDE = re.compile(
    r"^(?:E |>)?[ \t]*+(?:([-<]|expected:|want:|left:)|[+>]|actual:|received:|got:|right:)(.*)", re.I | re.MULTILINE
)
_BARE_RETURN = re.compile(r"\r[^\r\n]")
_PROGRESS = re.compile(r"\d ?%|(?<![\d/])\d+ ?/ ?\d+(?![\d/])|[⠀-⣿▀-▟━]|\d ?[kKMG]i?B")
_RECORD = re.compile(r"[,;\t]\S")
_WORDS = re.compile(r"[^\W\d_]{3,}")
_MAX_FRAME_CHARS = 500


def clean_terminal(draft: Draft, options: LosslessOptions) -> str:
    if "\x1b" not in draft.text and "\r" not in draft.text:
        return draft.text
    if draft.keeps_spelling():
        return draft.text  # a file's own escapes and returns cannot be told from those of the program that shows it
    text = "".join(map(_clean, chunks(draft.text)))
    return draft.text if text == draft.text or _compares_equal_lines(text) else text


def _compares_equal_lines(text: str) -> bool:
    """If so, the difference was in what has been removed."""
    sides = [(bool(old), line.strip()) for chunk in chunks(text) for old, line in _SIDE.findall(chunk) if line.strip()]
    return not {line for old, line in sides if old}.isdisjoint(line for old, line in sides if not old)


def _clean(text: str) -> str:
    text = without_colours(_TO_LINE_START.sub("\r", text))
    if not _BARE_RETURN.search(text):
        return text
    return "\n".join(_last_frames(line) if "\r" in line else line for line in text.split("\n"))


def _last_frames(line: str) -> str:
    """Some files end their lines with a bare return, so a frame goes only if the next is the same meter, moved on."""
    if line.startswith(("-", "+", "<", ">")):
        return line  # perhaps one side of a comparison, whose sign would go with the first frame
    body = line.rstrip("\r")
    frames = [frame for frame in body.split("\r") if frame.strip()]
    meters = pairwise([*map(_meter, frames), None])
    kept = [frame for frame, (meter, later) in zip(frames, meters, strict=True) if meter is None or meter != later]
    return line if len(kept) == len(frames) else "\r".join(kept) + line[len(body) :]


def _meter(frame: str) -> str | None:
    """What stays the same while a meter moves: its words, and its label up to a colon."""
    if len(frame) > _MAX_FRAME_CHARS or not (progress := _PROGRESS.search(frame)) or _RECORD.search(frame):
        return None
    return " ".join([frame[: progress.start()].rpartition(":")[0], *_WORDS.findall(frame)])
