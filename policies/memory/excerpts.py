"""Text with the words that match a search marked, whole or cut down to their surroundings."""

from collections.abc import Set

from trimtab.policies.memory.keywords import located

# Pieces of text, of which the second, the fourth and so on are marked.
Marked = list[str]

OPENING_CHARACTERS = 240
BEFORE, AFTER = 40, 80
MOST_PLACES = 3


def highlighted(text: str, wanted: Set[str]) -> Marked:
    pieces: Marked = []
    copied = 0
    for start, end, _ in located(text, wanted):
        if pieces and start <= copied:
            pieces[-1] += text[copied:end]
        else:
            pieces += [text[copied:start], text[start:end]]
        copied = max(copied, end)
    return [*pieces, text[copied:]]


def snippet(text: str, wanted: Set[str]) -> Marked:
    """One line: the first place of each term with some words around it, or else the opening."""
    text = " ".join(text.split())
    firsts: dict[str, tuple[int, int]] = {}
    for start, end, term in located(text, wanted):
        firsts.setdefault(term, (start, end))
    windows: list[tuple[int, int]] = []
    for start, end in firsts.values():
        first, last = _widened(text, start, end)
        if windows and first <= windows[-1][1] + 1:
            first = windows.pop()[0]
        windows.append((first, last))
    windows = windows[:MOST_PLACES] or [(0, OPENING_CHARACTERS)]
    line = " … ".join(text[first:last] for first, last in windows)
    return highlighted("…" * (windows[0][0] > 0) + line + "…" * (windows[-1][1] < len(text)), wanted)


def _widened(text: str, start: int, end: int) -> tuple[int, int]:
    """It ends at spaces where there are any."""
    first, last = max(0, start - BEFORE), end + AFTER
    if first and (space := text.find(" ", first, start)) >= 0:
        first = space + 1
    if last < len(text) and (space := text.rfind(" ", end, last)) >= 0:
        last = space
    return first, last
