"""The index of what was omitted: the commands and names that the model is most likely to want again."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from trimtab.policies.conversation import Kind
from trimtab.policies.decision import Decision
from trimtab.policies.rewrite.history import History, Removal
from trimtab.policies.rewrite.options import KeepOptions
from trimtab.policies.rewrite.selection import EARLIER_WORK, Files, files_of, recency
from trimtab.policies.terms import terms_of

LOOKBACK_STEPS = 400
SHARE_OF_OMITTED = 0.15  # at most
# Demand for each token, on the scale of `least_demand`. A name is far denser than the text around it.
SEEN_NAME, USED_NAME, COMMAND = 7.0, 35.0, 8.0
LONGEST_COMMAND = 200
NAME_TOKENS, TYPICAL_NAME = 5, 20  # tokens, characters

_DIGIT = re.compile(r"\d")
_JOINT = re.compile(r"[./]")


def index_growth(history: History, removals: Sequence[Removal], options: KeepOptions) -> int:
    """About how much these removals add to the index. Older names make room for about half of the new ones."""
    oldest = max(history.decision.work_start, history.steps[-LOOKBACK_STEPS:][0].first)
    current = (removal for removal in removals if not removal.evicts and removal.first >= oldest)
    names = {term for removal in current for item in history.items[removal.first : removal.end] for term in item.terms}
    tokens = min(_budget(sum(removal.saving for removal in removals), options), NAME_TOKENS * len(names))
    return tokens if history.decision.index_at is None else tokens // 2


def _budget(omitted_tokens: int, options: KeepOptions) -> int:
    return min(options.index_tokens, int(SHARE_OF_OMITTED * omitted_tokens))


def build_index(history: History, decision: Decision, options: KeepOptions) -> str:
    """`decision` is the one after the rewrite."""
    items = history.items
    omitted = {at for at, edit in decision.edits.items() if edit.omits}
    demand, commands = _demand(history, omitted)
    shown = {form for term in _visible_terms(history, decision) for form in _forms(term)}
    room = _budget(sum(items[at].tokens for at in omitted), options) * 3.5  # names take more tokens than prose
    chosen = []
    for text in sorted(demand, key=lambda text: (-demand[text], -len(text))):
        if room <= 0 or demand[text] < options.least_name_demand:
            break
        if text not in shown:
            chosen.append(text)
            shown.update(form for term in (terms_of(text) if text in commands else (text,)) for form in _forms(term))
            room -= len(text) + 3
    parts = {
        "Commands in all omitted steps, as data:": "\n".join(text for text in chosen if text in commands),
        "Names in all omitted text, as data:": " ".join(text for text in chosen if text not in commands),
    }
    return "\n".join(f"{heading}\n{body}" for heading, body in parts.items() if body)


def _demand(history: History, omitted: set[int]) -> tuple[dict[str, float], set[str]]:
    items, files = history.items, Files.of(history)
    demand: defaultdict[str, float] = defaultdict(float)
    commands = set()
    end, steps = len(items), history.steps[-LOOKBACK_STEPS:]
    for age, step in enumerate(reversed(steps)):
        weight = recency(age) * (EARLIER_WORK if step.first < history.decision.work_start else 1)
        names = files_of(history, step)
        seen = SEEN_NAME * weight * (files.interest(names) if names else 0.5) ** 0.5
        start = 0 if step is history.steps[0] else step.first
        for at in filter(omitted.__contains__, range(start, end)):
            item = items[at]
            share = USED_NAME * weight if item.kind in (Kind.CALL, Kind.ASSISTANT) else seen
            for term in item.terms:
                demand[term] += share
            for command in item.commands:
                line = command.partition("\n")[0]
                if " " in line and len(line) <= LONGEST_COMMAND:
                    commands.add(line)
                    demand[line] += COMMAND * weight
        end = step.first
    return {text: total * (1 if text in commands else _brevity(text)) for text, total in demand.items()}, commands


def _brevity(name: str) -> float:
    """A long name costs more and is wanted no more often. Numbers and hashes are wanted less."""
    return min(TYPICAL_NAME / len(name), 1) * (0.3 if len(_DIGIT.findall(name)) > len(name) / 4 else 1)


def _visible_terms(history: History, decision: Decision) -> set[str]:
    terms: set[str] = set()
    for at, item in enumerate(history.items):
        edit = decision.edits.get(at)
        if edit is None:
            terms.update(item.terms)
        elif edit.text:
            terms.update(terms_of(edit.text))
    return terms


def _forms(term: str) -> Iterator[str]:
    """A path or a dotted name also shows its parts, and its two ends from any joint."""
    yield term
    for joint in _JOINT.finditer(term):
        yield term[: joint.start()]
        yield term[joint.end() :]
    yield from _JOINT.split(term)
