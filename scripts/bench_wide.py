"""The gateway's CPU time for one step of 500 parallel calls, and for one of 5,000.

`python -m scripts.bench_wide [DIALECT...]`
"""

import json
import sys
import time
from collections import Counter
from contextlib import closing, contextmanager
from types import SimpleNamespace

import httpx2

from scripts.speed_bench.harness import gateway
from tests.support.agent import MODELS, Agent
from tests.support.upstream import Upstream
from tests.support.wire import DIALECTS, Say

NARROW, WIDE = 500, 5_000
NARROW_RUNS = 5  # their mean counts, since the system gives CPU time in hundredths of a second
LINES = 52  # a result needs over 50 to be compared with earlier ones
# No deadline cuts the work short, and both steps fit the window. A lost cache, and only that, makes a rewrite pay.
SETTINGS = {
    "TRIMTAB_DEADLINE": "3600",
    "TRIMTAB_MODELS": json.dumps({model: {"window": 10**8, "read": 0.01} for model in MODELS.values()}),
    "TRIMTAB_KEEP__PATIENCE": "1e9",
}


def result(number):
    return "\n".join(f"{'  ' * (line % 3)}x{line} = f({number}, {line * 7919 % 1000})" for line in range(LINES))


def settled_cpu(server):
    """The ledger's thread works on after the reply."""
    last = None
    while last != (last := server.cpu):
        time.sleep(0.1)
    return last


def converse(agent, width, identical, measured):
    step = Say(calls=[("shell", {"command": f"check part_{number}"}) for number in range(width)])
    with measured("the model's reply"):
        agent.send(step)
    agent.results(*(result(0 if identical else number) for number in range(width)))
    with measured("first arrival"):
        agent.work(1, lines=500)
    with measured("the next request"):
        agent.work(1, lines=500)
    agent.work(3, lines=500)
    before = agent.upstream.last
    with measured("rewritten"):
        agent.lose_cache().work(1)
    if agent.upstream.last.text.count("[trimtab omitted") <= before.text.count("[trimtab omitted"):
        sys.exit("no rewrite came")
    # After an omission, each call of a reply is held back and read.
    with measured("another such reply, streamed"):
        agent.upstream.script.append(step)
        agent.post(stream=True).raise_for_status()


def seconds(server, upstream, dialect, width, identical, runs):
    spent = Counter()

    @contextmanager
    def measured(name):
        start = settled_cpu(server)
        yield
        spent[name] += (settled_cpu(server) - start) / runs

    with httpx2.Client(base_url=f"http://127.0.0.1:{server.port}", timeout=None, trust_env=False) as http:
        for run in range(runs):
            agent = Agent(SimpleNamespace(http=http), upstream, dialect)
            converse(agent.user(f"Check all {width} parts, run {run}."), width, identical, measured)
            upstream.received.clear()
        if upstream.faults or "trimtab_fail_opens_total{" in http.get("/metrics").text:
            sys.exit("a request was invalid, or fell back")
    return spent | Counter({"all five": spent.total()})


def main(*dialects):
    for dialect in dialects or DIALECTS:
        for identical in (False, True):
            with closing(Upstream()) as upstream, gateway(upstream, **SETTINGS) as server:
                seconds(server, upstream, dialect, 50, identical, 1)  # what is done once is not counted
                narrow = seconds(server, upstream, dialect, NARROW, identical, NARROW_RUNS)
                wide = seconds(server, upstream, dialect, WIDE, identical, 1)
            print(f"{dialect}, {'identical' if identical else 'distinct'} results: {NARROW} calls, {WIDE:,}, ratio")
            for name, cpu in narrow.items():
                print(f"  {name:30}{cpu:7.3f} s{wide[name]:7.2f} s{wide[name] / cpu:7.1f}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
