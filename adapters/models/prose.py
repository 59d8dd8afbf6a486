"""Prose compression with a local model. Importing this module needs no extra."""

import logging
from collections.abc import Callable
from functools import cache
from threading import Lock

from trimtab.adapters.models import importing
from trimtab.policies.prose import ProseOptions, TokenScorer, compress_prose, is_long_prose

logger = logging.getLogger(__name__)


def load_prose_compressor(options: ProseOptions) -> Callable[[str], str | None]:
    """A blocking function that gives the shorter text, or None. Its first long prose loads the model.

    Any thread may call it: they take turns at the model under one lock.
    """
    lock = Lock()

    @cache
    def scorer() -> TokenScorer | None:
        try:
            return _load(options)
        except Exception as error:
            logger.warning("Prose compression is off, because its model could not be loaded: %s", error)
            return None

    def compress(text: str) -> str | None:
        if not is_long_prose(text, options):
            return None
        with lock:
            if (model := scorer()) is None:
                return None
            try:
                return compress_prose(text, model, options)
            except Exception as error:
                # The message might quote the text.
                logger.warning("Prose compression failed with %s; the text stays whole.", type(error).__name__)
                return None

    return compress


def _load(options: ProseOptions) -> TokenScorer:
    with importing():
        from trimtab.adapters.models.scorers import Llmlingua2, SelfInformation

    if options.method == "llmlingua2":
        return Llmlingua2(options.llmlingua2_model)
    return SelfInformation(options.self_information_model)
