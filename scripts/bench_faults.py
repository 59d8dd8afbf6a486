"""Send requests through a gateway while its upstream, clients, process, store and models fail.

From the checkout, on Linux, with the `dev` extra:

    python -m scripts.bench_faults [--requests N] [--workers N] [--seed N]

The state folder is a small tmpfs in a mount namespace of the benchmark's own, so that it can really fill up.
The exit status is 1 if any promise was broken.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click

from scripts.fault_bench.load import Load
from scripts.fault_bench.phases import Phases, shares
from scripts.fault_bench.provider import FAULTS, Models, Provider
from scripts.fault_bench.tally import Broken, Tally
from scripts.fault_bench.target import Target

DISK_BYTES = 400 * 2**20
EXAMPLES = 5
MUST_HAPPEN = (
    *FAULTS,
    "recalls",
    "embedder faults",
    "helper model faults",
    "memories acknowledged",
    "memory requests refused while the store failed",
    "in flight at a stop",
)


@click.command(help=__doc__)
@click.option("--requests", type=click.IntRange(min=100), default=10_000, show_default=True)
@click.option("--workers", type=click.IntRange(min=1), default=1, show_default=True)
@click.option("--seed", default=1, show_default=True)
@click.option("--isolated", is_flag=True, hidden=True)
def main(requests: int, workers: int, seed: int, isolated: bool) -> None:
    if not isolated:
        again = [sys.executable, "-m", "scripts.bench_faults", *sys.argv[1:], "--isolated"]
        os.execvp("unshare", ["unshare", "--map-root-user", "--mount", *again])
    folder, tally = Path(tempfile.mkdtemp(prefix="trimtab-faults-")), Tally()
    state = folder / "state"
    state.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={DISK_BYTES},mode=700", "tmpfs", state], check=True)
    provider, models = Provider(tally), Models(tally)
    target = Target(state, folder / "gateway.log", provider, models, workers)
    try:
        run(Phases(Load(target, provider, tally, seed), models, folder), tally, requests)
    finally:
        target.stop(signal.SIGKILL)
        report(tally)
    if any(tally.broken.values()):
        sys.exit(f"The gateway's log is in {folder}")
    subprocess.run(["umount", "--lazy", state], check=True)
    shutil.rmtree(folder)


def run(phases: Phases, tally: Tally, requests: int) -> None:
    for phase, share in zip(phases.all, shares(requests, len(phases.all)), strict=True):
        tally.phase, started = phase.__name__.replace("_", " "), time.monotonic()
        phase(share)
        phases.audit()
        click.echo(f"{tally.phase}: {share} requests in {time.monotonic() - started:.0f} s")
    for kind in MUST_HAPPEN:
        if not tally.seen[kind]:
            tally.fail(Broken.UNTRIED, kind)


def report(tally: Tally) -> None:
    click.echo("\nWhat happened")
    for what, count in tally.seen.most_common():
        click.echo(f"{count:8,}  {what}")
    click.echo("\nWhat must not happen")
    for promise, cases in tally.broken.items():
        click.echo(f"{len(cases):8,}  {promise}")
        for case in cases[:: max(len(cases) // EXAMPLES, 1)]:
            click.echo(f"            {case}")


if __name__ == "__main__":
    main()
