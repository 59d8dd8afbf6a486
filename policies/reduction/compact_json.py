"""JSON without its spacing, and with the keys of like objects written once. The outcome is JSON still."""

from collections import Counter
from typing import TypeGuard

from trimtab.policies.reduction.draft import Draft, LosslessOptions
from trimtab.policies.reduction.json_tree import (
    Object,
    Value,
    children,
    rewrite_documents,
    with_children,
    with_spacing_note,
    write,
)
from trimtab.policies.reduction.purpose import Purpose

# A table names its author and its real shape, or the model would write code against columns and rows.
_TABLE_KEYS = ('"trimtab"', '"columns"', '"rows"')
_TABLE_CHARS = 90  # what that heading costs


class JsonOptions(LosslessOptions):
    tables: bool = True


def compact_json(draft: Draft, options: JsonOptions) -> str:
    silent = False  # whether a document has changed in a way that does not show

    def compact(start: int, end: int, value: Value) -> str | None:
        nonlocal silent
        tabulates = options.tables and draft.text.find(_TABLE_KEYS[0], start, end) < 0
        written = write(_tabulate(value) if tabulates else value)
        # Without its call this may be a settings file, but hardly if it is made of records.
        if draft.purpose is Purpose.UNKNOWN and _TABLE_KEYS[0] not in written:
            return None
        silent |= len(write(value)) < end - start and not (tabulates and written.startswith("{" + _TABLE_KEYS[0]))
        return written

    text = rewrite_documents(draft.text, compact)
    if text == draft.text or draft.keeps_spelling():
        return draft.text
    return with_spacing_note(text) if silent else text


def _tabulate(value: Value) -> Value:
    if isinstance(value, str):
        return value
    return _table(value) or with_children(value, [_tabulate(item) for item in children(value)])


def _table(container: "list[Value] | Object") -> Object | None:
    """Objects with the commonest keys become rows, in place. Any other item stays as it is among them."""
    items = children(container)
    groups = [item for item in items if isinstance(item, list)]
    grouped = bool(groups) and len(groups) == len(items)
    if grouped:
        items = [item for group in groups for item in group]
    if len(items) < 2 or any(isinstance(item, list) for item in items):
        return None
    shapes = Counter(item.keys for item in items if _is_record(item))
    if not shapes:
        return None
    keys, count = shapes.most_common(1)[0]
    if count < 2 or 2 * count < len(items):
        return None
    records = [item for item in items if isinstance(item, Object) and item.keys == keys]
    columns = _columns(records, "")
    if count * _key_chars(columns) < sum(len(name) + 3 for name, _ in columns) + _TABLE_CHARS:
        return None
    cells = zip(*(values for _, values in columns), strict=True)

    def row(item: Value) -> Value:
        if isinstance(item, list):
            return [row(inner) for inner in item]
        if isinstance(item, Object) and item.keys == keys:
            return [_tabulate(cell) for cell in next(cells)]
        return _tabulate(item)

    shape = f"{'array' if isinstance(container, list) else 'object'} of {'arrays of ' * grouped}objects"
    names: list[Value] = [f'"{name}"' for name, _ in columns]
    rows = with_children(container, [row(item) for item in children(container)])
    return Object(_TABLE_KEYS, [f'"{shape} as a table"', names, rows])


def _is_record(value: Value) -> TypeGuard[Object]:
    """A dot in a column's name always means nesting, so keys with dots cannot be columns."""
    if not isinstance(value, Object):
        return False
    return 0 < len(value.keys) == len(set(value.keys)) and "." not in "".join(value.keys)


def _columns(records: list[Object], prefix: str) -> list[tuple[str, list[Value]]]:
    """Each column's name and cells. An object that has the same keys in every record is spread over columns."""
    columns = []
    for at, key in enumerate(records[0].keys):
        name, cells = prefix + key[1:-1], [record.values[at] for record in records]
        first = cells[0]
        if _is_record(first) and len(name) < 80:
            nested = [cell for cell in cells if isinstance(cell, Object) and cell.keys == first.keys]
            if len(nested) == len(cells):
                columns += _columns(nested, f"{name}.")
                continue
        columns.append((name, cells))
    return columns


def _key_chars(columns: list[tuple[str, list[Value]]]) -> int:
    """What a row saves over its object."""
    return sum(len(name.rpartition(".")[2]) + 3 for name, _ in columns)
