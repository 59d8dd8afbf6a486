"""Masks secrets in whole texts, and in copies that have lost what marked them as secrets.

A shortened result may keep the end of a private key without its first line, or a password without its label.
"""

import re
from collections.abc import Iterable, Iterator

from trimtab.policies.redaction import REDACTED, secrets_in
from trimtab.policies.redaction.colours import CODE, among_colours

PIECE = 8  # so many characters of a secret are masked wherever they stand
SHORTEST = 4  # a secret between the two lengths is masked where it is a whole word
STUMPS = range(2, PIECE)  # so many characters of its start or end are masked where the text was cut

_LINE_BREAK = re.compile(r"(\r?\n|\\+n)")
_CUT = re.compile(" ?… ?")


def secrets_of(texts: Iterable[str]) -> set[str]:
    forms = (form for text in texts for form in {text, CODE.sub("", text)})
    return {text[start:end] for text in forms for start, end in secrets_in(text)}


class Mask:
    """Knows the secrets of some originals, and any `further` ones."""

    def __init__(self, originals: Iterable[str], further: Iterable[str] = ()) -> None:
        secrets = secrets_of(originals).union(further)
        lines = {line.strip() for secret in secrets for line in _LINE_BREAK.split(secret)[::2]}
        self._pieces = {line[at : at + PIECE] for line in lines for at in range(len(line) - PIECE + 1)}
        self._words = {secret for secret in secrets if SHORTEST <= len(secret) < PIECE}
        self._starts = {line[:size] for line in lines if line for size in STUMPS}
        self._ends = {line[-size:] for line in lines if line for size in STUMPS}

    def __call__(self, text: str) -> str:
        """Every line keeps its number."""
        extents: list[list[int]] = []
        for start, end in sorted([*secrets_in(text), *self._known(text), *among_colours(text, self._known)]):
            if extents and start <= extents[-1][1]:
                extents[-1][1] = max(extents[-1][1], end)
            else:
                extents.append([start, end])
        parts, copied = [], 0
        for start, end in extents:
            lines = _LINE_BREAK.split(text[start:end])
            parts += [text[copied:start], *(part if at % 2 or not part else REDACTED for at, part in enumerate(lines))]
            copied = end
        return "".join(parts) + text[copied:]

    def _known(self, text: str) -> Iterator[tuple[int, int]]:
        if self._pieces:
            yield from ((at, at + PIECE) for at in range(len(text)) if text[at : at + PIECE] in self._pieces)
        for size in set(map(len, self._words)):
            for at in range(len(text)):
                end = at + size
                if text[at:end] in self._words and not (text[at - 1 : at].isalnum() or text[end : end + 1].isalnum()):
                    yield at, end
        for left, right in (cut.span() for cut in _CUT.finditer(text)):
            yield from (
                (left - size, left) for size in STUMPS if size <= left and text[left - size : left] in self._starts
            )
            yield from ((right, right + size) for size in STUMPS if text[right : right + size] in self._ends)
