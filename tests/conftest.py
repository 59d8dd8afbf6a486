import gc
import os
import time
from collections import Counter
from itertools import count

import pytest
from hypothesis import settings

from tests.support import shortcuts
from tests.support.agent import Agent
from tests.support.gateway import Gateway
from tests.support.offline import Offline
from tests.support.upstream import Upstream
from tests.support.wire import DIALECTS

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_collection_finish():
    # What was imported stays, so the collector need not go through it again and again.
    gc.freeze()


def pytest_terminal_summary(terminalreporter):
    """pytest's own summary has a line for each place that skips."""
    reasons = Counter(report.longrepr[2] for report in terminalreporter.stats.get("skipped", []))
    for reason, times in reasons.most_common():
        terminalreporter.write_line(f"{times} skipped: {reason.removeprefix('Skipped: ')}")


@pytest.fixture(scope="session", autouse=True)
def _shortcuts():
    with pytest.MonkeyPatch.context() as monkeypatch:
        shortcuts.shorten_uvicorns_pauses(monkeypatch)
        shortcuts.share_tls_contexts(monkeypatch)
        shortcuts.replay_migrations(monkeypatch)
        yield


@pytest.fixture
def real_migrations(monkeypatch):
    """For tests of migrating itself."""
    monkeypatch.setattr("alembic.command.upgrade", shortcuts.real_upgrade)


@pytest.fixture(autouse=True)
def _no_settings_of_the_machine(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("TRIMTAB_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))


@pytest.fixture
def unused_ids(monkeypatch):
    """The scripted provider counts from 1 in each process, as it did when it made the stored fixtures' replies."""
    monkeypatch.setattr("tests.support.wire._serial", count(1_000_000))


@pytest.fixture
def upstream():
    scripted = Upstream()
    yield scripted
    scripted.close()
    assert scripted.faults == []
    assert scripted.dropped == [], "the model lost thinking; a test that expects it clears the list"


@pytest.fixture
def start(upstream, tmp_path):
    """Starts gateways in front of the scripted upstream. They share one state folder unless told otherwise."""
    started = []

    def start_gateway(**flags):
        started.append(Gateway(**{"upstream": upstream.url, "state_dir": tmp_path / "state"} | flags))
        return started[-1]

    yield start_gateway
    for gateway in started:
        gateway.close()


@pytest.fixture
def gateway(start):
    return start()


@pytest.fixture(params=DIALECTS)
def dialect(request):
    return request.param


@pytest.fixture
def agent(gateway, upstream, dialect):
    return Agent(gateway, upstream, dialect).user("Find out why the totals are wrong.")


@pytest.fixture
def offline(upstream, tmp_path):
    """As `start`, without sockets."""
    made = []

    def make(**flags):
        made.append(Offline(upstream, **{"state_dir": tmp_path / "state"} | flags))
        return made[-1]

    yield make
    for gateway in made:
        gateway.close()


@pytest.fixture
def time_zone():
    """Sets the local one."""
    with pytest.MonkeyPatch.context() as monkeypatch:

        def choose(name):
            monkeypatch.setenv("TZ", name)
            time.tzset()

        yield choose
    time.tzset()
