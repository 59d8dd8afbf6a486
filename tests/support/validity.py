"""Why a provider would answer 400. A rule takes a received request, and yields what is wrong with it."""

import json
from itertools import pairwise

from tests.support.wire.messages import signature

LOOSE_THINKING = "thinking behind a changed prefix"
# Where a client recognises a refusal by the provider's own words.
WORDING = {LOOSE_THINKING: "Invalid `signature` in `thinking` block"}


def calls_have_results(request):
    waiting = set()
    for kind, _, call_id in request.blocks:
        if kind == "call":
            waiting.add(call_id)
        elif kind == "result":
            if call_id not in waiting:
                yield f"a result without its call: {call_id}"
            waiting.discard(call_id)
        elif waiting and kind in ("user", "system"):
            break
    if waiting:
        yield f"a call without its result: {min(waiting)}"


def thinking_keeps_its_prefix(request):
    """Signatures that another provider made, as in captured requests, cannot be checked."""
    for at, (kind, text, _) in enumerate(request.blocks):
        if kind == "thinking" and text.startswith("sig-") and text != signature(request.blocks[:at]):
            yield LOOSE_THINKING


def reasoning_keeps_what_followed(request):
    kinds = [kind for kind, _, _ in request.blocks]
    if any(kind == "reasoning" and after in (None, "user", "result") for kind, after in pairwise([*kinds, None])):
        yield "a reasoning item without the item that followed it"


def reasoning_ids_keep_what_followed(request):
    for one, other in pairwise(_items(request)):
        if one.get("id") and one.get("type") == other.get("type") == "reasoning":
            yield "a reasoning item with an id, without the item that followed it"


def reasoning_comes_once(request):
    secrets = [text for kind, text, _ in request.blocks if kind == "reasoning" and text]
    if len(secrets) != len(set(secrets)):
        yield "a duplicate item"


def answers_keep_their_reasoning(request):
    ids = {item.get("id") for item in _items(request)}
    for name in ids:
        if str(name).startswith("msg_after_") and name.removeprefix("msg_after_") not in ids:
            yield f"a message without its reasoning item: {name}"


def turns_are_well_formed(request):
    turns = request.body["messages"]
    for before, turn, after in zip([{}, *turns], turns, [*turns[1:], {"role": "assistant"}], strict=False):
        parts = [{"type": "text", "text": turn["content"]}] if isinstance(turn["content"], str) else turn["content"]
        results = [part["type"] == "tool_result" for part in parts]
        if not parts or any(part.get("text") == "" for part in parts):
            yield "empty content"
        if any(results) and (before.get("role") != "assistant" or results != sorted(results, reverse=True)):
            yield "results must open the message after their calls"
        if turn["role"] == "system" and (before.get("role"), after["role"]) != ("user", "assistant"):
            yield "a misplaced system message"


def at_most_four_breakpoints(request):
    if json.dumps(request.body).count('"cache_control"') > 4:
        yield "too many breakpoints"


RULES = {
    "chat": [calls_have_results],
    "responses": [
        calls_have_results,
        reasoning_keeps_what_followed,
        reasoning_ids_keep_what_followed,
        reasoning_comes_once,
        answers_keep_their_reasoning,
    ],
    "messages": [calls_have_results, thinking_keeps_its_prefix, turns_are_well_formed, at_most_four_breakpoints],
}


def fault(request, waived=()):
    """The first thing that is wrong, or None. `waived` are rules that the model in question does not have."""
    return next((found for rule in RULES[request.dialect] if rule not in waived for found in rule(request)), None)


def _items(request):
    return request.body["input"] if isinstance(request.body["input"], list) else []
