"""What a provider binds thinking to, and which thinking in a request therefore still holds."""

import json
import re
from hashlib import sha256

_SEAL = re.compile(r"sig-(\w+)-(\d+)-(\d+)")
THOUGHTS = ("thinking", "reasoning")


def _links(blocks):
    """A hash of what precedes each block, and of all. Other thinking and the order of tools and keys do not count."""
    tools = [json.loads(text) for kind, text, _ in blocks if kind == "tool"]
    loaded = sorted(json.dumps(tool, sort_keys=True) for tool in tools if not tool.get("defer_loading"))
    state = sha256(json.dumps(loaded).encode())
    for kind, text, _ in blocks:
        yield state.hexdigest()[:16]
        if kind not in ("tool", *THOUGHTS):
            state.update(json.dumps([kind, text]).encode())
    yield state.hexdigest()[:16]


def seal(prefix, serial):
    """A signature or ciphertext. It names the prefix, the thinking that came before, and itself."""
    *_, link = _links(prefix)
    before = [found[3] for kind, text, _ in prefix if kind in THOUGHTS and (found := _SEAL.match(text))]
    return f"sig-{link}-{before[-1] if before else 0}-{serial}"


def loose(blocks):
    """The places of thinking that does not hold. The oldest or newest may be left out, but none in between.

    What another provider sealed, as in captured requests, cannot be checked.
    """
    if not any(kind in THOUGHTS for kind, _, _ in blocks):
        return []
    found, last = [], None
    for at, ((kind, text, _), link) in enumerate(zip(blocks, _links(blocks), strict=False)):
        if kind in THOUGHTS and (sealed := _SEAL.match(text)):
            if sealed[1] == link and last in (None, sealed[2]):
                last = sealed[3]
            else:
                found.append(at)
    return found


def refuses(model):
    return bool(re.search(r"claude-\w+-5[-.][1-9]", model))


def drops(model):
    return bool(re.search(r"gpt-6\.[2-9]", model))
