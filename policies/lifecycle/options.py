"""The options of eviction."""

from pydantic import NonNegativeInt, PositiveInt

from trimtab.policies.options import Options


class EvictionOptions(Options):
    enabled: bool = False  # finished tasks leave when that pays, and all that leaves goes to long-term memory
    on_overflow: bool = False  # shrink, whatever the price, rather than exceed the window
    only_finished: bool = True  # off, a task also leaves while it is blocked or in use
    record_tokens: PositiveInt = 400  # for the records of one run of evicted tasks
    verbatim_tokens: NonNegativeInt = 600  # for the user's short messages among them
    phase_steps: PositiveInt = 20
    batch_turns: PositiveInt = 3  # how many turns the helper model judges at once
