"""The three formats as a provider sees them, written apart from the gateway's own dialects."""

import json
from itertools import count

from tests.support.wire import chat, messages, responses
from tests.support.wire.parts import Say, ToolCall, text_of

__all__ = ["DIALECTS", "PATHS", "Say", "ToolCall", "blocks", "events", "reply", "text_of", "tools_of"]

_FORMATS = {"chat": chat, "responses": responses, "messages": messages}
PATHS = {name: module.PATH for name, module in _FORMATS.items()}
DIALECTS = list(PATHS)
_serial = count(1)


def tools_of(body):
    first = body["input"][0] if isinstance(body.get("input"), list) and body["input"] else {}
    return body.get("tools") or first.get("tools") or []


def blocks(dialect, body):
    """The prompt as (kind, text, call id), in the order in which it is cached."""
    found = [
        ("tool", json.dumps({k: v for k, v in tool.items() if k != "cache_control"}), "") for tool in tools_of(body)
    ]
    if system := body.get("instructions") or body.get("system"):
        found.append(("system", text_of(system), ""))
    history = body[_FORMATS[dialect].HISTORY]
    for message in [{"role": "user", "content": history}] if isinstance(history, str) else history:
        found += _FORMATS[dialect].blocks(message)
    return found


def reply(dialect, say, prompt, tokens, cached):
    serial = next(_serial)
    calls = {f"call_{serial}_{at}": ToolCall(*call) for at, call in enumerate(say.calls)}
    return _FORMATS[dialect].reply(serial, say, calls, prompt, tokens, cached)


def events(dialect, body, usage=True):
    """A reply as a stream, with text and arguments in small fragments. Only Chat can leave its usage out."""
    return _FORMATS[dialect].events(body, usage)
