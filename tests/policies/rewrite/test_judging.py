import json

import pytest

from trimtab.policies.conversation import Item, Kind
from trimtab.policies.rewrite.judging import describe_turns
from trimtab.policies.steps import split_turns

TOKEN = "ghp_" + "a1B2c3D4e" * 4


@pytest.mark.parametrize(
    ("request_text", "arguments", "secret"),
    [
        (f"{'word ' * 137}{TOKEN}", {}, TOKEN[:15]),
        ("Log in.", {"user": "ann", "password": "Tr0ub4dor-x"}, "Tr0ub4dor-x"),
        ("Log in.", {"command": f"{'word ' * 60}{TOKEN}{' word' * 11}"}, TOKEN[-3:]),
    ],
    ids=["cut off", "without its name", "its end alone"],
)
def test_the_helper_model_gets_no_part_of_a_secret(request_text, arguments, secret):
    items = [
        Item(Kind.USER, request_text),
        Item(Kind.CALL, json.dumps(arguments), "1", "run"),
        Item(Kind.RESULT, "ok", "1"),
        Item(Kind.ASSISTANT, "Done."),
    ]
    _, described = describe_turns(items, split_turns(items, range(len(items))), None)
    assert secret not in described and "[redacted]" in described and described.endswith("Agent: Done.")
