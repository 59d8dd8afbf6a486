"""Keeping a request valid where thinking is bound to all that preceded it.

Once the gateway has changed a prompt, the thinking made from then on holds only behind those changes. The client's
own history is then no longer valid as it stands, and neither is a prompt whose changes were lost with a store.
"""

from collections.abc import Sequence

from trimtab.policies.cache import HEAD
from trimtab.policies.conversation import Conversation, Item
from trimtab.policies.decision import Cause, Decision, Edit, Outbound
from trimtab.policies.provider import Feature
from trimtab.policies.recall.exchange import reply_at, without_spent_reasoning
from trimtab.policies.worksheet import Inputs, Rewrite, Worksheet


def keep_valid(sheet: Worksheet) -> None:
    """Removes the thinking that the provider has refused, or that it might refuse and cannot be asked to drop."""
    conversation, decision, inputs = sheet.conversation, sheet.decision, sheet.inputs
    items = conversation.items[: conversation.length]
    if inputs.thinking_refused:
        drop_thinking(items, decision, HEAD)
        sheet.rewrite = Rewrite("the provider refused earlier thinking", HEAD, 0)
    # The gateway knows what the reply to its last decision was made behind, and nothing of later ones.
    known_end = reply_at(items, sheet.previous.length).stop if sheet.previous else 0
    if inputs.rules.binding == "refuses" and conversation.signed_end > known_end:
        if decision.diverged and not can_ask_to_drop(conversation, inputs):
            drop_thinking(items, decision, known_end)
        decision.diverged |= can_ask_to_drop(conversation, inputs)


def can_ask_to_drop(conversation: Conversation, inputs: Inputs) -> bool:
    """That keeps whatever thinking is still valid, and is the documented form in the middle of a turn."""
    allowed = conversation.may_drop_thinking and Feature.DROP_THINKING not in inputs.refused
    return allowed and inputs.rules.binding == "refuses" and not inputs.thinking_refused


def as_client_sent(conversation: Conversation, decision: Decision | None, inputs: Inputs) -> Outbound:
    """The least change with which the provider takes the client's own history. None is a past that is not known."""
    # Reasoning that led to a hidden call would be refused without that call.
    whole = Decision(edits=without_spent_reasoning(conversation.items, decision) if decision else {})
    binding = inputs.rules.binding
    doubtful = binding == "refuses" if decision is None else decision.diverged and binding in ("refuses", "unknown")
    if not conversation.signed_end or not (doubtful or inputs.thinking_refused):
        return Outbound(whole.edits)
    if can_ask_to_drop(conversation, inputs):
        return Outbound(whole.edits, drop_thinking=True)
    drop_thinking(conversation.items, whole, HEAD)
    return Outbound(whole.edits)


def drop_thinking(items: Sequence[Item], decision: Decision, start: int) -> None:
    """Signed thinking is invalid behind a changed prefix."""
    for at in range(max(start, 0), len(items)):
        if items[at].signed:
            decision.edits[at] = Edit(Cause.THINKING)
    for at, additions in decision.additions.items():
        if at >= start - 1 and any(addition.signed for addition in additions):
            decision.additions[at] = tuple(addition for addition in additions if not addition.signed)
