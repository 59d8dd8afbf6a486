"""What is quoted from a history for memory or the helper model has no secrets."""

import json

from trimtab.policies.conversation import Item, Kind
from trimtab.policies.decision import Decision
from trimtab.policies.memory.intake import cleaned
from trimtab.policies.rewrite.handover import handover
from trimtab.policies.rewrite.judging import describe_turns
from trimtab.policies.steps import split_turns

ITEMS = [
    Item(Kind.USER, "Deploy the shop.\npassword: Swordfish\nThen tell me."),
    Item(Kind.CALL, json.dumps({"user": "ana", "password": "opensesame"}), "1", "login"),
    Item(Kind.RESULT, "Welcome.", "1"),
    Item(Kind.ASSISTANT, "Deployed."),
    Item(Kind.USER, "Another matter entirely: translate every invoice into Portuguese, please."),
]


def test_memory_gets_none_in_a_calls_values_or_a_tasks_objective():
    left = handover(ITEMS, Decision(), Decision(length=len(ITEMS)), {}, whole_tasks=True)
    assert cleaned(left.turns[1].text) == "ana\n[redacted]\nWelcome."
    assert [cleaned(task.objective) for task in left.tasks] == ["Deploy the shop.\npassword: [redacted]\nThen tell me."]


def test_the_helper_model_gets_none_in_a_turn_that_it_judges():
    _, described = describe_turns(ITEMS, split_turns(ITEMS, range(len(ITEMS)))[:1], None)
    assert "login ana" in described and "Swordfish" not in described and "opensesame" not in described
