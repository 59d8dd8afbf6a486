"""Removes secrets from text that is about to be stored, shown or logged.

Every pattern starts at a literal and either looks a bounded way ahead or keeps what it has read, so time is linear.
"""

from trimtab.policies.redaction.colours import among_colours
from trimtab.policies.redaction.labels import labelled
from trimtab.policies.redaction.shapes import shaped
from trimtab.policies.redaction.tables import tabulated
from trimtab.policies.redaction.values import Extent

REDACTED = "[redacted]"


def redact(text: str) -> str:
    """`text` without private keys, providers' tokens, and values that are labelled as secrets."""
    pieces, copied = [], 0
    for start, end in secrets_in(text):
        if start >= copied:
            pieces += [text[copied:start], REDACTED]
        copied = max(copied, end)
    return "".join(pieces) + text[copied:]


def secrets_in(text: str) -> list[Extent]:
    """In order. They may overlap."""
    return sorted([*_in_plain(text), *among_colours(text, _in_plain)])


def _in_plain(text: str) -> list[Extent]:
    # The one letter whose small form is longer would shift every position after it.
    text = text.replace("İ", "I").replace("\N{NO-BREAK SPACE}", " ")
    lowered = text.lower()
    return [*shaped(text, lowered), *labelled(text, lowered), *tabulated(text, lowered)]
