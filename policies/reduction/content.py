"""What a text is, judged by a bounded sample of it."""

import re
from collections.abc import Iterator

_WINDOWS, _WINDOW_CHARS = 8, 1_500
_SOURCE_SHARE = 0.3

_MARGIN = r"(?: *\d+[\t→:|] ?)?"
_SOURCE_LINE = re.compile(
    _MARGIN + r"[ \t]*+(?:"
    r"(?:def|class|import|from|func|fn|pub|package|const|let|var|function|export|return|if|elif|else|for|while|try"
    r"|except|raise|with|assert|public|private|static|use|type|struct|end|#include|#define)\b"
    r"|//|/\*|[\w.\[\]]++(?:, \w+)? [-+:|]?= |[\w.]++\(.*[,()]$|[^\"]*(?:[;)]|\)[ \w]*) ?\{$|.*[\w)\]];$"
    r")"
)
# Colours, erasing a line, and showing or hiding the cursor.
_CODES = re.compile(r"\x1b(?:\[[0-9;:]{0,64}m|\[[012]?K|\[\?25[hl]|\(B)")
# The header of a hunk: unified, of a merge, of `diff -c` and of plain `diff`. `git log --graph` draws before it.
_DIFF = re.compile(
    r"\n(?:<output>)?[ |]{0,40}+"
    r"(?:@@+ -\d+(?:,\d+)? [-+]\d|diff --(?:git|cc) |\*{15}\r?\n\*\*\* \d|\d[\d,]{0,20}[acd]\d[\d,]{0,20}\r?\n[<>] )"
)

_ERROR = re.compile(
    r"\b(?:errors?|err|fail(?:s|ed|ures?|ing)?|fatal|panic(?:ked)?|exception|traceback|critical|denied|refused"
    r"|abort(?:ed)?|killed|segmentation fault|timed out|cannot|could not|unable to|not found|no such|not ok"
    r"|undefined reference|out of memory)\b|[a-z](?:error|exception)\b|[✗✘✕✖❌]"
)
_NAMES_NO_ERROR = re.compile(
    r"-w(?:no-)?error\b|\b0 (?:errors|failed|failures)\b|\b(?:errors|failed|failures)[=:] ?0\b"
)
_NO_ERROR = re.compile(r"\b(?:PASS(?:ED)?|RUN)\b|\.\.\. ok$|^\s*(?:ok\b|[✓✔])")
_REPORTED_FAILURE = re.compile(r"\b(?:FAIL(?:ED)?|ERROR|failed)\b")


def sample(text: str) -> list[str]:
    """Lines from evenly spaced windows."""
    if len(text) <= _WINDOWS * _WINDOW_CHARS:
        return [line[:300] for line in text.split("\n") if line.strip()]
    starts = range(0, len(text), len(text) // _WINDOWS)
    windows = (text[start : start + _WINDOW_CHARS].split("\n")[1:-1] for start in starts)
    return [line[:300] for window in windows for line in window if line.strip()]


def is_source(text: str) -> bool:
    lines = sample(without_colours(text))
    return sum(1 for line in lines if _SOURCE_LINE.match(line.rstrip())) > _SOURCE_SHARE * len(lines)


def is_diff(text: str) -> bool:
    return _DIFF.search("\n" + without_colours(text)) is not None


def without_colours(text: str) -> str:
    return _CODES.sub("", text) if "\x1b" in text else text


def error_words(line: str) -> Iterator[re.Match[str]]:
    return _ERROR.finditer(line.encode("ascii", "replace").lower().decode())  # every character keeps its place


def tells_of_error(line: str) -> bool:
    """A passing test that is named after an error tells of none."""
    line = without_colours(line)
    if not _ERROR.search(lower := line.lower()) or not _ERROR.search(_NAMES_NO_ERROR.sub("", lower)):
        return False
    return not _NO_ERROR.search(line) or _REPORTED_FAILURE.search(line) is not None
