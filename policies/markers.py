"""The marker that stands wherever the gateway left something out, and the ref by which that is recalled."""

import re
from collections.abc import Callable, Sequence
from hashlib import sha256

from trimtab.policies.conversation import Item

RECALL_TOOL = "trimtab_recall"

# The quotes are optional and may be escaped, because a marker is also looked for inside JSON arguments.
_MARKER = re.compile(r"\[trimtab\b[^\]]{0,400}?ref=\\*\"?(\d+(?:-\d+)?:[0-9a-f]{4})")
_NAMED_REF = re.compile(rf"(?:{RECALL_TOOL} )?\bref=\"(\d+(?:-\d+)?:[0-9a-f]{{4}})\"")
_REF = re.compile(r"(\d{1,9})(?:-(\d{1,9}))?:[0-9a-f]{4}")


def marker(omitted: str, ref: str) -> str:
    """`omitted` says what is missing and how much, such as "212 of 300 lines"."""
    return f'[trimtab omitted {omitted} from this copy; the source is intact. {RECALL_TOOL} ref="{ref}"]'


def refs_in(text: str) -> list[str]:
    return _MARKER.findall(text)


def ref_of(items: Sequence[Item], first: int, end: int) -> str:
    """The checksum keeps a reference from resolving to other text once a client has replaced its history."""
    check = sha256(items[first].key + items[end - 1].key).hexdigest()[:4]
    return f"{first}:{check}" if end - first == 1 else f"{first}-{end - 1}:{check}"


def resolve(items: Sequence[Item], ref: str) -> range | None:
    match = _REF.fullmatch(ref)
    if not match:
        return None
    first, end = int(match[1]), int(match[2] or match[1]) + 1
    return range(first, end) if first < end <= len(items) and ref_of(items, first, end) == ref else None


def short_marker(omitted: str, ref: str, repeatable: bool = False) -> str:
    """For the many notes of a rewrite. `repeatable` is a call that does no harm, and gives the current text."""
    return f'[trimtab omitted {omitted} from this copy{"; call again to see it" * repeatable}; ref="{ref}"]'


def without_refs(text: str, dead: Callable[[str], bool]) -> str:
    return _NAMED_REF.sub(lambda found: "(no longer recallable)" if dead(found[1]) else found[0], text)
