"""Runs reduction as the gateway does."""

import json

from hypothesis import settings

from trimtab.policies.conversation import estimate_tokens
from trimtab.policies.reduction import PASSES, ReductionOptions, reduce_output
from trimtab.policies.reduction.purpose import ToolOutput

SPACING_NOTE = "\n[trimtab removed the spacing from the JSON in this copy]"
REF = "7:0a1b"
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=150)


def only(*names, **thresholds):
    tables = {each.name: {"enabled": False} for each in PASSES}
    return ReductionOptions(**tables | {name: {"enabled": True, **thresholds} for name in names})


EVERYTHING = ReductionOptions(
    **{each.name: {"enabled": True} for each in PASSES}
    | {name: {"enabled": True, "min_chars": 2_000, "keep_chars": 1_000} for name in ("long_json", "long_diff")}
    | {name: {"enabled": True, "min_chars": 2_000, "keep_chars": 1_000} for name in ("long_search", "long_log")}
)


def reduced(text, options=EVERYTHING, command="make", ref=REF):
    return reduce_output(ToolOutput(text, "shell", json.dumps({"command": command})), options, estimate_tokens, ref)


def shown(text, options=EVERYTHING, command="make", ref=REF):
    result = reduced(text, options, command, ref)
    return result.text if result else text
