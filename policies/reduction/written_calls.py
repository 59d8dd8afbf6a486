"""The calls of an agent that writes them into the model's message, where others have a field for them."""

import ast
import re

from trimtab.policies.authors import LISTED_CALLS

_TOOL_TAG = re.compile(r"<([a-z]{1,32}_\w{1,32})>(?=\s*<\w)")
_ARGUMENT_TAG = re.compile(r"<(\w{1,64})>")


def calls_in(message: str) -> list[tuple[str, object]]:
    """The name and the arguments of each."""
    return _listed(message.rpartition(LISTED_CALLS)[2]) if LISTED_CALLS in message else _tagged(message)


def _listed(literal: str) -> list[tuple[str, object]]:
    """smolagents prints a Python list."""
    try:
        return [(str(call["function"]["name"]), call["function"]["arguments"]) for call in ast.literal_eval(literal)]
    except (ValueError, SyntaxError, TypeError, LookupError, RecursionError, MemoryError):
        return []


def _tagged(message: str) -> list[tuple[str, object]]:
    """Cline has a tag for the tool, around a tag for each argument."""
    calls: list[tuple[str, object]] = []
    at = 0
    while tool := _TOOL_TAG.search(message, at):
        at = _closing(message, tool)
        calls.append((tool[1], _arguments(message[tool.end() : at])))
    return calls


def _arguments(body: str) -> list[dict[str, str]]:
    arguments, at = [], 0
    while argument := _ARGUMENT_TAG.search(body, at):
        at = _closing(body, argument)
        arguments.append({argument[1]: body[argument.end() : at].strip()})
    return arguments


def _closing(text: str, tag: re.Match[str]) -> int:
    end = text.find(f"</{tag[1]}>", tag.end())
    return len(text) if end < 0 else end
