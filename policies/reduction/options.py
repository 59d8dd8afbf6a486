"""The switches and thresholds of the reduction passes. The defaults are the lossless passes alone."""

from trimtab.policies.options import Options


class ReductionOptions(Options):
    pass
