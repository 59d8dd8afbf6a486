"""What a call ran, which files it was about, and whether its result says that it failed."""

import json
import re

from trimtab.policies.terms import is_path

EDGE_CHARACTERS = 400
NAMING_CHARACTERS = 1_000  # a call names its files before any content

_FAILURE = re.compile(
    r"exit(?:ed with)?[ _]code\W{0,3}[1-9]|<returncode>-?[1-9]|<tool_use_error>| [1-9]\d* failed"
    r"|\n(?:error|fatal|fail|traceback)"
)
_PATH_KEY = re.compile(r"(?:^|_)(?:file_?)?(?:path|file|filename)$", re.IGNORECASE)
_PATH = re.compile(r"(?<![\w./\\@:-])[\w./\\@:~-]{0,200}\w\.[A-Za-z][a-z0-9]{0,5}(?![\w(/\\-]|\.\w)")
_PATCHED = re.compile(r"\*\*\* (?:Update|Add|Delete) File: ((?:(?!\\n)[^\n\"]){1,300})")
_CHANGING_TOOL = re.compile(r"edit|write|create|replace|patch|insert|append|save|delete|remove", re.IGNORECASE)
_REDIRECTED = re.compile(
    r"(?:\s>>? ?|\btee (?:-a )?|\b(?:sed|perl) -\w{0,3}i\b[^|;&\n]{0,300}\s)[\"']?([\w./~-]+\.[A-Za-z]\w*)"
)
_HERE_DOCUMENT = re.compile(r"(<<-? ?[\"']?(\w+)[^\n]*)\n.*?(?:\n\2\b|\Z)", re.DOTALL)
_SHELL_BLOCK = re.compile(r"```(?:ba|z)?sh\n([^`]+)```")


def failed(result: str) -> bool:
    """Agents state the outcome at the start or the end of a result."""
    edges = result if len(result) <= 2 * EDGE_CHARACTERS else f"{result[:EDGE_CHARACTERS]} {result[-EDGE_CHARACTERS:]}"
    return _FAILURE.search(f"\n{edges}".lower()) is not None


def unescaped(result: str) -> str:
    """With real line ends. Some agents hand over a command's output as a string inside JSON."""
    return result.replace("\\n", "\n") if result.count("\\n") > result.count("\n") else result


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


def files_in_call(arguments: str, readable: str) -> tuple[str, ...]:
    named = _PATCHED.findall(readable) or _named_paths(arguments)
    found = named or (path for path in _PATH.findall(readable[:NAMING_CHARACTERS]) if is_path(path.replace("\\", "/")))
    return tuple(dict.fromkeys(found))


def files_changed_by(name: str, arguments: str, readable: str) -> tuple[str, ...]:
    if patched := _PATCHED.findall(readable):
        return tuple(dict.fromkeys(patched))
    if _CHANGING_TOOL.search(name) and '"view"' not in arguments[:100] and (named := _named_paths(arguments)):
        return tuple(named)
    return tuple(dict.fromkeys(_REDIRECTED.findall(_HERE_DOCUMENT.sub(r"\1", readable[:NAMING_CHARACTERS]))))


def file_name(path: str) -> str:
    return path.replace("\\", "/").rpartition("/")[2]


def _named_paths(arguments: str) -> list[str]:
    try:
        fields = json.loads(arguments).items()
    except (ValueError, AttributeError, RecursionError):
        return []
    return [value for key, value in fields if isinstance(value, str) and value and _PATH_KEY.search(key)]
