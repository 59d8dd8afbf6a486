"""The notice that stands wherever the gateway left something out."""

import re

RECALL_TOOL = "trimtab_recall"

# The quotes are optional and may be escaped, because a marker is also looked for inside JSON arguments.
_MARKER = re.compile(r"\[trimtab\b[^\]]{0,400}?ref=\\*\"?(\d+(?:-\d+)?:[0-9a-f]{4})")


def marker(omitted: str, ref: str) -> str:
    """`omitted` says what is missing and how much, such as "212 of 300 lines"."""
    return f'[trimtab omitted {omitted} from this copy; the source is intact. {RECALL_TOOL} ref="{ref}"]'


def refs_in(text: str) -> list[str]:
    return _MARKER.findall(text)
