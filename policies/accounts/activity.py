"""What the agent has done since its previous request, and how much of that only made up for an omission."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from trimtab.policies.accounts.served import Served
from trimtab.policies.accounts.threshold import is_compaction
from trimtab.policies.authors import is_persons
from trimtab.policies.conversation import Item, Kind
from trimtab.policies.decision import Cause, Edit
from trimtab.policies.rereads import mostly_in, possible_rereads, share_in
from trimtab.policies.rewrite.history import History
from trimtab.policies.rewrite.step_index import Action

POLLING = 3  # a call that has been made this often is the agent's habit
# How Claude Code, Codex and OpenClaw introduce the summary with which they go on after a compaction.
_SUMMARIES = (
    "This session is being continued from a previous conversation",
    "Another language model started to solve this problem",
    "The conversation history before this point was compacted",
)


@dataclass(frozen=True)
class Activity:
    user_messages: int = 0
    failed_calls: int = 0
    rereads: int = 0
    refetches: int = 0  # of the rereads, those whose text the gateway had omitted
    refetched_tokens: int = 0
    only_refetches: bool = False  # the step did nothing else, so without the gateway it would not have been made
    repeated: tuple[int, ...] = ()  # where the calls of the rereads stand


def activity_of(served: Served) -> Activity:
    conversation, news = served.conversation, served.news
    items = conversation.items[: conversation.length]
    spoke = conversation.new_turn and not is_compaction(conversation) and _ends_in_persons_words(items[news:])
    results = [item for item in items[news:] if item.kind is Kind.RESULT]
    failed = sum(item.is_error or item.failed for item in results)
    history = History(items, served.decision)
    new = history.actions_from(news) if results else []
    rereads, refetches = [], []
    for action, text, alike in possible_rereads(items, new, history.actions[: -len(new)] if new else ()):
        earlier = {at: one for one in alike for at in (one.call, one.result)}
        if mostly_in(text, [items[at].readable for at in earlier]):
            rereads.append(action.call)
            refetches += [action] * _makes_up(served, history, text, items[action.call], earlier)
    tokens = sum(items[action.call].tokens + items[action.result].tokens for action in refetches)
    only = bool(refetches) and len(refetches) == len(results) and served.news == served.last_reply
    return Activity(int(spoke), failed, len(rereads), len(refetches), tokens, only, tuple(rereads))


def omits(edit: Edit) -> bool:
    return edit.omits or (edit.text is None and edit.cause not in (Cause.THINKING, Cause.RECALL))


def _ends_in_persons_words(items: Sequence[Item]) -> bool:
    """Held-out conversations compact more often, and must not seem to have more messages for that."""
    last = next(filter(is_persons, reversed(items)), None)
    return last is not None and not last.text.startswith(_SUMMARIES)


def _makes_up(served: Served, history: History, text: str, call: Item, earlier: Mapping[int, Action]) -> bool:
    """The result holds nothing new, and the model could not see it. `earlier` are the items that may have held it."""
    items, edits = served.conversation.items, served.decision.edits
    # A rewrite in this very request came after the call.
    end = served.earlier.omitted_end if served.earlier else 0
    lacking = {at for at in earlier if at in edits and at < end and omits(edits[at])}
    # A model that asks for the very same again did not find the edited form enough. Only a pointer is taken to have
    # served if work went on after it, since a call that got one was being repeated already.
    same = [action for at, action in earlier.items() if at == action.result and items[action.call].text == call.text]
    for action in same if len(same) < POLLING else ():
        edit = edits.get(action.result)
        if edit and not omits(edit) and (not edit.sources or history.age(action.result) == 1):
            lacking |= {action.result, *edit.sources}
    if not lacking or share_in(text, [items[at].readable for at in earlier]) < 1:
        return False
    return not mostly_in(text, [items[at].readable for at in earlier if at not in lacking])
