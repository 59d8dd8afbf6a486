"""What a call ran, and whether its result says that it failed."""

import json
import re

EDGE_CHARACTERS = 400

_FAILURE = re.compile(
    r"exit(?:ed with)?[ _]code\W{0,3}[1-9]|<returncode>-?[1-9]|<tool_use_error>| [1-9]\d* failed"
    r"|\n(?:error|fatal|fail|traceback)"
)
_SHELL_BLOCK = re.compile(r"```(?:ba|z)?sh\n([^`]+)```")


def failed(result: str) -> bool:
    """Agents state the outcome at the start or the end of a result."""
    edges = result if len(result) <= 2 * EDGE_CHARACTERS else f"{result[:EDGE_CHARACTERS]} {result[-EDGE_CHARACTERS:]}"
    return _FAILURE.search(f"\n{edges}".lower()) is not None


def commands_in_message(text: str) -> tuple[str, ...]:
    """For an agent without tool calls."""
    return tuple(command.strip() for command in _SHELL_BLOCK.findall(text))


def commands_in_call(arguments: str) -> tuple[str, ...]:
    if '"command"' not in arguments and '"cmd"' not in arguments:
        return ()
    try:
        values = json.loads(arguments)
        command = values.get("command") or values.get("cmd")
    except (ValueError, AttributeError, RecursionError):
        return ()
    command = " ".join(map(str, command)) if isinstance(command, list) else command
    return (command.strip(),) if isinstance(command, str) else ()
