"""Models, local and remote. The heavy libraries are imported only when a model is loaded."""

from importlib.util import find_spec
from threading import Lock

# `transformers` replaces its own module as it loads, so a second thread's import would get the empty first one.
IMPORTING = Lock()


def ml_installed() -> bool:
    """Whether the `ml` extra is there, found without importing it."""
    return all(find_spec(name) for name in ("llmlingua", "sentence_transformers", "torch"))
