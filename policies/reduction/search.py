"""Search results in the form `path:12:text`, with context lines as `path-13-text`."""

import re
from collections import Counter, defaultdict
from itertools import groupby

from pydantic import Field

from trimtab.policies.reduction.content import is_diff, tells_of_error
from trimtab.policies.reduction.draft import Draft, LosslessOptions, ShorteningOptions, fair_share
from trimtab.policies.reduction.outliers import among_lines
from trimtab.policies.reduction.purpose import Purpose

_HINT = re.compile(r":\d{1,9}:")
# A sign before the path makes it a line of a diff.
_MATCH = re.compile(r"(?![-+<>])((?:[A-Za-z]:)?[^\s:]{1,300}+):\d{1,9}:")
_PATH = re.compile(r"[/\\][^/\\]*[A-Za-z]|\.[A-Za-z]")
_CONTEXT = re.compile(r"-(?=\d{1,9}-)")
_HEADING = re.compile(r" \(\d+ lines\):$")
_GAP = "--"
_MOST_NAMED_FILES = 100


class SearchPathOptions(LosslessOptions):
    enabled: bool = False  # `path:12` can then no longer be copied from one line
    min_saved_chars: int = Field(default=60, ge=1, description="The least that a heading must save.")


def group_by_path(draft: Draft, options: SearchPathOptions) -> str:
    """Neighbouring lines of one file go under a heading, so that its path is written once, and whole."""
    if not _HINT.search(draft.text) or draft.purpose is Purpose.EXACT or is_diff(draft.text):
        return draft.text
    lines = draft.text.split("\n")
    if " lines):" in draft.text and any(map(_HEADING.search, lines)):
        return draft.text
    shown: list[str] = []
    for path, run in groupby(zip(_paths(lines), lines, strict=True), key=lambda pair: pair[0]):
        group = [line for _, line in run]
        if len(path) * (len(group) - 1) < options.min_saved_chars or not path:
            shown += group
        else:
            shown.append(f"{path} ({len(group)} lines):")
            shown += [line if line == _GAP else line[len(path) + 1 :] for line in group]
    return "\n".join(shown)


def is_search(draft: Draft) -> bool:
    """Compilers write their errors in the same form, and those are not to be thinned out."""
    if not _HINT.search(draft.text) or is_diff(draft.text):
        return False
    lines = draft.text.split("\n")
    found = [line for line, path in zip(lines, _paths(lines), strict=True) if path]
    if 2 * len(found) < len(lines):
        return False
    return draft.purpose is Purpose.SEARCH or 10 * sum(map(tells_of_error, found[:1_000])) < len(found[:1_000])


def shorten_search(draft: Draft, options: ShorteningOptions) -> str:
    """Each file keeps its first lines, since which files match says more than a hundredth match. Odd lines stay."""
    if not is_search(draft):
        return draft.text
    lines = draft.text.split("\n")
    paths = _paths(lines)
    sizes: defaultdict[str, int] = defaultdict(int)
    for path, line in zip(paths, lines, strict=True):
        sizes[path] += len(line) - len(path) if path else 0
    odd = among_lines(line[len(path) :].lstrip(":-0123456789") for path, line in zip(paths, lines, strict=True)).odd
    budget = options.keep_chars
    share, spent = fair_share(sizes.values(), budget), 0
    used: Counter[str] = Counter()
    missing: Counter[str] = Counter()
    shown, gone = [], []
    for at, (path, line) in enumerate(zip(paths, lines, strict=True)):
        fits = used[path] <= share and spent < 2 * budget and len(line) < budget
        if not path or fits or at in odd or (draft.purpose is not Purpose.SEARCH and tells_of_error(line)):
            spent += min(len(line), budget) - (len(path) if used[path] else 0)
            used[path] += len(line) - len(path)
            shown.append(line)
        else:
            missing[path] += 1
            gone.append(at)
            last_gap = len(shown)
    if not gone:
        return draft.text
    what = f"{len(gone)} of {sum(map(bool, paths))} result lines, in {len(missing)} files"
    named = ", ".join(f"{path} ({count})" for path, count in missing.most_common(_MOST_NAMED_FILES))
    shown.insert(last_gap, f"{draft.marker(what, gone[0], gone[-1])}\nMost are in: {named}")
    return "\n".join(shown)


def _paths(lines: list[str]) -> list[str]:
    """The file of each line, or "". A path may hold dashes, so a context line counts only if its file has a match."""
    paths = [match[1] if (match := _MATCH.match(line)) else "" for line in lines]
    known = {path for path in set(paths) if _PATH.search(path)}
    for at, line in enumerate(lines):
        if paths[at] in known:
            continue
        if line == _GAP:
            paths[at] = paths[at - 1] if at else ""
        else:
            starts = (line[: dash.start()] for dash in _CONTEXT.finditer(line, 0, 320)) if "-" in line else ()
            paths[at] = next((start for start in starts if start in known), "")
    return paths
