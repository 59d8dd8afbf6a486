from contextlib import closing

import pytest

from trimtab.adapters.store.database import Database
from trimtab.adapters.store.keys import Keys


@pytest.fixture
def keys(tmp_path):
    """Those of the state folder that `start` uses."""
    with closing(Database(tmp_path / "state")) as database:
        yield Keys(database)
