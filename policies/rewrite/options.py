"""The options of priced keep-last-N and of eviction."""

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from trimtab.policies.options import Options


class KeepOptions(Options):
    enabled: bool = False
    steps: PositiveInt = 4  # the newest steps always stay
    tokens: NonNegativeInt = 6_000  # and so do as many more as fit in this
    working_tokens: NonNegativeInt = 14_000  # for older steps that the work still draws on
    least_demand: PositiveFloat = 0.5  # what such a step needs; 1 is a file just read
    index_tokens: NonNegativeInt = 9_000
    least_name_demand: PositiveFloat = 0.15  # what a name needs for a place in the index
    patience: PositiveFloat = 3.0  # the rent paid must reach this multiple of the price
    recall_risk: float = Field(0.02, ge=0)  # expected cost of recalling a removed token, in input tokens
    least_saving: PositiveInt = 2_000


class EvictionOptions(Options):
    enabled: bool = False  # finished tasks leave when that pays, and all that leaves goes to long-term memory
    on_overflow: bool = False  # shrink, whatever the price, rather than exceed the window
    only_finished: bool = True  # off, a task also leaves while it is blocked or in use
    record_tokens: PositiveInt = 400  # for the records of one run of evicted tasks
    verbatim_tokens: NonNegativeInt = 600  # for the user's short messages among them
    phase_steps: PositiveInt = 20
    batch_turns: PositiveInt = 3  # how many turns the helper model judges at once
