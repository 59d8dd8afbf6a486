"""The lines of a text, or the items of a collection, that are unlike the rest. No word has to be known for that.

Members are grouped by shape. One stands out if few share its shape, or if it has a rare value in a column where the
others of its shape agree. The first of every shape, and of every value in a column of few values, stands for the rest.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, groupby, zip_longest

from trimtab.policies.reduction.content import without_colours
from trimtab.policies.reduction.json_tree import Object, Value

Member = tuple[Hashable, Sequence[str]]  # its shape, and its value in each column

_RARE_SHARE, _LEAST_RARE, _MOST_RARE = 0.04, 2, 50
_IRREGULAR_SHARE = 0.25  # with this many members of rare shapes, a rare shape says nothing
_FREE_TEXT_SHARE = 0.1  # nor does a rare value, in a column with this many
_USUAL_SHARE = 0.1
_CONTRAST = 10  # how much commoner than a rare value the typical one is
_FEW_VALUES = 12

_WORD = re.compile(r"""[^\s"',;:=|()\[\]{}]+""")
_EDGE_CHARS, _FIRST_WORDS, _LAST_WORDS = 300, 40, 3
_MOST_DEPTH = 8


@dataclass(frozen=True, slots=True)
class Outliers:
    odd: set[int]
    usual: set[int]  # the members whose shape makes up much of the whole
    irregular: bool  # so many differ that the odd ones cannot be told


def among_lines(lines: Iterable[str]) -> Outliers:
    return _outliers(map(_line, lines))


def among_items(items: Iterable[Value]) -> Outliers:
    return _outliers(map(_item, items))


def _line(line: str) -> Member:
    """Runs of words count as one, so that messages of any length have the same shape."""
    line = without_colours(line if len(line) <= 2 * _EDGE_CHARS else f"{line[:_EDGE_CHARS]} {line[-_EDGE_CHARS:]}")
    words = _WORD.findall(line)
    opening = "" if line[:1].isalnum() else line[:1]
    shape = opening, *(is_word for is_word, _ in groupby(map(str.isalpha, words)))
    last = words[-_LAST_WORDS:]
    return shape, [*[""] * (_LAST_WORDS - len(last)), *last, *words[:_FIRST_WORDS]]


def _item(item: Value) -> Member:
    columns: defaultdict[str, set[str]] = defaultdict(set)
    for path, value in _leaves(item, "", _MOST_DEPTH):
        columns[path].add(value[:_EDGE_CHARS])
    return tuple(columns), [" ".join(sorted(values)) for values in columns.values()]


def _leaves(value: Value, path: str, depth: int) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield path, value
    elif depth and isinstance(value, Object):
        for key, inner in zip(value.keys, value.values, strict=True):
            yield from _leaves(inner, path[-_EDGE_CHARS:] + key[:_EDGE_CHARS], depth - 1)
    elif depth and isinstance(value, list):
        for inner in value:
            yield from _leaves(inner, path, depth - 1)


def _outliers(members: Iterable[Member]) -> Outliers:
    groups: defaultdict[Hashable, dict[int, Sequence[str]]] = defaultdict(dict)
    for at, (shape, cells) in enumerate(members):
        groups[shape][at] = cells
    total = sum(map(len, groups.values()))
    few = min(max(int(total * _RARE_SHARE), _LEAST_RARE), _MOST_RARE)
    odd: set[int] = set()
    rare: set[int] = set()
    usual: set[int] = set()
    for group in groups.values():
        places = list(group)
        if len(places) <= few:
            rare.update(places)
            continue
        odd.add(places[0])
        usual.update(places if len(places) >= total * _USUAL_SHARE else ())
        for column in zip_longest(*group.values(), fillvalue=""):
            filled = list(compress(places, column))  # a short line has no value in the later columns
            odd.update(filled[at] for at in _odd_values(list(filter(None, column))))
    irregular = len(rare) > total * _IRREGULAR_SHARE
    return Outliers(odd if irregular else odd | rare, usual, irregular)


def _odd_values(column: Sequence[str]) -> Iterator[int]:
    counts = Counter(column)
    examples = list(counts)
    if len(counts) > _FEW_VALUES:
        measures = sum(map(_is_figure, counts)) > len(counts) / 2
        forms = {value: _form(value, measures) for value in counts}
        column = [forms[value] for value in column]
        counts = Counter(column)
        examples = [value for value in counts if "0" not in value]  # a counter that gains a digit is no news
    if len(counts) <= min(_FEW_VALUES, len(column) // _CONTRAST):
        yield from map(column.index, examples)
    typical = sum(count * count for count in counts.values()) / max(len(column), 1)
    rare = {value for value, count in counts.items() if count <= typical / _CONTRAST}
    if rare and sum(counts[value] for value in rare) <= len(column) * _FREE_TEXT_SHARE:
        seen: Counter[str] = Counter()
        for at, value in enumerate(column):
            seen[value] += 1
            if value in rare and seen[value] <= _MOST_RARE:
                yield at


def _form(value: str, measures: bool) -> str:
    """Without what differs anyway: names, paths and ids. In a column of measures, a figure's length stays."""
    if measures and _is_figure(value):
        return "0" * len(value)
    return " ".join([word if word.isalpha() else "#" for word in _WORD.findall(value)])


def _is_figure(word: str) -> bool:
    return word.rstrip("%BKMGikmsdh").isdigit()
