"""What a text is, judged by a bounded sample of it."""

import re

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
_DIFF = re.compile(r"\n@@ -\d+(?:,\d+)? \+\d+(?:,\d+)? @@")

_ERROR = re.compile(
    r"\b(?:errors?|err|fail(?:s|ed|ures?|ing)?|fatal|panic(?:ked)?|exception|traceback|critical|denied|refused"
    r"|abort(?:ed)?|killed|segmentation fault|timed out|cannot|could not|unable to|not found|no such|not ok"
    r"|undefined reference|out of memory)\b|[a-z](?:error|exception)\b|[✗✘✕✖❌]"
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
    lines = sample(text)
    return sum(1 for line in lines if _SOURCE_LINE.match(line.rstrip())) > _SOURCE_SHARE * len(lines)


def is_diff(text: str) -> bool:
    return text.startswith("@@ -") or _DIFF.search(text) is not None


def tells_of_error(line: str) -> bool:
    """A passing test that is named after an error tells of none."""
    line = line if len(line) < 2_000 else line[:1_000] + line[-1_000:]
    if not _ERROR.search(line.lower()):
        return False
    return not _NO_ERROR.search(line) or _REPORTED_FAILURE.search(line) is not None
