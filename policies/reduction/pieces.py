"""A regular expression holds the interpreter lock until it is done, so long texts are given to it in pieces."""

from collections.abc import Iterator

_PIECE_CHARS = 64_000


def pieces(text: str) -> Iterator[str]:
    """The whole text, cut only after line ends."""
    at = 0
    while at < len(text):
        end = text.find("\n", at + _PIECE_CHARS) + 1 or len(text)
        yield text[at:end]
        at = end
