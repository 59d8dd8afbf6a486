"""What stands for omitted work: a true account of each call, and what it takes to fetch the rest again."""

import json
import re
from collections.abc import Sequence
from typing import Any

from trimtab.policies.authors import is_refusal
from trimtab.policies.commands import unescaped
from trimtab.policies.conversation import Item, estimate_tokens
from trimtab.policies.markers import ref_of, short_marker
from trimtab.policies.reduction.content import tells_of_error
from trimtab.policies.reduction.purpose import Purpose, purpose_of_call
from trimtab.policies.rewrite.step_index import Action
from trimtab.policies.terms import excerpt

LONG_VALUE_CHARACTERS, VALUE_START_CHARACTERS = 400, 160
LINE_CHARACTERS = 120
LISTED_FILES = 40

_EXIT = re.compile(r"(?:exit(?:ed)?(?: with)?[ _]code|returncode)\W{1,4}(-?\d{1,3})\b", re.IGNORECASE)
_FILE_HEADER = re.compile(r"\*\*\* (?:Update|Add|Delete) File: (?:(?!\\n)[^\n\"]){1,300}")
_RUNNING = re.compile(r'(?:Process running with session ID |"wall_time_seconds":[\d.e-]+,"session_id":)(\d+)')
_SCRIPTED_COMMAND = re.compile(r'\bcmd"?: ?"((?:[^"\\]|\\.){1,1000})')
_COLOUR = re.compile(r"(?:\x1b|\\u001b)\[[\d;]*m|\\r$")
_ENVELOPE = re.compile(r'\{"chunk_id":[^{}\n]{0,200}?"output":"')
_WORDS = re.compile(r"[^\W\d]{2}")
_WRAPPER = re.compile(
    r"</\w+>|<output>$|<returncode>|Shell cwd was reset|Output:$|Wall time|Chunk ID:|Original token count:"
    r"|Script completed$|Process (?:exited|running) with|Exit code:? -?\d+$"
)
_LOOKING_TOOL = re.compile(r"(?:^|[_.-])(?:read|view|grep|glob|search|find|list|ls|cat)(?:$|[_-]|file)", re.IGNORECASE)
_TURNED_DOWN = re.compile(
    r"failed|not found|no replacement|could not|cannot|denied|timed out|no such file",
    re.IGNORECASE,
)


def result_note(items: Sequence[Item], call: Item | None, at: int) -> str:
    result = items[at]
    purpose = purpose_of_call(call) if call else Purpose.UNKNOWN
    looks = purpose in (Purpose.READ, Purpose.SEARCH) and call is not None and not call.changed_files
    lines = unescaped(result.text).count("\n") + 1
    size = f"{lines} line{'s' * (lines > 1)}{' and an image' * bool(result.images)}"
    what = "an image" if result.images and not result.text else f"this result ({size})"
    # A call that may do more than look must not be made again for its output's sake.
    repeatable = looks and call is not None and not call.commands and _LOOKING_TOOL.search(call.name) is not None
    ending = "" if repeatable else outcome_of(result, quotes=not looks)
    return short_marker(what, ref_of(items, at, at + 1), repeatable) + (f"\n{ending}" if ending else "")


def outcome_of(result: Item, quotes: bool = True) -> str:
    """How a call ended, in the result's own words: its exit code, its first error if it failed, and its last line."""
    text = unescaped(result.text)
    code = _exit_code(text, anywhere=quotes)
    status = f"Exit code {code}." if code is not None and (quotes or code) else ""
    if code is None and (running := _RUNNING.search(text, 0, 300)):
        status = f"Still running, as session {running[1]}."
    lines = [line for line in _ENVELOPE.sub("", text).split("\n") if _WORDS.search(line) and not _WRAPPER.match(line)]
    if not lines or not (quotes or status):
        return status
    error = next(filter(tells_of_error, lines[:-1]), "") if result.failed and code != 0 else ""
    first = f"First error: {_quoted(error)}" if error else ""
    return " ".join(filter(None, (status, first, "Last line:" * (len(lines) > 1), _quoted(lines[-1]))))


