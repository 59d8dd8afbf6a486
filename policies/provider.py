"""What a model costs, and how its provider caches."""

from typing import Literal

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from trimtab.policies.options import Options


class Rules(Options):
    """`read`, `write` and `output` are multiples of the price of an ordinary input token."""

    matching: Literal["prefix", "breakpoints"] = "prefix"
    marks: Literal["cache_control", "prompt_cache_breakpoint"] | None = None  # the field that sets a breakpoint
    read: NonNegativeFloat = 0.1
    write: PositiveFloat = 1.0
    long_write: PositiveFloat = 1.0  # where a request asks for the longer lifetime
    output: NonNegativeFloat = 5.0
    minimum: int = 1024  # shorter prompts are not cached
    lifetime: PositiveFloat | None = None  # idle seconds after which the cache counts as gone
    cache_key: bool = False  # takes `prompt_cache_key`
    late_system: bool = True  # takes a system message after the conversation has begun
    thinks: bool = False  # may answer with signed thinking that the request did not ask for
    dollars: NonNegativeFloat | None = None  # for a million ordinary input tokens
    window: PositiveInt | None = None  # the most input tokens

    def for_lifetime(self, asked: int | None) -> "Rules":
        longer = asked is not None and asked > (self.lifetime or 0)
        return self.model_copy(update={"lifetime": asked, "write": self.long_write}) if longer else self

    def without_cache(self) -> "Rules":
        return self.model_copy(update={"read": 1.0, "write": 1.0})
