"""Who wrote an item: a person, the agent that they run, or a tool."""

import re
from collections.abc import Mapping, Sequence

from trimtab.policies.conversation import Item, Kind, once_per_item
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

_ASKS_THE_USER = re.compile(
    r"(?:^|[_.-])ask(?:$|[_-]|[A-Z])|^Ask|(?i:user_?(?:input|question|feedback|reply)|human|clarif|elicit|approval|confirm)"
)
_QUOTES_THE_USER = re.compile(
    r"\buser(?:'s)? (?:has )?(?:said|answered|replied|responded|sent|provided|approved|chose|feedback|message:)"
    r"|<feedback>|<user_message>",
    re.IGNORECASE,
)
_REFUSAL = re.compile(
    r"\buser (?:has )?(?:rejected|denied|declined|doesn't want)"
    r"|(?:rejected|denied|declined|cancell?ed) by (?:the )?user",
    re.IGNORECASE,
)
_SIGNS_OF_THE_USER = ("user ", "user's ", "by user", "the user", "<feedback>", "<user_message>")  # in all of the above
_APPENDED = re.compile(r"<(?:system-reminder>|feedback>\n)(?:(?!<system-reminder>).){0,400}", re.DOTALL)
_SCRIPTED_TOOL = re.compile(r"\btools\.(\w+)\(")  # Codex calls its tools from a script

LISTED_CALLS = "Calling tools:\n"  # smolagents ends the model's message with this and a list
_OBSERVATION = re.compile(r"(?:Call id: \S+\n)?(?:Observation|Error):\n")
# These two need no call before them to be known. A reply that could not be parsed has none.
_CODE_OUTPUT = re.compile(r"Observation:\nExecution logs:\n.*Last output from code snippet:\n[^\n]*", re.DOTALL)
_RETRY = "If you have retried several times, try a completely different approach.\n"
# smolagents joins what follows an observation to it, in the same part.
_JOINED_REQUEST = re.compile(r"\n(?:New task:\n|Based on the above, please provide|Now write your updated facts)")

_RESULT_HEADER = re.compile(r"\[[a-z]+_\w+(?: .*?)?\] Result:(?:\n|\Z)", re.DOTALL)  # Cline's
_DETAILS, _DETAILS_END = "<environment_details>", "</environment_details>"
_BESIDE_RESULT = re.compile(rf"\s*(?:{_DETAILS}|# (?:TODO LIST|task_progress) |Tool \[\w+\] was not executed)")
_PERSONS_WORDS = re.compile(r"<(?:feedback|answer|user_message|task)>|The user denied this operation")


def is_tool_output(text: str) -> bool:
    for opening, ending in _WRAPPERS:
        if (opened := opening.match(text)) and ending.search(text[-100:]):
            # Between two pasted outputs there may be a person's words.
            several = _OPENING_TAG.search(text, opened.end()) is not None
            return not (several and _WORDS_BETWEEN.search(text))
    return False


def lists_calls(item: Item) -> bool:
    return item.kind is Kind.ASSISTANT and item.text.endswith("}]") and LISTED_CALLS in item.text


def mark_results(parts: Sequence[Item], after_calls: bool) -> None:
    """Finds the tool output among the parts of a message from smolagents or Cline.

    A part that holds any of a person's words stays a person's. Stored conversations know all these parts as a user's,
    so they keep that key.
    """
    if any(part.kind is not Kind.USER for part in parts):
        return
    for part in _observation(parts, after_calls) or _headed_results(parts):
        part.kind, part.keyed_as = Kind.RESULT, Kind.USER


def _observation(parts: Sequence[Item], after_calls: bool) -> Sequence[Item]:
    """Screenshots come first. Whatever comes after the text belongs to a new task."""
    at = next((at for at, part in enumerate(parts) if not part.images), None)
    if at is None or not _OBSERVATION.match(text := parts[at].text) or _JOINED_REQUEST.search(text):
        return ()
    return parts[: at + 1] if after_calls or text.endswith(_RETRY) or _CODE_OUTPUT.fullmatch(text) else ()


def _headed_results(parts: Sequence[Item]) -> list[Item]:
    """A header and its body are one part or two. Screenshots and the agent's own reminders follow them."""
    has_details = any(part.text.endswith(_DETAILS_END) for part in parts)
    results: list[Item] = []
    at, follows = 0, False
    while at < len(parts):
        text = parts[at].text
        header = _RESULT_HEADER.match(text)
        alone = header is not None and header.end() == len(text)
        group = parts[at : at + 1 + alone]
        opens = len(group) == 2 or (header is not None and has_details)
        follows = opens or (follows and bool(parts[at].images or _BESIDE_RESULT.match(text)))
        follows = follows and not any(_PERSONS_WORDS.search(part.text) for part in group)
        results += group if follows else ()
        at += len(group)
    return results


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
    own = [item for item in said if is_persons(item)]
    if any(item.text.startswith(_DETAILS) for item in own):
        own = [item for item in own if _PERSONS_WORDS.search(item.text)]
    return (own or said or [items[turn.first]])[-1]


def is_users_answer(call: Item | None, result: Item) -> bool:
    """A tool's result that holds what the user said: an answer, a reason for a refusal, or a message in between."""
    return _quotes_the_user(result) or (call is not None and _asks_the_user(call))


@once_per_item
def _asks_the_user(call: Item) -> bool:
    return any(map(_ASKS_THE_USER.search, tools_called(call)))


@once_per_item
def _quotes_the_user(result: Item) -> bool:
    # An agent puts such words first, or behind the output in a tag of its own.
    quoting = "\n".join([result.text[:400], *_APPENDED.findall(result.text)])
    plain = quoting.isascii() and not any(map(quoting.lower().__contains__, _SIGNS_OF_THE_USER))
    return not plain and (is_refusal(result) or _QUOTES_THE_USER.search(quoting) is not None)


def reminders_behind(result: Item) -> str:
    """What the agent has added to a tool's output, which may be a message from the user."""
    start = result.text.find("<system-reminder>", 1)
    return f"\n\n{result.text[start:]}" if start > 0 else ""


def is_refusal(result: Item) -> bool:
    """The user did not let the call run."""
    return _REFUSAL.search(result.text, 0, 400) is not None


def tools_called(call: Item) -> set[str]:
    return set(_SCRIPTED_TOOL.findall(call.text) if call.name == "exec" else ()) or {call.name}


def is_persons(item: Item) -> bool:
    return item.kind is Kind.USER and not is_agent_context(item.text) and not item.text.startswith("<system-")


def turn_starts(items: Sequence[Item]) -> list[int]:
    """Where the user spoke to a model that had finished. Text that comes with tool results does not end its turn."""
    starts, user = [], Kind.USER
    for at in [at for at, item in enumerate(items) if item.kind is user]:
        kinds = (items[before].kind for before in reversed(range(at)))
        if next((kind for kind in kinds if kind is not Kind.SYSTEM), None) not in (user, Kind.RESULT):
            starts.append(at)
    return starts
