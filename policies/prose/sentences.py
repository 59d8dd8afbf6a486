"""Finds the sentences of English prose in a text. The protection of negations knows no other language."""

import re
from collections.abc import Iterator

from trimtab.policies.prose.options import ProseOptions
from trimtab.policies.prose.protection import Span, is_instruction, quotations
from trimtab.policies.reduction.content import is_diff, is_source

_FENCE = re.compile(r"\s*(```+|~~~+)[\w +#-]*\s*")
_LIST_MARK = re.compile(r"(?:[-*•]|\d{1,3}[.)]) ")
_PROSE_START = re.compile(r"[\"“‘'(*_\[]{0,2}\w")
_CODE = re.compile(r"\t|[{}]|\": | \| |[=!<>]=|=>| = |;$|</|^\[[\"']|^\".*\",?$")
_INLINE_CODE = re.compile(r"`[^`]*`")
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\b[A-Z]\.)(?<!\b[DM]r\.)[\"”')]?(\s+)(?=[\"“(]?[A-Z])")
_COMMON_WORDS = {"the", "of", "and", "to", "is", "was", "are", "were", "that", "with", "for", "it", "on", "by", "you"}
_MIN_WORDS, _MIN_COMMON_SHARE, _MAX_INSTRUCTION_SHARE = 8, 0.08, 0.3
_CHARS_PER_THE = 400  # ordinary English has one in about every hundred


def is_long_prose(text: str, options: ProseOptions) -> bool:
    """Whether the text holds enough prose to be worth a model's time, and is not code or a set of instructions."""
    if not options.min_chars <= len(text) <= options.max_chars:
        return False
    if text.count(" the ") < options.min_chars // _CHARS_PER_THE or is_diff(text) or is_source(text):
        return False
    found = [text[start:end] for start, end in sentences(text)]
    if sum(map(len, found)) < options.min_chars:
        return False
    return sum(map(is_instruction, found)) <= _MAX_INSTRUCTION_SHARE * len(found)


def sentences(text: str) -> Iterator[Span]:
    """A quotation of several sentences stays within one."""
    for start, end in _paragraphs(text):
        words = text[start:end].lower().split()
        if len(words) < _MIN_WORDS or sum(word in _COMMON_WORDS for word in words) < _MIN_COMMON_SHARE * len(words):
            continue
        quoted = {at for first, last in quotations(text, start, end) for at in range(first, last)}
        for boundary in _SENTENCE_END.finditer(text, start, end):
            if boundary.start(1) not in quoted:
                yield start, boundary.start(1)
                start = boundary.end()
        yield start, end


def _paragraphs(text: str) -> Iterator[Span]:
    """Runs of unindented lines outside code fences. A list item is a paragraph of its own."""
    fence, at, start, end = "", 0, None, 0
    for line in text.split("\n"):
        if rule := _FENCE.fullmatch(line.rstrip()):
            fence = rule[1] if not fence else "" if rule[1].startswith(fence) else fence
        mark = _LIST_MARK.match(line)
        indent = mark.end() if mark else 0
        is_prose = not fence and _PROSE_START.match(line, indent) and not _looks_like_code(line)
        if start is not None and (mark or not is_prose):
            yield start, end
            start = None
        if is_prose:
            start, end = at + indent if start is None else start, at + len(line.rstrip())
        at += len(line) + 1
    if start is not None:
        yield start, end


def _looks_like_code(line: str) -> bool:
    return _CODE.search(_INLINE_CODE.sub("", line.rstrip())) is not None
