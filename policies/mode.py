"""A mode: every policy's options, as one row of data."""

from pydantic import PositiveInt

from trimtab.policies.options import Options
from trimtab.policies.prose import ProseOptions
from trimtab.policies.reduction import ReductionOptions
from trimtab.policies.rewrite.options import EvictionOptions, KeepOptions
from trimtab.policies.stabilizer import StabilizerOptions


class Mode(Options):
    stabilizer: StabilizerOptions = StabilizerOptions()
    reduction: ReductionOptions = ReductionOptions()
    prose: ProseOptions = ProseOptions()
    keep: KeepOptions = KeepOptions()
    eviction: EvictionOptions = EvictionOptions()
    max_context: PositiveInt | None = None
