"""LightMem's sensory and short-term stages: topic segments, gathered into batches for the extractor."""

from collections.abc import Callable, Mapping, Sequence
from itertools import groupby, pairwise
from operator import mul

from trimtab.policies.conversation import CountTokens
from trimtab.policies.memory.model import Entry

Vectors = Mapping[int, Sequence[float]]
# For each text after the first, the share of its attention to earlier texts that goes to the one just before it.
Attention = Callable[[Sequence[str]], Sequence[float]]

BUFFER_TOKENS = 2_048
PAUSE_SECONDS = 1_800
THRESHOLDS = (0.2, 0.25, 0.3, 0.35, 0.4, 0.45, 0.5)
NEAR = 3


def material(entry: Entry) -> str:
    """What the extractor reads of a turn."""
    return entry.compressed or entry.text


def worth_extracting(parts: Sequence[Entry]) -> Sequence[Entry]:
    """Of a tool's output, the call and the verdict. What lies between is searchable as it is."""
    return (parts[0], parts[-1]) if len(parts) > 2 and parts[0].role == "tool" else parts


def fill(entries: Sequence[Entry], limit: int, count: CountTokens) -> tuple[Sequence[Entry], bool]:
    """The first entries, up to `limit` tokens but at least one, and whether they fill the buffer."""
    used = 0
    for index, entry in enumerate(entries):
        used += count(material(entry))
        if used > limit:
            return entries[: max(index, 1)], True
    return entries, False


def segments(entries: Sequence[Entry], vectors: Vectors, attention: Attention | None) -> list[list[Entry]]:
    """Cut between exchanges where the topic changes. Without vectors, each exchange is a topic."""
    exchanges = _exchanges(entries)
    if len(exchanges) < 2 or any(exchange[0].id not in vectors for exchange in exchanges):
        return exchanges
    centres = [_centre(exchange, vectors) for exchange in exchanges]
    cuts = _dissimilar([cosine(first, second) for first, second in pairwise(centres)])
    if attention and cuts:
        peaks = _peaks(attention([material(exchange[0]) for exchange in exchanges]))
        cuts = {cut for cut in cuts if any(abs(cut - peak) <= NEAR for peak in peaks)} or cuts
    found = [exchanges[0]]
    for index, exchange in enumerate(exchanges[1:], 1):
        if index in cuts or _paused(found[-1][-1], exchange[0]):
            found.append(exchange)
        else:
            found[-1] += exchange
    return found


def batch(entries: Sequence[Entry], limit: int, count: CountTokens) -> tuple[Sequence[Entry], bool]:
    """Like `fill`, but it ends with a whole segment where one fits."""
    taken, is_full = fill(entries, limit, count)
    topics = [list(group) for _, group in groupby(taken, lambda entry: entry.topic)]
    if len(topics) > 1 and len(taken) < len(entries) and entries[len(taken)].topic == taken[-1].topic:
        return taken[: -len(topics[-1])], is_full
    return taken, is_full


def cosine(first: Sequence[float], second: Sequence[float]) -> float:
    lengths = (sum(map(mul, first, first)) * sum(map(mul, second, second))) ** 0.5
    return float(sum(map(mul, first, second)) / (lengths or 1))


def _exchanges(entries: Sequence[Entry]) -> list[list[Entry]]:
    """A user's message and all that answers it, tool traffic included."""
    exchanges: list[list[Entry]] = []
    for entry in entries:
        if not exchanges or (entry.role == "user" and not entry.part) or _paused(exchanges[-1][-1], entry):
            exchanges.append([])
        exchanges[-1].append(entry)
    return exchanges


def _paused(before: Entry, after: Entry) -> bool:
    return abs(after.time - before.time) > PAUSE_SECONDS


def _centre(exchange: Sequence[Entry], vectors: Vectors) -> list[float]:
    return [sum(axis) for axis in zip(*(vectors[entry.id] for entry in exchange if entry.id in vectors), strict=True)]


def _dissimilar(cosines: Sequence[float]) -> set[int]:
    """The exchanges that differ from the one before, by the lowest threshold that any falls below."""
    for threshold in THRESHOLDS:
        if cuts := {index for index, value in enumerate(cosines, 1) if value < threshold}:
            return cuts
    return set()


def _peaks(shares: Sequence[float]) -> set[int]:
    """A text that attends to little but its predecessor has left the earlier ones behind."""
    return {index + 1 for index in range(1, len(shares) - 1) if shares[index - 1] < shares[index] > shares[index + 1]}
