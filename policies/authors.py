"""Who wrote an item: a person, the agent that they run, or a tool."""

import re
from collections.abc import Mapping, Sequence

from trimtab.policies.conversation import Item, Kind
from trimtab.policies.steps import Turn

_TAGS = "tool_response|tool_result|tool_output|function_results?|observation"
# The opening of a wrapper, and the ending that it must have: text after a pasted output is a person's.
_WRAPPERS = [
    (re.compile(rf"\s*<({_TAGS})[ >]"), re.compile(rf"</({_TAGS})>\s*\Z")),
    (re.compile(r"\s*<returncode>-?\d+</returncode>"), re.compile(r"</output(_tail)?>\s*\Z")),
    (re.compile(r"The last command <command>"), re.compile(r"requiring interactive input\.\s*\Z")),
    (re.compile(r"Please always provide EXACTLY ONE action"), re.compile(r"this task after that\)\.\s*\Z")),
    (re.compile(r"EXECUTION RESULT of \[\w+\]:\n"), re.compile("")),
    (re.compile(r"exitcode: -?\d+ \(execution (succeeded|failed)\)\nCode output:"), re.compile("")),
]
_OPENING_TAG = re.compile(rf"<({_TAGS}|returncode)[ >]")
_WORDS_BETWEEN = re.compile(rf"</({_TAGS}|output)>\s*+[^<]")
_MOVING_CONTEXT = "<<<BEGIN_OPENCLAW_INTERNAL_CONTEXT>>>"
_COMPACTION = ("CONTEXT CHECKPOINT COMPACTION", "create a detailed summary of the conversation")
_AGENT_CONTEXT = ("# AGENTS.md instructions", "<environment_context>", "<user_instructions>")


def is_tool_output(text: str) -> bool:
    for opening, ending in _WRAPPERS:
        if (opened := opening.match(text)) and ending.search(text[-100:]):
            # Between two pasted outputs there may be a person's words.
            several = _OPENING_TAG.search(text, opened.end()) is not None
            return not (several and _WORDS_BETWEEN.search(text))
    return False


def is_transient(text: str) -> bool:
    """The client will move or remove this message, so it is no part of the history."""
    return text.startswith(_MOVING_CONTEXT)


def announces_compaction(headers: Mapping[str, str]) -> bool:
    return '"request_kind":"compaction"' in headers.get("x-codex-turn-metadata", "")


def asks_for_summary(text: str) -> bool:
    """The instruction with which an agent starts its own compaction."""
    return any(phrase in text[:1_000] for phrase in _COMPACTION)


def is_agent_context(text: str) -> bool:
    return text.startswith(_AGENT_CONTEXT)


def request_of(items: Sequence[Item], turn: Turn) -> Item:
    """The message that says what the user wants: agents put their own context before it."""
    said = [item for item in items[turn.first : turn.reply] if item.kind is Kind.USER and item.text]
    own = [item for item in said if not is_agent_context(item.text) and not item.text.startswith("<system-")]
    return (own or said or [items[turn.first]])[-1]
