"""Oversized JSON keeps its shape, the first and last items of each collection, and those that are odd or failed."""

import json
import re
from dataclasses import dataclass, field

from trimtab.policies.markers import marker
from trimtab.policies.reduction.draft import Draft, ShorteningOptions
from trimtab.policies.reduction.json_tree import Object, Value, children, rewrite_documents, with_spacing_note, write
from trimtab.policies.reduction.logs import shorten_lines
from trimtab.policies.reduction.outliers import among_items

_ITEM_LIMITS = (400, 200, 100, 50, 25, 12, 6, 3)
_MOST_FIELDS = 60  # an object with more keys is a collection, and not a record
_CHARS_PER_ITEM, _LEAST_STRING_CHARS = 40, 500
_OUTCOME_KEY = re.compile(r"status|state|level|result|outcome|conclusion|severity", re.IGNORECASE)
_BAD_OUTCOME = re.compile(r'"(?:err|fail|fatal|critical|crash|timed)|[45]\d\d$', re.IGNORECASE)
_ERROR_KEYS = {'"error"', '"errors"', '"exception"', '"traceback"', '"stderr"', '"isError"', '"failed"'}
_SUCCESS_KEYS = {'"ok"', '"success"', '"passed"'}
_NOTHING: tuple[Value, ...] = ("null", "false", '""', "0", [])
_HALF_CHARACTER = re.compile(r"[\ud800-\udfff]")


def shorten_json(draft: Draft, options: ShorteningOptions) -> str:
    indented = False

    def shorten(start: int, end: int, value: Value) -> str | None:
        nonlocal indented
        if end - start < options.min_chars or len(written := write(value)) <= options.keep_chars:
            return None
        whole, cutter = len(written), _Cutter(draft)
        for limit in _ITEM_LIMITS:
            if len(written := write(cutter.cut(value, limit))) <= options.keep_chars:
                break
        if len(written) >= whole:
            return None
        indented |= draft.text.find("\n", start, end) >= 0
        return written

    text = rewrite_documents(draft.text, shorten)
    if text is draft.text or draft.quotes_files():
        return draft.text
    return with_spacing_note(text) if indented else text


@dataclass
class _Cutter:
    """Cuts one document, to ever smaller limits."""

    draft: Draft
    odd: dict[int, set[int]] = field(default_factory=dict)  # by the identity of the collection

    def cut(self, value: Value, limit: int) -> Value:
        if isinstance(value, str):
            return self._cut_string(value, max(limit * _CHARS_PER_ITEM, _LEAST_STRING_CHARS))
        items = children(value)
        keys = value.keys if isinstance(value, Object) else ("",) * len(items)
        kept = list(range(len(items)))
        if len(items) > (max(limit, _MOST_FIELDS) if isinstance(value, Object) else limit):
            if id(value) not in self.odd:
                failed = {at for at in kept if _failed(keys[at], items[at])}
                self.odd[id(value)] = failed | among_items(items).odd
            kept = sorted({*range(limit - 1), len(items) - 1} | self.odd[id(value)])
        names = [keys[at] for at in kept]
        cut = [self.cut(items[at], _ITEM_LIMITS[0] if keys[at] in _ERROR_KEYS else limit) for at in kept]
        if missing := len(items) - len(kept):
            names.insert(limit - 1, '"..."')
            cut.insert(limit - 1, json.dumps(marker(f"{missing} of {len(items)} items", self.draft.ref)))
        return cut if isinstance(value, list) else Object(tuple(names), cut)

    def _cut_string(self, spelling: str, most: int) -> str:
        """It may hold a log, so it is shortened as one."""
        if len(spelling) < 2 * most or not spelling.startswith('"'):
            return spelling
        try:
            whole = json.loads(spelling)
        except ValueError:
            return spelling
        text = shorten_lines(Draft(whole, self.draft.purpose, self.draft.ref, same_lines=False), most)
        escapes = spelling.isascii() or _HALF_CHARACTER.search(text) is not None
        return spelling if text == whole else json.dumps(text, ensure_ascii=escapes)


def _failed(key: str, value: Value, levels: int = 3) -> bool:
    if key in _ERROR_KEYS and value not in _NOTHING:
        return True
    if isinstance(value, Object):
        fields = zip(value.keys, value.values, strict=True)
        return levels > 0 and any(_failed(name, item, levels - 1) for name, item in fields)
    if not key or not isinstance(value, str):
        return False
    return (key in _SUCCESS_KEYS and value == "false") or bool(_BAD_OUTCOME.match(value) and _OUTCOME_KEY.search(key))
