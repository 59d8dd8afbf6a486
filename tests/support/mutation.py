"""Seeded damage to JSON values, for fuzzing."""

import copy

ODD_VALUES = [
    None,
    True,
    0,
    -1,
    2**70,
    1.5,
    "",
    " ",
    "\ud83d",
    "\x00",
    "<|endoftext|>",
    [],
    {},
    [None],
    [[]],
    {"type": None},
]


def mutated(value, random, times=2):
    """A copy with a few parts replaced, removed or repeated."""
    root = [copy.deepcopy(value)]
    for _ in range(times):
        places = list(_places(root[0]))
        if places:
            holder, key = random.choice(places)
            action = random.random()
            if action < 0.25:
                del holder[key]
            elif action < 0.35 and isinstance(holder, list):
                holder.insert(key, copy.deepcopy(holder[key]))
            else:
                holder[key] = copy.deepcopy(random.choice(ODD_VALUES))
    return root[0]


def _places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])
