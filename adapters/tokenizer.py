"""Token counts by tiktoken. They are estimates until its vocabulary has loaded, which may need the network."""

import logging
import threading
from collections.abc import Callable

from trimtab.policies.conversation import estimate_tokens

# tiktoken panics on a very long run of one character, and a sample of a long text is enough.
SLICE_CHARACTERS = 16_384
MOST_SLICES = 8
KEPT_COUNTS = 40_000

Encode = Callable[[str], list[int]]

logger = logging.getLogger("trimtab")


def load_vocabulary() -> Encode:
    from tiktoken import Encoding
    from tiktoken_ext.openai_public import o200k_base

    vocabulary = o200k_base()
    encoding = Encoding(**vocabulary)
    vocabulary["mergeable_ranks"].clear()  # the encoder has its own copy, and this one takes 25 MB
    return encoding.encode_ordinary


class Tokenizer:
    def __init__(self) -> None:
        self._encode: Encode | None = None
        # By the text's hash. A conversation that has left the larger caches is then not encoded all over again.
        self._counts: dict[int, int] = {}

    def load_in_background(self, load: Callable[[], Encode] = load_vocabulary, after: float = 0) -> threading.Thread:
        def run() -> None:
            try:
                self._encode = load()
            except Exception as error:  # a download can fail in many ways, and none matters to a request
                logger.info("token counts are estimates: the vocabulary did not load (%s)", type(error).__name__)

        thread = threading.Timer(after, run)
        thread.daemon = True
        thread.start()
        return thread

    def count(self, text: str) -> int:
        if self._encode is None or not text:
            return estimate_tokens(text)
        if (known := self._counts.get(hash(text))) is not None:
            return known
        starts = range(0, len(text), SLICE_CHARACTERS)
        sample = [text[start : start + SLICE_CHARACTERS] for start in starts[:: -(-len(starts) // MOST_SLICES)]]
        count = sum(len(self._encode(part)) for part in sample) * len(text) // sum(map(len, sample))
        if len(self._counts) >= KEPT_COUNTS:
            self._counts = {}
        self._counts[hash(text)] = count
        return count
