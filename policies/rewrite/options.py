"""The options of rewrites and of eviction."""

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from trimtab.policies.options import Options


class KeepOptions(Options):
    enabled: bool = False
    start_tokens: NonNegativeInt = 40_000  # nothing is omitted from a shorter history
    steps: PositiveInt = 4  # the newest steps always stay
    tokens: NonNegativeInt = 20_000  # and so do at least this many of the newest tokens
    working_tokens: NonNegativeInt = 8_000  # for older results that the work still draws on
    patience: PositiveFloat = 0.6  # the rent paid must reach this multiple of the price
    least_saving: PositiveInt = 2_000


class EvictionOptions(Options):
    enabled: bool = False  # finished tasks leave when that pays, and all that leaves goes to long-term memory
    on_overflow: bool = False  # shrink, whatever the price, rather than exceed the window
    only_finished: bool = True  # off, a task also leaves while it is blocked or in use
    record_tokens: PositiveInt = 400  # for the account of a run of steps that has to go to avoid overflow
    batch_turns: PositiveInt = 3  # how many turns the helper model judges at once
