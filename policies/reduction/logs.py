"""Long logs and other plain output keep their start, their end, the verdict, every error and every odd line."""

import re
from collections.abc import Iterator
from itertools import islice

from trimtab.policies.reduction.content import error_words, is_diff, is_source, tells_of_error
from trimtab.policies.reduction.diffs import diff_span
from trimtab.policies.reduction.draft import Draft, ShorteningOptions
from trimtab.policies.reduction.json_tree import documents
from trimtab.policies.reduction.outliers import Outliers, among_lines
from trimtab.policies.reduction.search import is_search

_STATUS = re.compile(r"(?:exit(?:ed)?(?: with)?[ _]?(?:code|status)|returncode)\W{1,4}(-?\d{1,9})", re.IGNORECASE)
_VERDICT = re.compile(
    r"\b\d+ (?:passed|passing|skipped|tests?|examples|warnings?|problems?)\b|^(?:==+ \w|OK|PASS|BUILD|Tests?:"
    r"|test result)|\b(?:warn(?:ing)?|WARN(?:ING)?)\b:|\bexit(?:ed)?\b|returncode|truncated|^```|^</?output|\[trimtab "
)
_TRACE = re.compile(r"[ \t]|E |[-+<>@]|Caused by|During handling|goroutine |\S{1,300}(?:[A-Za-z]:\d+|\(.*\)$)|\r?$")
# Test runners print each failure, source and captured output included, between such rules.
_FAILURES = re.compile(r"=+ (?:FAILURES|ERRORS) =+|={70}\r?$|[Ff]ailures:|There (?:was|were) \d+ (?:failure|error)")
_FAILURES_END = re.compile(r"=+ [a-zA-Z\d]|Ran \d+ test|test result|Finished in \d|(?:FAILURES|ERRORS)!")
_PLAIN_ERROR = re.compile(r"\b(?:ERROR|FAIL(?:ED)?|FATAL)\b|(?:[Ee]rror|Exception): \w")
_BEFORE, _AFTER, _MOST_DETAIL_LINES, _MOST_TRACE_LINES = 2, 3, 30, 200
_LINE_CHARS = 2_000  # how much of a line is searched
_MOST_ERRORS_IN_LINE, _AROUND_ERROR_CHARS = 10, 200
# A doubtful text goes whole up to this size. A larger one would soon be cut to fit the window, and blindly.
_MOST_WHOLE_CHARS = 200_000


def shorten_log(draft: Draft, options: ShorteningOptions) -> str:
    return draft.text if _is_mostly_json(draft.text) else shorten_lines(draft, options.keep_chars)


def shorten_lines(draft: Draft, budget: int) -> str:
    lines = [_clip(draft, line, at, budget) for at, line in enumerate(draft.text.split("\n"))]
    kept = _needed(draft, lines)
    if kept is None:
        return "\n".join(lines)
    for order in (range(len(lines)), range(len(lines) - 1, -1, -1)):
        room = budget // 2
        for at in order:
            kept[at] = True
            if (room := room - len(lines[at]) - 1) < 0:
                break
    return draft.keep_lines(lines, kept, "lines")


def _needed(draft: Draft, lines: list[str]) -> list[bool] | None:
    """Which lines have to stay wherever they are, or None if that cannot be told."""
    text = draft.text
    spans = list(_reports(lines))
    # A report of failures quotes much source, all of which is kept.
    if (is_source(text) and not spans) or is_search(draft):
        return None
    if is_diff(text):
        spans.append(diff_span(lines))
    outliers = among_lines(lines)
    kept = _errors(lines, outliers)
    unexplained = _has_failed(text) and not any(kept)  # the cause is in there, in words that we do not know
    if (unexplained or outliers.irregular) and sum(map(len, lines)) <= _MOST_WHOLE_CHARS:
        return None
    for span in spans:
        kept[span.start : span.stop] = [True] * len(span)
    for at in _odd_lines(lines, outliers):
        kept[at] = True
    return [keep or bool(_VERDICT.search(line, 0, _LINE_CHARS)) for keep, line in zip(kept, lines, strict=True)]


def _odd_lines(lines: list[str], outliers: Outliers) -> Iterator[int]:
    """Each with the lines that are indented under it."""
    depth, end = 0, 0
    for at, line in enumerate(lines):
        indentation = len(line) - len(line.lstrip())
        belongs = at < end and indentation > depth
        if not belongs:
            depth, end = indentation, at + _MOST_DETAIL_LINES if at in outliers.odd else 0
        if belongs or at in outliers.odd:
            yield at


def _reports(lines: list[str]) -> Iterator[range]:
    """A heading that nothing closes is a line like any other."""
    start = None
    for at, line in enumerate(lines):
        if _FAILURES.match(line):
            start = at if start is None else start
        elif start is not None and _FAILURES_END.match(line):
            yield range(start, at)
            start = None


def _errors(lines: list[str], outliers: Outliers) -> list[bool]:
    """Each error with what follows it, until the usual lines resume."""
    kept = [False] * len(lines)
    last_error, in_trace = 0, False
    for at, line in enumerate(lines):
        if tells_of_error(line):
            last_error, in_trace = at, True
            first = max(at - _BEFORE, 0)
            kept[first:at] = [True] * (at - first)
        elif in_trace and (distance := at - last_error) > _AFTER:
            traces = bool(_TRACE.match(line, 0, _LINE_CHARS))
            if at in outliers.usual:
                in_trace = traces and distance < _MOST_TRACE_LINES
            else:
                in_trace = traces or distance < _MOST_DETAIL_LINES
        kept[at] = in_trace
    return kept


def _has_failed(text: str) -> bool:
    return any(int(status) for status in _STATUS.findall(f"{text[:2_000]}\n{text[-2_000:]}"))


def _is_mostly_json(text: str) -> bool:
    """One document must not lose its middle. Many small ones are the lines of a log."""
    return any(end - start > len(text) // 4 for start, end, _ in documents(text))


def _clip(draft: Draft, line: str, at: int, budget: int) -> str:
    """A line over the budget keeps its ends, and what is around its errors."""
    if len(line) <= budget:
        return line
    side = budget // 4
    errors = list(islice(error_words(line), _MOST_ERRORS_IN_LINE + 1))
    if len(errors) > _MOST_ERRORS_IN_LINE:  # as in any minified program
        errors = list(islice(_PLAIN_ERROR.finditer(line), _MOST_ERRORS_IN_LINE))
    around = [(error.start() - _AROUND_ERROR_CHARS, error.end() + _AROUND_ERROR_CHARS) for error in errors]
    pieces, copied = [line[:side]], side
    for start, end in sorted([*around, (len(line) - side, len(line))]):
        if start - copied > _AROUND_ERROR_CHARS:
            pieces.append(draft.marker(f"{start - copied} characters", at, at))
            copied = start
        pieces.append(line[copied:end])
        copied = max(copied, end)
    return "".join(pieces)
