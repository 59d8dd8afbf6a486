"""Shortens a new tool result, once, before its first trip upstream."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from trimtab.policies.conversation import CountTokens
from trimtab.policies.reduction.blobs import omit_blobs
from trimtab.policies.reduction.compact_json import compact_json
from trimtab.policies.reduction.diffs import shorten_diff
from trimtab.policies.reduction.draft import Draft, Reduced
from trimtab.policies.reduction.html import html_to_text
from trimtab.policies.reduction.lines import fold_repeats, unpad_line_numbers
from trimtab.policies.reduction.literals import unwrap
from trimtab.policies.reduction.logs import shorten_log
from trimtab.policies.reduction.long_json import shorten_json
from trimtab.policies.reduction.options import ReductionOptions
from trimtab.policies.reduction.purpose import Purpose, ToolOutput, purpose_of
from trimtab.policies.reduction.search import group_by_path, shorten_search
from trimtab.policies.reduction.terminal import clean_terminal

__all__ = ["PASSES", "Pass", "Reduced", "ReductionOptions", "ToolOutput", "is_file_read", "reduce_output"]

_MIN_CHARS = 120


@dataclass(frozen=True, slots=True)
class Pass:
    name: str  # also the name of its table in the options
    run: Callable[[Draft], str]
    omits: bool = False
    on_file_reads: bool = False
    in_place: bool = False  # adds no lines, so an unchanged number of lines means that none has moved


# The passes that omit come before those that repack, while the lines still have the numbers that recall knows.
PASSES = (
    Pass("wrappers", unwrap),
    Pass("terminal", clean_terminal, in_place=True),
    Pass("html", html_to_text, omits=True),
    Pass("blobs", omit_blobs, omits=True, in_place=True),
    Pass("long_json", shorten_json, omits=True),
    Pass("long_diff", shorten_diff, omits=True),
    Pass("long_search", shorten_search, omits=True),
    Pass("long_log", shorten_log, omits=True),
    Pass("compact_json", compact_json),
    Pass("search_paths", group_by_path),
    Pass("repeats", fold_repeats),
    Pass("line_numbers", unpad_line_numbers, on_file_reads=True),
)


def is_file_read(output: ToolOutput) -> bool:
    """Whether the result shows a file that the agent may go on to edit."""
    return purpose_of(output) is Purpose.READ


def reduce_output(output: ToolOutput, options: ReductionOptions, count: CountTokens, ref: str | None) -> Reduced | None:
    """The shorter form of a result, or None to send it as it is. Without a `ref` nothing is omitted."""
    if len(output.text) < _MIN_CHARS:
        return None
    purpose = purpose_of(output)
    usable = [each for each in PASSES if each.on_file_reads or purpose is not Purpose.READ]
    enabled = [each for each in usable if getattr(options, each.name).enabled]
    lossless = [each for each in enabled if not each.omits]
    packed = _run(lossless, Draft(output.text, purpose, options, ""), count)
    if ref is None:
        return packed
    # What is small enough once it is repacked loses nothing.
    size = len(packed.text if packed else output.text)
    due = [each for each in enabled if not each.omits or size >= getattr(options, each.name).min_chars]
    if len(due) == len(lossless):
        return packed
    cut = _run(due, Draft(output.text, purpose, options, ref), count)
    return cut if cut and (not packed or sum(cut.saved.values()) > sum(packed.saved.values())) else packed


def _run(passes: Sequence[Pass], draft: Draft, count: CountTokens) -> Reduced | None:
    saved: dict[str, int] = {}
    tokens, omits = None, False
    for each in passes:
        if each.omits and len(draft.text) < getattr(draft.options, each.name).min_chars:
            continue
        text = each.run(draft)
        if text == draft.text:
            continue
        tokens = count(draft.text) if tokens is None else tokens
        if (left := count(text)) < tokens:
            saved[each.name], tokens, omits = tokens - left, left, omits or each.omits
            draft.same_lines &= each.in_place and text.count("\n") == draft.text.count("\n")
            draft.text = text
    return Reduced(draft.text, saved, omits) if saved else None
