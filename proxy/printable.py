"""Text from outside, on its way to a terminal or a database."""


def printable(text: str, stand_in: str = "?") -> str:
    """A terminal would obey control characters, and databases refuse NUL and lone surrogates."""
    return "".join(character if character.isprintable() else stand_in for character in text)
