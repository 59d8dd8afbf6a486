"""Models, local and remote. The heavy libraries are imported only when a model is loaded."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from threading import Lock
from urllib.parse import urlsplit

# `transformers` replaces its own module as it loads, so a second thread's import would get the empty first one.
_IMPORTING = Lock()


@contextmanager
def importing() -> Iterator[None]:
    """Surrounds the import of a model library."""
    with _IMPORTING:
        # Otherwise each call to the model hub tells it which coding agent the gateway runs under.
        os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
        yield


def ml_installed() -> bool:
    """Whether the `ml` extra is there, found without importing it."""
    return all(find_spec(name) for name in ("llmlingua", "sentence_transformers", "torch"))


def endpoint(base_url: str, path: str) -> str:
    """The base may have a query, as Azure's does."""
    base = urlsplit(base_url)
    return base._replace(path=f"{base.path.rstrip('/')}/{path}").geturl()
