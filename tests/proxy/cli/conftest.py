import pytest
from click.testing import CliRunner

from trimtab.proxy.cli import main
from trimtab.proxy.processes import registered


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


@pytest.fixture
def trimtab(state):
    return lambda *words, **variables: CliRunner().invoke(main, [*words, "--state-dir", str(state)], env=variables)


@pytest.fixture
def listed(gateway, state):
    with registered(state, gateway.url):
        yield gateway
