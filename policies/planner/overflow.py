"""Shrinking a prompt that would not fit, whatever the price."""

from collections.abc import Iterator, Sequence

from trimtab.policies.conversation import Item, Kind
from trimtab.policies.decision import Cause, Decision, Edit
from trimtab.policies.markers import marker
from trimtab.policies.mode import Mode
from trimtab.policies.recognition import ref_of
from trimtab.policies.tokens import CountTokens

SMALLEST_RESULT_TOKENS = 400


def harsher_modes(mode: Mode, room: int) -> Iterator[Mode]:
    """A fixed ladder, so that a prompt which cannot be made to fit costs only these few passes."""
    keep = mode.keep.model_copy(
        update={
            "enabled": True,
            "tokens": min(mode.keep.tokens, room // 4),
            "working_tokens": min(mode.keep.working_tokens, room // 4),
            "index_tokens": min(mode.keep.index_tokens, room // 16),
        }
    )
    yield mode.model_copy(update={"keep": keep})
    eviction = mode.eviction.model_copy(update={"enabled": True})
    yield mode.model_copy(update={"keep": keep, "eviction": eviction})
    keep = keep.model_copy(update={"steps": 1, "tokens": 0, "working_tokens": 0})
    yield mode.model_copy(update={"keep": keep, "eviction": eviction.model_copy(update={"only_finished": False})})


def cut_results(items: Sequence[Item], decision: Decision, span: range, excess: int, count: CountTokens) -> int | None:
    """Take the middle out of the largest results until `excess` tokens are gone. Gives the first one changed."""
    # Without what the gateway added behind them, and nothing for a result that has left.
    sizes = {at: decision.edits[at].tokens if at in decision.edits else items[at].tokens for at in span}
    results = [at for at in span if items[at].kind is Kind.RESULT and not items[at].pinned]
    changed = []
    for at in sorted(results, key=lambda at: -sizes[at]):
        is_note = at in decision.edits and decision.edits[at].cause is Cause.KEEP_LAST
        if excess <= 0 or sizes[at] <= 2 * SMALLEST_RESULT_TOKENS or is_note:
            continue
        text = items[at].text
        allowed = max(sizes[at] - excess, SMALLEST_RESULT_TOKENS)
        half = min(len(text) * allowed // items[at].tokens, len(text)) // 2
        lines = f"lines {text.count(chr(10), 0, half) + 1}-{text.count(chr(10), 0, len(text) - half) + 1}"
        notice = marker(f"{lines}, to fit the context window,", ref_of(items, at, at + 1))
        short = f"{text[:half]}\n{notice}\n{text[len(text) - half :]}"
        decision.edits[at] = Edit(Cause.OVERFLOW, short, count(short), omits=True)
        excess -= sizes[at] - allowed
        changed.append(at)
    return min(changed, default=None)
