"""A model's rules: what it costs, how its provider caches, and what it accepts.

A provider's quirk is a field of `Rules`, which config/providers.toml sets and a policy reads.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from fnmatch import fnmatchcase
from typing import Any, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from trimtab.policies.options import Options

_DATE = re.compile(r"-(\d{4}-\d\d-\d\d|\d{8})$")


class Feature(StrEnum):
    """Something that the gateway adds, and that an upstream may turn out to refuse."""

    CACHE_KEY = "cache_key"
    BREAKPOINTS = "breakpoints"
    LATE_SYSTEM = "late_system"
    USAGE = "usage"


@dataclass(frozen=True)
class FormatRules:
    """What a wire format allows, whatever the model."""

    breakpoint_field: str = ""
    late_system: bool = True  # unless the model's rules say otherwise
    cache_key: bool = True


class Rules(Options):
    """`read`, `write` and `output` are multiples of the price of an ordinary input token."""

    matching: Literal["prefix", "breakpoints"] = "prefix"
    breakpoint_field: str | None = Field(None, alias="marks")  # None where the model takes no breakpoints
    read: NonNegativeFloat = 0.1
    write: PositiveFloat = 1.0
    long_write: PositiveFloat = 1.0  # where a request asks for the longer lifetime
    output: NonNegativeFloat = 5.0
    minimum: int = 1024  # shorter prompts are not cached
    lifetime: PositiveFloat | None = None  # idle seconds after which the cache counts as gone
    cache_key: bool = False  # takes a key that routes requests to one cache
    late_system: bool = True  # takes a system message after the conversation has begun
    thinks: bool = False  # may answer with signed thinking that the request did not ask for
    dollars: NonNegativeFloat | None = None  # for a million ordinary input tokens
    window: PositiveInt | None = None  # the most input tokens

    def for_lifetime(self, asked: int | None) -> "Rules":
        longer = asked is not None and asked > (self.lifetime or 0)
        return self.model_copy(update={"lifetime": asked, "write": self.long_write}) if longer else self

    def without_cache(self) -> "Rules":
        return self.model_copy(update={"read": 1.0, "write": 1.0})


def find_rules(model: str, wire: FormatRules, shipped: Mapping[str, Any], own: Mapping[str, Rules]) -> Rules:
    """The model's family, then its entry by name, then what the user has set. `shipped` is providers.toml."""
    name = _DATE.sub("", model.rpartition("/")[2].lower())
    families = (family for family in shipped["families"] if any(fnmatchcase(name, one) for one in family["models"]))
    fields = {"late_system": wire.late_system} | next(families, {}) | shipped["models"].get(name, {})
    fields.pop("models", None)
    fields["cache_key"] = wire.cache_key and fields.get("cache_key", False)
    if chosen := own.get(model) or own.get(name):
        fields |= chosen.model_dump(exclude_unset=True, by_alias=True)
    rules = Rules(**fields)
    fits = rules.breakpoint_field == wire.breakpoint_field
    return rules if fits else rules.model_copy(update={"breakpoint_field": None})
