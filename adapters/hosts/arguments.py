"""Reading another program's command line."""


def take_option(arguments: list[str], long: str, short: str | None = None) -> tuple[list[str], list[str]]:
    """The values given for an option, and the arguments without it."""
    values, others = [], []
    words = iter(arguments)
    for word in words:
        if word == "--":
            others += [word, *words]
        elif word in (long, short):
            values.append(next(words, ""))
        elif word.startswith(f"{long}="):
            values.append(word.removeprefix(f"{long}="))
        elif short and word.startswith(short):
            values.append(word.removeprefix(short).removeprefix("="))
        else:
            others.append(word)
    return values, others
