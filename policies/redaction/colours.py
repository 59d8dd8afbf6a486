"""A terminal's codes part a secret from its label, and join a letter to the start of a token."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate

from trimtab.policies.redaction.values import Extent

# Any code, also as JSON, Python or a shell spells it. A search must see past more than a copy may lose.
CODE = re.compile(r"((?:\x1b|\\{1,16}(?:u001[bB]|x1[bB]|033))(?:\[[\d;:?]{0,64}[A-Za-z]|\(B))")
_SIGNS = ("\x1b", "\\u001", "\\x1", "\\033")


def among_colours(text: str, find: Callable[[str], Iterable[Extent]]) -> Iterator[Extent]:
    """What `find` finds once the codes are gone, at its place in `text`. Nothing if there are no codes."""
    parts = CODE.split(text) if any(sign in text for sign in _SIGNS) else [text]
    if len(parts) == 1:
        return
    ends, shifts = list(accumulate(map(len, parts[::2]))), list(accumulate(map(len, parts[1::2]), initial=0))
    for start, end in find("".join(parts[::2])):
        if start < end:
            yield start + shifts[bisect_right(ends, start)], end + shifts[bisect_left(ends, end)]
