"""Takes text out of the string literal that a client wrapped it in, for the model and the other passes to read.

Each level of wrapping doubles the backslashes. The text goes between two lines of backticks, where the literal was.
"""

import json
import re
from collections.abc import Iterator

from trimtab.policies.reduction.content import is_source
from trimtab.policies.reduction.draft import Draft, LosslessOptions
from trimtab.policies.reduction.json_tree import Object, Value, children, rewrite_documents, with_children, write
from trimtab.policies.reduction.purpose import Purpose

_LEVELS = 4
_MIN_ESCAPES = 6
_MOST_STRINGS = 4  # a document with more such strings is data, and not a wrapper
_FENCE = "```"
_NOTE = "\n[trimtab unescaped the JSON strings between backticks, and removed the spacing around them, in this copy]"

_SCRIPT_STATUS = ("Script completed", "Script running", "Script failed")
_COMMAND_KEYS = frozenset({'"wall_time_seconds"', '"output"'})

# How Python prints the text of an MCP result.
_CONTENT_OPENING = "TextContent(type='text', text="
_CONTENT = re.compile(r"""'[^'\\\n]*+(?:\\.[^'\\\n]*+)*+'|"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+\"""")
_BACKTICKS = re.compile(r"```+")
_PYTHON_ESCAPE = re.compile(r"\\(?:x[0-9a-f]{2}|u[0-9a-f]{4}|U00(?:0[0-9a-f]|10)[0-9a-f]{4}|.)")
_SIMPLE_ESCAPES = {"\\n": "\n", "\\t": "\t", "\\r": "\r", "\\\\": "\\", "\\'": "'", '\\"': '"'}
_HALF_CHARACTER = re.compile(r"[\ud800-\udfff\0]")


def unwrap(draft: Draft, options: LosslessOptions) -> str:
    if "\\" not in draft.text:
        return draft.text
    if draft.purpose is Purpose.READ:
        return _unwrap_commands(draft.text)
    is_wrapped = '"chunk_id"' in draft.text[:400] or _CONTENT_OPENING in draft.text[:200]
    if draft.purpose in (Purpose.SEARCH, Purpose.EXACT):
        # Anything but a client's own wrapper is what the agent asked to see.
        return _unwrap(draft.text, 1) if is_wrapped else draft.text
    text = _unwrap(draft.text, _LEVELS)
    if text is draft.text or draft.quotes_files():
        return draft.text
    # What a program printed as JSON must not seem to have been printed otherwise.
    return text if is_wrapped or '"exit_code"' in draft.text[:400] + draft.text[-400:] else text + _NOTE


def _unwrap_commands(text: str) -> str:
    """A file may itself be JSON with escapes in it, so only what Codex's script printed of a command is opened."""
    if not text.startswith(_SCRIPT_STATUS):
        return text
    return rewrite_documents(
        text, lambda start, end, value: _unwrap_json(value, end - start, 1) if _is_command_result(value) else None
    )


def _is_command_result(value: Value) -> bool:
    return isinstance(value, Object) and _COMMAND_KEYS.issubset(value.keys)


def _unwrap(text: str, levels: int) -> str:
    if not levels or text.count("\\") < _MIN_ESCAPES:
        return text
    if _CONTENT_OPENING in text[:200]:
        return _unwrap_content(text, levels)
    return rewrite_documents(text, lambda start, end, value: _unwrap_json(value, end - start, levels))


def _unwrap_content(text: str, levels: int) -> str:
    pieces, copied, at = [], 0, 0
    while (opening := text.find(_CONTENT_OPENING, at)) >= 0:
        if not (literal := _CONTENT.match(text, opening + len(_CONTENT_OPENING))):
            break
        at = literal.end()
        if _is_escaped(literal[0]) and (block := _block(_PYTHON_ESCAPE.sub(_unescaped, literal[0][1:-1]), levels)):
            pieces += [text[copied : literal.start()], block]
            copied = at
    return "".join([*pieces, text[copied:]])


def _unescaped(escape: re.Match[str]) -> str:
    return chr(int(escape[0][2:], 16)) if len(escape[0]) > 2 else _SIMPLE_ESCAPES.get(escape[0], escape[0])


def _unwrap_json(document: Value, size: int, levels: int) -> str | None:
    literals = list(_escaped_strings(document))
    if len(literals) > _MOST_STRINGS or 2 * sum(map(len, literals)) < size:
        return None
    try:
        blocks = {literal: block for literal in literals if (block := _block(json.loads(literal), levels))}
    except ValueError:
        return None

    def replaced(value: Value) -> Value:
        if isinstance(value, str):
            return blocks.get(value, value)
        return with_children(value, [replaced(item) for item in children(value)])

    return write(replaced(document)) if blocks else None


def _escaped_strings(value: Value) -> Iterator[str]:
    for item in children(value):
        if not isinstance(item, str):
            yield from _escaped_strings(item)
        elif _is_escaped(item):
            yield item


def _is_escaped(literal: str) -> bool:
    return literal.count("\\") >= _MIN_ESCAPES


def _block(text: str, levels: int) -> str | None:
    if _HALF_CHARACTER.search(text):
        return None  # providers refuse these unless they are escaped
    if not is_source(text):
        text = _unwrap(text, levels - 1)
    fence = max((run[0] + "`" for run in _BACKTICKS.finditer(text)), key=len, default=_FENCE)
    return f"{fence}\n{text}\n{fence}"
