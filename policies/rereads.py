"""Recognising a second read. Some agents answer one by pointing to the first, which may have been omitted."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence

from trimtab.policies.commands import unescaped
from trimtab.policies.conversation import Item, Kind, digest, once_per_item
from trimtab.policies.rewrite.step_index import Action
from trimtab.policies.steps import calls_of

SAMPLES, SAMPLE_CHARACTERS = 6, 24
COMPARED = 100  # of the earlier calls about one subject, the latest. Otherwise each would be compared with all

_UNCHANGED = re.compile(r"(?:<[\w-]+>\s*)?(?:Wasted call\W+)?File unchanged since (?:your )?last read", re.IGNORECASE)


def first_reads(items: Sequence[Item], span: range) -> dict[int, int]:
    """For each result in `span` that points to an earlier one, where that is."""
    result = Kind.RESULT
    if not any(item.kind is result and _is_unchanged(item) for item in items[span.start : span.stop]):
        return {}
    found, latest = {}, dict[tuple[str, bytes], int]()
    for at, call in sorted(calls_of(items, range(span.stop)).items()):
        if not _is_unchanged(items[at]):
            latest[_request(call)] = at
        elif at in span and _request(call) in latest:
            found[at] = latest[_request(call)]
    return found


@once_per_item
def _is_unchanged(result: Item) -> bool:
    return _UNCHANGED.match(result.text) is not None


@once_per_item
def _request(call: Item) -> tuple[str, bytes]:
    """Whatever the order and spacing of its arguments."""
    try:
        return call.name, digest(json.dumps(json.loads(call.text), sort_keys=True))
    except (ValueError, RecursionError):
        return call.name, digest(call.text)


def possible_rereads(
    items: Sequence[Item], new: Sequence[Action], earlier: Iterable[Action]
) -> Iterator[tuple[Action, str, list[Action]]]:
    """Each new action that changes no file, its text, and the earlier ones with the same call or file."""
    if not (reads := [action for action in new if not items[action.call].changed_files]):
        return
    seen: dict[str, list[Action]] = {subject: [] for action in reads for subject in _subjects(items[action.call])}
    for action in earlier:
        for subject in _subjects(items[action.call]):
            if subject in seen:
                seen[subject].append(action)
    firsts = first_reads(items, range(reads[0].result, reads[-1].result + 1))
    for action in reads:
        about = (one for subject in _subjects(items[action.call]) for one in seen[subject][-COMPARED:])
        if alike := {one.result: one for one in about if one.result < action.result}:
            yield action, items[firsts.get(action.result, action.result)].text, list(alike.values())


@once_per_item
def _subjects(call: Item) -> frozenset[str]:
    return frozenset([call.text, *call.file_names])


def mostly_in(text: str, earlier: list[str]) -> bool:
    return share_in(text, earlier) > 0.5


def share_in(text: str, earlier: list[str]) -> float:
    """By the ends of some lines, since their numbers may have moved."""
    lines = [line[-SAMPLE_CHARACTERS:] for line in unescaped(text).split("\n") if len(line) > 1.5 * SAMPLE_CHARACTERS]
    samples = lines[:: len(lines) // SAMPLES + 1]
    return sum(any(sample in one for one in earlier) for sample in samples) / max(len(samples), 1)