def _exit_code(text: str, anywhere: bool) -> int | None:
    """Agents state it at the start, and some at the end."""
    stated = _EXIT.search(text, 0, 300) or (_EXIT.search(text, max(len(text) - 100, 0)) if anywhere else None)
    return int(stated[1]) if stated else None


def _quoted(line: str) -> str:
    return excerpt(_COLOUR.sub("", line[: 8 * LINE_CHARACTERS]), LINE_CHARACTERS)


def short_arguments(items: Sequence[Item], at: int) -> str:
    """JSON stays JSON, with the same keys. A long value keeps its start, and a patch the names of all its files."""
    ref = ref_of(items, at, at + 1)

    def shorten(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: shorten(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return [shorten(inner) for inner in value]
        if not isinstance(value, str) or len(value) <= LONG_VALUE_CHARACTERS:
            return value
        start = value[:VALUE_START_CHARACTERS]
        files = [header for header in _FILE_HEADER.findall(value) if header not in start]
        return "\n".join([f"{start}… {short_marker('the rest', ref)}", *files])

    try:
        return json.dumps(shorten(json.loads(items[at].text)), ensure_ascii=False, separators=(",", ":"))
    except (ValueError, RecursionError):
        return str(shorten(items[at].text))


def account(items: Sequence[Item], actions: Sequence[Action], most_tokens: int | None = None) -> list[str]:
    """Each call in a line, in order. Past `most_tokens`, the oldest are summed up by the files that they changed."""
    lines: list[str] = []
    for action in reversed(actions):
        lines.append(_line(items[action.call], items[action.result]))
        if most_tokens is not None and (most_tokens := most_tokens - estimate_tokens(lines[-1])) < 0:
            break
    if earlier := actions[: len(actions) - len(lines)]:
        done = (items[action.call] for action in earlier if not _mishap(items[action.call], items[action.result]))
        files = list(dict.fromkeys(path for call in done for path in call.changed_files))
        more = f" and {len(files) - LISTED_FILES} more" * (len(files) > LISTED_FILES)
        changed = f", which changed {', '.join(files[-LISTED_FILES:])}{more}" if files else ""
        lines.append(f"- {len(earlier)} earlier calls{changed}")
    return lines[::-1]


def _line(call: Item, result: Item) -> str:
    files = ", ".join(call.changed_files)
    if files and (not call.commands or _FILE_HEADER.search(call.text)):
        subject, success = files, "changed"
    else:
        subject = _ends("; ".join(call.commands or _SCRIPTED_COMMAND.findall(call.readable)) or call.readable)
        unclear = not _shows_file(call, result) and (result.failed or _RUNNING.search(result.text, 0, 300))
        success = f"changed {files}" if files else outcome_of(result) if unclear else "ok"
    return f"- {call.name or 'ran'} {subject}: {_mishap(call, result) or success}"


def _mishap(call: Item, result: Item) -> str:
    """What went wrong, if anything did. Where that is not sure, the result speaks for itself."""
    if is_refusal(result):
        return "refused by the user"
    if not result.is_error and (_shows_file(call, result) or _exit_code(result.text, anywhere=False) == 0):
        return ""
    if result.is_error or result.failed:
        return f"failed. {outcome_of(result)}"
    opening = excerpt(result.text.lstrip().partition("\n")[0], LINE_CHARACTERS)
    return f'it said "{opening}"' if _TURNED_DOWN.search(opening) else ""


def _shows_file(call: Item, result: Item) -> bool:
    """Which may well speak of errors."""
    return _LOOKING_TOOL.search(call.name) is not None and not call.commands and result.lines > 3


def _ends(text: str) -> str:
    """A path has its file's name at the end."""
    line = " ".join(text[:2_000].split())
    half = LINE_CHARACTERS * 2 // 3
    return line if len(line) <= 2 * half else f"{line[:half]} … {line[-half:]}"
