"""A store in the middle of a holdout trial: draws, running accounts, corrected caches, pauses and exit codes."""

import json
import sqlite3
import tarfile
import tempfile
import time
from contextlib import closing
from pathlib import Path

from scripts.state_fixture.with_models import next_request, without_owner
from tests.support.agent import BOUND, Agent
from tests.support.gateway import Gateway
from tests.support.released import accounts_of
from tests.support.upstream import Upstream, error
from trimtab.adapters.store.database import FILE_NAME
from trimtab.adapters.store.runs import Runs

RUNS = 8


def make(file):
    with tempfile.TemporaryDirectory() as folder, closing(Upstream()) as upstream:
        state = Path(folder, "state")
        with closing(Gateway(upstream=upstream.url, state_dir=state, holdout=0.5)) as gateway:
            runs = [run(gateway, upstream, number) for number in range(RUNS)]
            assert {one["row"]["arm"] for one in runs} == {"gateway", "holdout"}
            expected = {"runs": runs, "accounts": accounts_of(gateway.services), "time": time.time()}
        with closing(sqlite3.connect(state / FILE_NAME)) as connection:
            connection.execute("VACUUM")
            for table in ("draws", "tabs", "pauses", "runs", "decisions WHERE cache IS NOT NULL"):
                assert connection.execute(f"SELECT count(*) FROM {table}").fetchone()[0], table
        Path(folder, "expected.json").write_text(json.dumps(expected))
        with tarfile.open(file, "w:xz") as archive:
            for part in ("expected.json", f"state/{FILE_NAME}"):
                archive.add(Path(folder, part), part, filter=without_owner)


def run(gateway, upstream, number):
    """Its next request, which has not been answered, and its latest row."""
    agent = Agent(gateway, upstream, "messages", **BOUND["messages"]).user(f"Fix build {number}.")
    agent.headers |= {"x-trimtab-run": f"run {number}", "x-trimtab-user": "ada"}
    agent.work(5, thinking="Hm.")
    upstream.script.append(error(429, "slow down"))  # so that the stored cache has to be corrected
    agent.post()
    row = gateway.rows(len(upstream.received))[-1]
    Runs(gateway.services.database).finish(row.run_id, "", number % 3)
    return next_request(agent) | {"row": {name: getattr(row, name) for name in ("conversation", "arm", "unit")}}
