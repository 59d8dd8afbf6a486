"""Shortens a new tool result, once, before its first trip upstream."""

from trimtab.policies.reduction.options import ReductionOptions
from trimtab.policies.reduction.output import Reduced, ToolOutput
from trimtab.policies.tokens import CountTokens

__all__ = ["PASSES", "Reduced", "ReductionOptions", "ToolOutput", "reduce_output"]

PASSES = ()


def reduce_output(output: ToolOutput, options: ReductionOptions, count: CountTokens, ref: str | None) -> Reduced | None:
    """The shorter form of a result, or None to send it as it is. Without a `ref` nothing is omitted."""
    return None
