"""Oversized JSON keeps its shape, the first and last items of each collection, and the items that report a failure."""

import json
import re

from trimtab.policies.markers import marker
from trimtab.policies.reduction.content import tells_of_error
from trimtab.policies.reduction.draft import Draft, ShorteningOptions
from trimtab.policies.reduction.json_tree import Object, Value, children, rewrite_documents, with_children, write

_ITEM_LIMITS = (400, 200, 100, 50, 25, 12, 6, 3)
_MOST_FIELDS = 60  # an object with more keys is a collection, and not a record
_CHARS_PER_ITEM, _LEAST_STRING_CHARS = 40, 500
_OUTCOME_KEY = re.compile(r"status|state|level|result|outcome|conclusion|severity", re.IGNORECASE)
_BAD_OUTCOME = re.compile(r'"(?:err|fail|fatal|critical|crash|timed)|[45]\d\d$', re.IGNORECASE)
_ERROR_KEYS = {'"error"', '"errors"', '"exception"', '"traceback"', '"stderr"', '"isError"', '"failed"'}
_SUCCESS_KEYS = {'"ok"', '"success"', '"passed"'}
_NOTHING: tuple[Value, ...] = ("null", "false", '""', "0", [])
_WHOLE_CHARACTERS = re.compile(r"(?:[^\\]|\\u[dD][89abAB]..\\u....|\\u(?![dD][89abAB])....|\\[^u])*")


def shorten_json(draft: Draft, options: ShorteningOptions) -> str:
    def shorten(start: int, end: int, value: Value) -> str | None:
        if end - start < options.min_chars or len(written := write(value)) <= options.keep_chars:
            return None
        whole = len(written)
        for limit in _ITEM_LIMITS:
            if len(written := write(_cut(value, limit, draft.ref))) <= options.keep_chars:
                break
        return written if len(written) < whole else None

    text = rewrite_documents(draft.text, shorten)
    return draft.text if text is draft.text or draft.quotes_files() else text


def _cut(value: Value, limit: int, ref: str) -> Value:
    if isinstance(value, str):
        return _cut_string(value, max(limit * _CHARS_PER_ITEM, _LEAST_STRING_CHARS), ref)
    items = children(value)
    keys = value.keys if isinstance(value, Object) else ("",) * len(items)
    if len(items) <= (max(limit, _MOST_FIELDS) if isinstance(value, Object) else limit):
        cut = [item if key in _ERROR_KEYS else _cut(item, limit, ref) for key, item in zip(keys, items, strict=True)]
        return with_children(value, cut)
    last = len(items) - 1
    kept = [at for at, item in enumerate(items) if at < limit - 1 or at == last or _failed(keys[at], item)]
    names = [keys[at] for at in kept]
    cut = [items[at] if keys[at] in _ERROR_KEYS else _cut(items[at], limit, ref) for at in kept]
    if missing := len(items) - len(kept):
        names.insert(limit - 1, '"..."')
        cut.insert(limit - 1, json.dumps(marker(f"{missing} of {len(items)} items", ref)))
    return cut if isinstance(value, list) else Object(tuple(names), cut)


def _cut_string(spelling: str, most: int, ref: str) -> str:
    if len(spelling) < 2 * most or not spelling.startswith('"'):
        return spelling
    if tells_of_error(spelling[-_LEAST_STRING_CHARS:].replace("\\n", " ")):
        return spelling  # a log, with its verdict at the end
    start = _WHOLE_CHARACTERS.match(spelling, 0, most)
    kept = start[0] if start else '"'
    return kept + json.dumps(marker(f"{len(spelling) - len(kept) - 1} more characters", ref))[1:]


def _failed(key: str, value: Value, levels: int = 3) -> bool:
    if key in _ERROR_KEYS and value not in _NOTHING:
        return True
    if isinstance(value, Object):
        fields = zip(value.keys, value.values, strict=True)
        return levels > 0 and any(_failed(name, item, levels - 1) for name, item in fields)
    if not key or not isinstance(value, str):
        return False
    return (key in _SUCCESS_KEYS and value == "false") or bool(_BAD_OUTCOME.match(value) and _OUTCOME_KEY.search(key))
