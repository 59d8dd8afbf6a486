"""Drops the least informative words or sentences of long prose, and nothing that carries an exact meaning."""

from trimtab.policies.prose.options import ProseOptions

__all__ = ["ProseOptions", "is_long_prose"]


def is_long_prose(text: str, options: ProseOptions) -> bool:
    return options.min_chars <= len(text) <= options.max_chars
