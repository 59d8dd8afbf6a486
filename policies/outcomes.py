"""What a call ran, and whether its result says that it failed."""

import json
import re

from trimtab.policies.conversation import Item, Kind

EDGE_CHARACTERS = 400

_FAILURE = re.compile(
    r"(?:exit(?:ed with)?[ _]code\W{0,3}|<returncode>)-?[1-9]"
    r"|^(?:error|fatal|FAIL)|<tool_use_error>|^Traceback|\d failed",
    re.IGNORECASE | re.MULTILINE,
)
_SHELL_BLOCK = re.compile(r"```(?:ba|z)?sh\n([^`]+)```")


def failed(result: str) -> bool:
    """Agents state the outcome at the start or the end of a result."""
    return bool(_FAILURE.search(result[:EDGE_CHARACTERS]) or _FAILURE.search(result[-EDGE_CHARACTERS:]))


def commands_of(item: Item) -> list[str]:
    """The shell commands in a call, or in the message of an agent without tool calls."""
    if item.kind is Kind.ASSISTANT:
        return [command.strip() for command in _SHELL_BLOCK.findall(item.text)]
    if item.kind is not Kind.CALL or ('"command"' not in item.text and '"cmd"' not in item.text):
        return []
    try:
        arguments = json.loads(item.text)
        command = arguments.get("command") or arguments.get("cmd")
    except (ValueError, AttributeError, RecursionError):
        return []
    command = " ".join(map(str, command)) if isinstance(command, list) else command
    return [command.strip()] if isinstance(command, str) else []
