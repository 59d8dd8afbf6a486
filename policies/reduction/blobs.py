"""Base64 and hexadecimal data, on one line or wrapped, which cost many tokens and tell a model nothing."""

import re
import string
from bisect import bisect
from collections.abc import Iterator
from functools import cache

from trimtab.policies.reduction.draft import Draft, OmittingOptions
from trimtab.policies.reduction.json_tree import documents

_MIN_CHARS = 1_000  # keys, signatures and tokens are shorter, and get copied into calls
_PREVIEW_CHARS = 32
_ALPHABET = (string.ascii_letters + string.digits + "+/=_-").encode()
# Every character of the alphabet becomes "x", so that a run is found by a plain search.
_SHAPE = bytes(ord("x") if byte in _ALPHABET else byte if byte in b"\r\n" else ord(" ") for byte in range(256))
_SEED = b"x" * 60
_RUN = re.compile(rb"x++")
_HEX = re.compile(r"[0-9a-fA-F]+")
_WRAP_WIDTHS = (60, 64, 76)


def omit_blobs(draft: Draft, options: OmittingOptions) -> str:
    text = draft.text
    json_edges = cache(lambda: [edge for start, end, _ in documents(text) for edge in (start, end)])
    pieces, copied, line = [], 0, 0
    for start, end in _runs(text):
        if end - start >= _MIN_CHARS and (kind := _kind(text[start:end])):
            first = line + text.count("\n", copied, start)
            line = first + text.count("\n", start, end)
            notice = draft.marker(f"{end - start - _PREVIEW_CHARS} characters of {kind}", first, line)
            if bisect(json_edges(), start) % 2:
                notice = notice.replace('"', '\\"')  # keeps JSON valid
            pieces += [text[copied : start + _PREVIEW_CHARS], notice]
            copied = end
    return "".join([*pieces, text[copied:]]) if pieces and not draft.quotes_files() else text


def _runs(text: str) -> Iterator[tuple[int, int]]:
    shape, at = text.encode("ascii", "replace").translate(_SHAPE), 0
    while (start := shape.find(_SEED, at)) >= 0 and (run := _RUN.match(shape, start)):
        at = run.end()
        if at - start in _WRAP_WIDTHS:
            line = (b"\r\n" if shape.startswith(b"\r", at) else b"\n") + run[0]
            while shape.startswith(line, at) and not shape.startswith(b"x", at + len(line)):
                at += len(line)
        yield start, at


def _kind(run: str) -> str | None:
    """Rules, sequences of DNA, and lists of hashes or paths use the same characters, and they are read."""
    probe = "".join(run[len(run) // 2 :][:_MIN_CHARS].split())
    if _HEX.fullmatch(probe):
        return "hexadecimal data" if "\n" not in run and len(set(probe)) > 10 else None
    capitals = sum(map(str.isupper, probe)) / len(probe)
    return "base64 data" if capitals > 0.25 and probe != probe.upper() else None
