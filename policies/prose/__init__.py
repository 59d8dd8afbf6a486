"""Drops the least informative words or sentences of long prose, and nothing that carries an exact meaning."""

from trimtab.policies.prose.options import ProseOptions
from trimtab.policies.prose.pruning import ScoredToken, TokenScorer, compress_prose, drop_sentences, drop_words
from trimtab.policies.prose.sentences import is_long_prose

__all__ = [
    "ProseOptions",
    "ScoredToken",
    "TokenScorer",
    "compress_prose",
    "drop_sentences",
    "drop_words",
    "is_long_prose",
]
