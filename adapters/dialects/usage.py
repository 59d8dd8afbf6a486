"""The token figures in a reply: reading them, and raising those that the client is told."""

from collections.abc import Callable
from typing import Any

from trimtab.adapters.dialects.jsontext import Json
from trimtab.policies.accounts.charges import Usage

_PROMPT_FIELDS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_BILLED_ON_TOP = ("compaction", "advisor_message")  # the iterations that the figures at the top leave out


def whole_number(holder: Any, *path: str) -> int | None:
    for name in path:
        holder = holder.get(name) if isinstance(holder, dict) else None
    return holder if isinstance(holder, int) and 0 <= holder < 2**31 else None


def dropped_reasoning(response: Json) -> int:
    """The blocks that the provider says it left out because their prefix had changed."""
    listed = response.get("input_transformations")
    entries = [entry for entry in listed if isinstance(entry, dict)] if isinstance(listed, list) else []
    return sum(
        str(entry.get("reason")).startswith("prefix") and entry.get("type") != "thinking_mismatch_allowed"
        for entry in entries
    )


def openai_usage(usage: Any, prompt: str, output: str, dropped: int = 0) -> Usage | None:
    total = whole_number(usage, prompt)
    if total is None:
        return None
    made = whole_number(usage, output) or 0
    # Some providers count reasoning in the total, and not in the output.
    made = max(made, (whole_number(usage, "total_tokens") or 0) - total)
    written = whole_number(usage, f"{prompt}_details", "cache_write_tokens")
    # A relay in front of Claude passes its figure on under Claude's name.
    written = whole_number(usage, "cache_creation_input_tokens") if written is None else written
    long = whole_number(usage, f"{prompt}_details", "cache_creation_token_details", "ephemeral_1h_input_tokens")
    return Usage(total, _openai_cached(usage, prompt), written, made, dropped, long)


def chat_usage(body: Json) -> Usage | None:
    return openai_usage(body.get("usage") or _first_choice(body).get("usage"), "prompt_tokens", "completion_tokens")


def _with_usage(holder: Json, change: Callable[[Json], Json]) -> Json:
    """A body or chunk with its usage changed, wherever that stands. The same object, if it has none."""
    if isinstance(holder.get("usage"), dict):
        holder = holder | {"usage": change(holder["usage"])}
    if isinstance((choice := _first_choice(holder)).get("usage"), dict):
        holder = holder | {"choices": [choice | {"usage": change(choice["usage"])}, *holder["choices"][1:]]}
    return holder


def _first_choice(body: Json) -> Json:
    """Moonshot has the usage there."""
    choices = body.get("choices")
    return choices[0] if isinstance(choices, list) and choices and isinstance(choices[0], dict) else {}


def anthropic_usage(usage: Json, dropped: int = 0) -> Usage | None:
    uncached, cached, written = (whole_number(usage, name) for name in _PROMPT_FIELDS)
    if uncached is None:
        return None
    listed = usage.get("iterations")
    iterations = [one for one in listed if isinstance(one, dict)] if isinstance(listed, list) else []
    asides = (anthropic_usage(one | {"iterations": None}) for one in iterations if one.get("type") in _BILLED_ON_TOP)
    return Usage(
        uncached + (cached or 0) + (written or 0),
        cached,
        written or 0,  # this format counts what is written apart from the ordinary input
        whole_number(usage, "output_tokens") or 0,
        dropped,
        whole_number(usage, "cache_creation", "ephemeral_1h_input_tokens"),
        readings=sum(one.get("type") == "message" for one in iterations) or 1,
        asides=tuple(filter(None, asides)),
        model=str(usage.get("model") or ""),
    )


def _openai_cached(usage: Any, prompt: str) -> int | None:
    places = ((f"{prompt}_details", "cached_tokens"), ("prompt_cache_hit_tokens",), ("cached_tokens",))
    return next((figure for place in places if (figure := whole_number(usage, *place)) is not None), None)


def with_more_cached(holder: Json, prompt: str, added: int) -> Json:
    """A body or chunk whose OpenAI usage has a longer prompt. The same object, where there is nothing to add."""
    return _with_usage(holder, lambda usage: _more_cached(usage, prompt, added)) if added else holder


def _more_cached(usage: Json, prompt: str, added: int) -> Json:
    if whole_number(usage, prompt) is None:
        return usage
    name = f"{prompt}_details"
    details = usage[name] if isinstance(usage.get(name), dict) else {}
    cached = _openai_cached(usage, prompt) or 0
    raised = _raised(usage, added, prompt, "total_tokens", "prompt_cache_hit_tokens", "cached_tokens")
    return raised | {name: details | {"cached_tokens": cached + added}}


def with_earlier_output(holder: Json, earlier: int, *names: str) -> Json:
    """The last round's usage, whose prompt size drives a client's compaction, with the output of all rounds."""
    return _with_usage(holder, lambda usage: _raised(usage, earlier, *names))


def _raised(usage: Json, added: int, *names: str) -> Json:
    return usage | {name: usage[name] + added for name in names if whole_number(usage, name) is not None}
