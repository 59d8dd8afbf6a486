"""Long logs and other plain output keep their start, their end, the verdict, and every error with its trace."""

import re

from trimtab.policies.reduction.content import is_diff, is_source, tells_of_error
from trimtab.policies.reduction.draft import Draft, ShorteningOptions
from trimtab.policies.reduction.json_tree import documents
from trimtab.policies.reduction.search import is_search

_STATUS = re.compile(r"(?:exit(?:ed)?(?: with)?[ _]?(?:code|status)|returncode)\W{1,4}(-?\d{1,9})", re.IGNORECASE)
_VERDICT = re.compile(
    r"\b\d+ (?:passed|passing|skipped|tests?|examples|warnings?|problems?)\b|^(?:==+ \w|OK|PASS|BUILD|Tests?:"
    r"|test result)|\b(?:warn(?:ing)?|WARN(?:ING)?)\b:|\bexit(?:ed)?\b|returncode|truncated|^```|^</?output"
)
_TRACE = re.compile(r"[ \t]|E |>|Caused by|During handling|goroutine |\S{1,300}(?::\d+|\(.*\)$)|\r?$")
# Test runners print each failure, source and captured output included, between such rules.
_FAILURES = re.compile(r"=+ (?:FAILURES|ERRORS) =+|(?:FAIL|ERROR): |failures:")
_FAILURES_END = re.compile(r"=+ [a-zA-Z\d]|Ran \d+ test|test result")
_BEFORE, _AFTER, _MOST_TRACE_LINES = 2, 3, 200
_LINE_CHARS = 2_000  # how much of a line is searched


def shorten_log(draft: Draft, options: ShorteningOptions) -> str:
    text, budget = draft.text, options.keep_chars
    lines = text.split("\n")
    if is_diff(text) or (is_source(text) and not _reports_failures(lines)) or is_search(draft) or _is_mostly_json(text):
        return text
    kept = _errors(lines)
    if not any(kept) and _has_failed(text):
        return text  # the cause is in there, in words that we do not know
    for order in (range(len(lines)), range(len(lines) - 1, -1, -1)):
        room = budget // 2
        for at in order:
            if len(lines[at]) > budget and not kept[at]:
                lines[at] = _clip(draft, lines[at], at, budget)
            kept[at] = True
            if (room := room - len(lines[at]) - 1) < 0:
                break
    kept = [keep or bool(_VERDICT.search(line, 0, _LINE_CHARS)) for keep, line in zip(kept, lines, strict=True)]
    return draft.keep_lines(lines, kept, "lines")


def _errors(lines: list[str]) -> list[bool]:
    kept = [False] * len(lines)
    in_report, last_error, in_trace = False, -_MOST_TRACE_LINES, False
    for at, line in enumerate(lines):
        in_report = bool(_FAILURES.match(line)) or (in_report and not _FAILURES_END.match(line))
        if tells_of_error(line):
            last_error, in_trace = at, True
            first = max(at - _BEFORE, 0)
            kept[first:at] = [True] * (at - first)
        elif in_trace and at - last_error > _AFTER:
            in_trace = at - last_error < _MOST_TRACE_LINES and bool(_TRACE.match(line, 0, _LINE_CHARS))
        kept[at] = in_report or in_trace
    return kept


def _has_failed(text: str) -> bool:
    return any(int(status) for status in _STATUS.findall(f"{text[:2_000]}\n{text[-2_000:]}"))


def _reports_failures(lines: list[str]) -> bool:
    """Such a report quotes much source, all of which is kept."""
    return any(line.startswith("=") and _FAILURES.match(line) for line in lines)


def _is_mostly_json(text: str) -> bool:
    """One document must not lose its middle. Many small ones are the lines of a log."""
    return any(end - start > len(text) // 4 for start, end, _ in documents(text))


def _clip(draft: Draft, line: str, at: int, budget: int) -> str:
    side = budget // 4
    return f"{line[:side]}{draft.marker(f'{len(line) - 2 * side} characters', at, at)}{line[-side:]}"
