"""Which old steps the work still draws on, and which could go."""

from trimtab.policies.planner.history import History, Removal
from trimtab.policies.planner.options import KeepOptions
from trimtab.policies.terms import is_path


def window_steps(history: History, options: KeepOptions) -> int:
    """How many of the newest steps stay whatever they hold."""
    count = len(history.items)
    for age, step in history.live_steps:
        if age >= options.steps and history.size(step.first, count) > options.tokens:
            return age
    return len(history.steps)


def working_set(history: History, window: int, options: KeepOptions) -> set[int]:
    items = history.items
    last = {}
    for age, step in enumerate(reversed(history.steps[-12:])):
        for item in items[step.first : step.results]:
            for t in item.terms:
                if is_path(t):
                    last.setdefault(t, age)
    ranked = []
    for age, step in history.live_steps:
        if age >= window and step.uses_tools:
            ages = [last[t] for item in items[step.first : step.results] for t in item.terms if t in last]
            if ages:
                ranked.append((min(ages), age, step))
    kept, room = set(), options.working_tokens
    for _, _, step in sorted(ranked, key=lambda r: r[:2]):
        size = history.size(step.first, step.end)
        if size <= room:
            room -= size
            kept.add(step.first)
    return kept


def removable_steps(history: History, window: int, working: set[int]) -> list[Removal]:
    return [
        Removal(step.first, step.end, history.size(step.first, step.end), age - window + 1)
        for age, step in history.live_steps
        if age >= window and step.whole and step.uses_tools and step.first not in working
    ]
