"""Removes what only a terminal would have used: colours, and progress lines that the next one overwrote."""

import re
from itertools import pairwise

from trimtab.policies.reduction.draft import Draft, LosslessOptions, chunks

# Colours, erasing a line, and showing or hiding the cursor.
_CODES = re.compile(r"\x1b(?:\[[0-9;:]{0,64}m|\[[012]?K|\[\?25[hl]|\(B)")
_TO_LINE_START = re.compile(r"\x1b\[[01]?G")
_COLOURED_HUNK = re.compile(r"m@@ -\d+(?:,\d+)? \+\d")
_COLOURED_SIGN = re.compile(r"\n\x1b\[3[12]m[-+]")
_BARE_RETURN = re.compile(r"\r[^\r\n]")
_PROGRESS = re.compile(r"\d ?%|(?<![\d/])\d+ ?/ ?\d+(?![\d/])|[⠀-⣿▀-▟━]|\d ?[kKMG]i?B")
_RECORD = re.compile(r"[,;\t]\S")
_WORDS = re.compile(r"[^\W\d_]{3,}")
_MAX_FRAME_CHARS = 500


def clean_terminal(draft: Draft, options: LosslessOptions) -> str:
    if "\x1b" not in draft.text and "\r" not in draft.text:
        return draft.text
    if "\x1b[" in draft.text and _COLOURED_HUNK.search(draft.text) and not _COLOURED_SIGN.search(draft.text):
        return draft.text  # a diff by words has nothing but colour to tell old from new
    return "".join(map(_clean, chunks(draft.text)))


def _clean(text: str) -> str:
    text = _CODES.sub("", _TO_LINE_START.sub("\r", text))
    if not _BARE_RETURN.search(text):
        return text
    return "\n".join(_last_frames(line) if "\r" in line else line for line in text.split("\n"))


def _last_frames(line: str) -> str:
    """Some files end their lines with a bare return, so a frame goes only if the next is the same meter, moved on."""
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
