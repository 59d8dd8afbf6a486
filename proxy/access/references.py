"""Finding what, in a request's body, names an object that is stored at the provider."""

import json
from typing import Any

from trimtab.proxy.access.refusal import RefusedError

_REFERENCES = {
    "previous_response_id",
    "conversation",
    "file_id",
    "file_ids",
    "vector_store_ids",
    "container",
    "container_id",
    "skill_id",
}
# The caller's own vocabulary: schemas, and the arguments that a model gave to a tool.
_FREE_FORM = {"parameters", "input_schema", "output_schema", "input_examples", "schema", "metadata", "client_metadata"}
_REASONING = ("encrypted_content", "content")


def refuse_references(body: bytes) -> None:
    """Blocks. What cannot be read in exactly one way is refused too, since the provider might read it otherwise."""
    try:
        name = _reference_in(json.loads(body.decode("utf-8-sig"), object_pairs_hook=_unambiguous))
    except (ValueError, RecursionError) as error:
        raise RefusedError(
            400, "with the gateway's provider key, the body must be JSON that repeats no field"
        ) from error
    if name:
        raise RefusedError(
            403,
            f"{name} names something stored in the provider account that all tenants share: "
            "send the content itself, or use your own provider key",
        )


def _unambiguous(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise ValueError("a repeated field")
    return fields


def _reference_in(value: Any) -> str | None:
    if isinstance(value, list):
        return next(filter(None, map(_reference_in, value)), None)
    if not isinstance(value, dict):
        return None
    if value.get("type") == "reasoning" and value.get("id") and not any(map(value.get, _REASONING)):
        return "reasoning without encrypted_content"
    # An item of the history, a stored prompt or an earlier audio reply, given by its id alone.
    if value.get("type") == "item_reference" or (value.get("id") and not value.keys() & {"type", "role", "function"}):
        return "an id without content"
    for name, inner in value.items():
        if name in _FREE_FORM or (name == "input" and str(value.get("type")).endswith("tool_use")):
            continue
        asks_for_new = name == "container" and isinstance(inner, dict) and inner.get("type") == "auto"
        if inner and name.lower() in _REFERENCES and not asks_for_new:
            return str(name).lower()
        if found := _reference_in(inner):
            return found
    return None
