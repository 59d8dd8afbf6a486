"""A decision as its difference from an earlier one, so that storing it costs only what is new."""

from collections.abc import Mapping
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from trimtab.policies.decision import Decision, Head

Value = TypeVar("Value")


class Version(Struct, frozen=True, array_like=True):
    """Names one stored decision among those for the prefixes of a history."""

    length: int
    variant: bytes  # requests may share their history and differ in tools or system prompt
    revision: int


class Delta(Struct, omit_defaults=True):
    changed: Decision  # of its tables, only the new and changed entries
    parent: Version | None = None
    inherited: tuple[str, ...] = ()
    gone_edits: tuple[int, ...] = ()
    gone_additions: tuple[int, ...] = ()


_BULKY = {"head": Head(), "folds": (), "spaces": ()}


def difference(decision: Decision, earlier: Decision, parent: Version) -> Delta:
    same = {name: empty for name, empty in _BULKY.items() if getattr(decision, name) == getattr(earlier, name)}
    edits, gone_edits = _table_difference(decision.edits, earlier.edits)
    additions, gone_additions = _table_difference(decision.additions, earlier.additions)
    return Delta(
        replace(decision, edits=edits, additions=additions, **same), parent, tuple(same), gone_edits, gone_additions
    )


def applied(deltas: list[Delta], base: Decision) -> Decision:
    """The decision that these deltas, oldest first, make of `base`."""
    edits, additions, decision = dict(base.edits), dict(base.additions), base
    for delta in deltas:
        edits |= delta.changed.edits
        additions |= delta.changed.additions
        for at in delta.gone_edits:
            del edits[at]
        for at in delta.gone_additions:
            del additions[at]
        decision = replace(delta.changed, **{name: getattr(decision, name) for name in delta.inherited})
    return replace(decision, edits=edits, additions=additions)


def _table_difference(new: Mapping[int, Value], old: Mapping[int, Value]) -> tuple[dict[int, Value], tuple[int, ...]]:
    if new == old:
        return {}, ()
    changed = {at: value for at, value in new.items() if old.get(at) is not value and old.get(at) != value}
    return changed, tuple(old.keys() - new.keys())
