"""Which lines of a system prompt hold values that vary, and whether they can stand elsewhere."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from zlib import crc32

LONGEST_LINE = 400

_FENCES = ("```", "~~~")
_NOW = r"(?:current |local |system |today'?s |the current )"
_PER_REQUEST = re.compile(
    rf"(?:{_NOW}(?:date(?: and |/| & | ?)time|time|date|timestamp)|now|timestamp|time)(?: \(\w+\))?(?:: ?| is |=)"
    r".{0,40}\d\d?:\d\d.{0,40}|(?:request|trace)[ _-]?id(?:: ?|=)\S+",
    re.IGNORECASE,
)
_PER_CONVERSATION = re.compile(
    rf"(?:{_NOW}date|today)(?:: ?| is |=).{{0,30}}\d{{4}}.{{0,20}}"
    r"|(?:(?:current |primary )?working directory|cwd)(?:: ?|=)(?:[/~]|[A-Z]:\\).{0,300}"
    r"|(?:session|thread|conversation|run)[ _-]?id(?:: ?|=)\S+",
    re.IGNORECASE,
)
_FIELD = re.compile(r"\W{0,4}([\w-]+(?: [\w-]+){0,2})[:=] ?(\S+(?: \S+){0,7})\s*")
_READING = re.compile(r"\d\d?:\d\d|\d{4}-\d\d-\d\d|\b(?=[a-f]*\d)(?=\d*[a-f])[0-9a-f]{5,}\b|\d{9}")
_READING_LABEL = re.compile(r"(?:.*[ _-])?(?:status|time|date|time ?zone|uptime|id)", re.IGNORECASE)
_LABEL = re.compile(r"\W{0,4}(\w[\w '-]{0,40})[:=]")
_NUMBERED = re.compile(r"\b(?=\w*\d)\w+")
_POINTS_BACK = re.compile(r"\b(?:above|this (?:date|time|directory|folder|id)|there)\b", re.IGNORECASE)
_TAG = re.compile(r"<(/?)[A-Za-z][\w -]*>")


def checksum(text: str) -> int:
    return crc32(text.encode(errors="surrogatepass"))


def shape(line: str) -> int:
    """The same for two lines that differ only in a value."""
    label = _LABEL.match(line)
    return checksum(label[1] if label else _NUMBERED.sub("#", line[:LONGEST_LINE]))


def is_reading(line: str) -> bool:
    """A clock, an id or a status: a line that informs and does not instruct."""
    text = line[:LONGEST_LINE].rstrip()
    field = _FIELD.fullmatch(text)
    return bool(
        _PER_REQUEST.fullmatch(text) or (field and (_READING_LABEL.fullmatch(field[1]) or _READING.search(field[2])))
    )


def movable(lines: Sequence[str], places: Sequence[int]) -> list[int]:
    """Those outside fences whose form occurs once. The others are parts of examples or records."""
    shapes = Counter(map(shape, lines)) if places else Counter()
    fences = [at for at, line in enumerate(lines) if line.lstrip().startswith(_FENCES)] if places else []
    return [at for at in places if shapes[shape(lines[at])] == 1 and not bisect_right(fences, at) % 2]


def recognised(lines: Sequence[str]) -> Iterator[tuple[int, bool]]:
    """Lines that name their own value and can be moved, each with whether it changes on every request."""
    found = []
    fenced, depth = False, 0
    for at, line in enumerate(lines):
        text = line.rstrip()
        if text.lstrip().startswith(_FENCES):
            fenced = not fenced
        elif tag := _TAG.fullmatch(text):
            depth = max(depth + (-1 if tag[1] else 1), 0)
        elif not fenced and not depth and len(text) <= LONGEST_LINE:
            per_request = _PER_REQUEST.fullmatch(text) is not None
            if (per_request or _PER_CONVERSATION.fullmatch(text)) and _stands_alone(lines, at):
                found.append((at, per_request, shape(text)))
    # A label that occurs twice belongs to records or examples, and only its place says to which.
    shapes = [entry[2] for entry in found[:100]]
    return ((at, per_request) for at, per_request, label in found[:100] if shapes.count(label) == 1)


def _stands_alone(lines: Sequence[str], at: int) -> bool:
    before = next((line.rstrip() for line in reversed(lines[max(at - 6, 0) : at]) if not _is_field(line)), "")
    after = lines[at + 1] if at + 1 < len(lines) else ""
    introduced = before.endswith(":") or "example" in before.lower()
    return not introduced and not _POINTS_BACK.search(after[:LONGEST_LINE])


def _is_field(line: str) -> bool:
    return _LABEL.match(line) is not None and not line.rstrip().endswith(":")
