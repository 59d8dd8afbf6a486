"""Why a provider would answer 400. A rule takes a received request, and yields what is wrong with it."""

import json
import re
from itertools import pairwise

from tests.support import binding

LOOSE_THINKING = "thinking behind a changed prefix"
# Where a client recognises a refusal by the provider's own words.
WORDING = {LOOSE_THINKING: "Invalid `signature` in `thinking` block. It is bound to a different conversation."}
_LATE_SYSTEM = re.compile(r"claude-(opus-4-8|(opus|fable|mythos)-5|\w+-5-[5-9])")


def calls_have_results(request):
    waiting, running = set(), {part["tool_use_id"] for part in _parts(request) if part.get("status") == "running"}
    made = set()
    for kind, _, call_id in request.blocks:
        if kind == "call":
            waiting.add(call_id)
            made.add(call_id)
        elif kind == "result":
            if call_id not in waiting and call_id not in running & made:
                yield f"a result without its call: {call_id}"
            waiting.discard(call_id)
        elif waiting and kind in ("user", "system"):
            break
    if waiting:
        yield f"a call without its result: {min(waiting)}"


def thinking_keeps_its_prefix(request):
    if binding.refuses(request.model) and binding.loose(request.blocks) and not dropped(request):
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
    secrets = [text.removesuffix("-again") for kind, text, _ in request.blocks if kind == "reasoning" and text]
    ids = [item["id"] for item in _items(request) if item.get("id")]
    if len(secrets) != len(set(secrets)) or len(ids) != len(set(ids)):
        yield "a duplicate item"


def answers_keep_their_reasoning(request):
    ids = {item.get("id") for item in _items(request)}
    for name in ids:
        if str(name).startswith("msg_after_") and name.removeprefix("msg_after_") not in ids:
            yield f"a message without its reasoning item: {name}"


def turns_are_well_formed(request):
    turns = request.body["messages"]
    for before, turn, after in zip([{}, *turns], turns, [*turns[1:], {"role": "assistant"}], strict=False):
        parts = _parts_of(turn)
        results = [part["type"] == "tool_result" for part in parts]
        if not parts or any(part.get("text") == "" for part in parts):
            yield "empty content"
        if any(results) and (before.get("role") != "assistant" or results != sorted(results, reverse=True)):
            yield "results must open the message after their calls"
        if turn["role"] == "system" and (before.get("role"), after["role"]) != ("user", "assistant"):
            yield "a misplaced system message"
        if turn["role"] == "system" and not _LATE_SYSTEM.search(request.model):
            yield "this model takes no role system among its messages"
        if "clear_at" in turn and "mid-conversation-system-clear-at" not in request.headers.get("anthropic-beta", ""):
            yield "clear_at: Extra inputs are not permitted"


def thinking_has_its_own_fields(request):
    if any(part["type"] == "thinking" and part.keys() != {"type", "thinking", "signature"} for part in _parts(request)):
        yield "thinking: Extra inputs are not permitted"


def block_binding_is_allowed(request):
    thinking = request.body.get("thinking") or {}
    allowed = "thinking-binding-controls" in request.headers.get("anthropic-beta", "")
    if "block_binding" in thinking and not (allowed and thinking["type"] != "disabled"):
        yield "thinking.block_binding: Extra inputs are not permitted"


def longer_lifetimes_come_first(request):
    ordered = [request.body.get(name) for name in ("tools", "system", "messages")]
    points = re.findall(r'(?<!\\)"cache_control": (\{.*?\})', json.dumps(ordered))
    if (hours := ['"1h"' in point for point in points]) != sorted(hours, reverse=True):
        yield "a ttl='1h' breakpoint must not come after a ttl='5m' one"


def gemini_keeps_its_prompt_and_signature(request):
    """A late system message is no error there. It replaces the system prompt in silence, which is worse."""
    messages = request.body["messages"] if "gemini" in request.model else []
    if any(message["role"] == "system" for message in messages[1:]):
        yield "the system prompt was replaced"
    for calls in filter(None, (message.get("tool_calls") for message in messages)):
        if not calls[0].get("extra_content") or any(call.get("extra_content") for call in calls[1:]):
            yield "the first call of a step, and no other, needs its signature"


def mistral_takes_no_late_message(request):
    roles = [message["role"] for message in request.body["messages"]] if "mistral" in request.model else []
    if roles[-1:] == ["system"] or {("tool", "system"), ("tool", "user")} & set(pairwise(roles)):
        yield "Unexpected role order"


def results_follow_their_calls(request):
    for before, message in pairwise([{}, *request.body["messages"]]):
        if message["role"] == "tool" and before.get("role") != "tool" and not before.get("tool_calls"):
            yield "a tool message does not directly follow its call"
        if before.get("tool_calls") and message["role"] != "tool":
            yield "calls are not directly followed by their results"


def at_most_four_breakpoints(request):
    if json.dumps(request.body).count('"cache_control"') > 4:
        yield "too many breakpoints"


RULES = {
    "chat": [
        calls_have_results,
        results_follow_their_calls,
        gemini_keeps_its_prompt_and_signature,
        mistral_takes_no_late_message,
        at_most_four_breakpoints,
        longer_lifetimes_come_first,
    ],
    "responses": [
        calls_have_results,
        reasoning_keeps_what_followed,
        reasoning_ids_keep_what_followed,
        reasoning_comes_once,
        answers_keep_their_reasoning,
    ],
    "messages": [
        calls_have_results,
        thinking_keeps_its_prefix,
        turns_are_well_formed,
        thinking_has_its_own_fields,
        block_binding_is_allowed,
        at_most_four_breakpoints,
        longer_lifetimes_come_first,
    ],
}


def fault(request):
    """The first thing that is wrong, or None."""
    return next((found for rule in RULES[request.dialect] for found in rule(request)), None)


def dropped(request):
    """The places of the thinking that the provider leaves out, in place of refusing it."""
    asked = ((request.body.get("thinking") or {}).get("block_binding") or {}).get("prefix_mismatch_behavior")
    drops = binding.drops(request.model) or (binding.refuses(request.model) and asked == "drop_block")
    return binding.loose(request.blocks) if drops else []


def _parts_of(turn):
    content = turn.get("content") or []
    return [{"type": "text", "text": turn["content"]}] if isinstance(turn.get("content"), str) else content


def _parts(request):
    return [part for turn in request.body.get("messages", []) for part in _parts_of(turn)]


def _items(request):
    return request.body["input"] if isinstance(request.body["input"], list) else []
