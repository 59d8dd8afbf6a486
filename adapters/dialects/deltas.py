"""Putting a streamed object together from its fragments."""

from typing import Any

from trimtab.adapters.dialects.jsontext import Json

_SAID_ONCE = ("role", "id", "type", "index", "format")  # some servers repeat these in every fragment


class _Text(list[str]):
    """A string that is still arriving. Joining once keeps a long reply linear."""


def accumulate(whole: Json, delta: Json) -> None:
    for name, value in settled(delta).items():
        known = whole.get(name)
        if isinstance(value, str) and name not in _SAID_ONCE:
            whole[name] = known = known if isinstance(known, _Text) else _Text()
            known.append(value)
        elif isinstance(value, dict):
            whole[name] = known = known if isinstance(known, dict) else {}
            accumulate(known, value)
        elif isinstance(value, list):
            whole[name] = known = known if type(known) is list else []
            _extend(known, value)
        elif known is None or known == "":
            whole[name] = value


def _extend(known: list[Any], more: list[Any]) -> None:
    """Entries with an index continue the entry that has the same one."""
    for entry in more:
        if not isinstance(entry, dict):
            known.append(entry)
            continue
        last = known[-1] if known and isinstance(known[-1], dict) else {}
        if "index" not in entry or (last.get("index"), last.get("type")) != (entry["index"], entry.get("type")):
            known.append(last := {})
        accumulate(last, entry)


def settled(value: Any) -> Any:
    if isinstance(value, _Text):
        return "".join(value)
    if isinstance(value, dict):
        return {name: settled(inner) for name, inner in value.items()}
    return list(map(settled, value)) if isinstance(value, list) else value
