import pytest

from tests.policies.rewrite.rewriting import NO_MEMORIES, PATIENT
from tests.support.agent import Agent


@pytest.fixture
def patient(offline, upstream):
    """Makes an agent whose history is rewritten only after a pause, or to fit."""

    def make(dialect="chat", fields=None, keep=None, **flags):
        gateway = offline(keep=PATIENT | (keep or {}), memory=NO_MEMORIES, **flags)
        return Agent(gateway, upstream, dialect, **fields or {})

    return make
