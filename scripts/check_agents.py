#!/usr/bin/env python
"""Run the real Codex, OpenClaw and Claude Code through trimtab, against a scripted provider.

Needs Linux, `unshare`, `ip`, and the agents on PATH:

    npm install --prefix DIR @openai/codex openclaw @anthropic-ai/claude-code
    PATH=DIR/node_modules/.bin:$PATH python scripts/check_agents.py [CASE...]

Everything runs in a network namespace that has only loopback, with throw-away home folders and dummy keys.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import click

# Run by its path, this file would not find the checkout's other scripts or the tests' provider.
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from scripts.agent_check.cases import CASES
from scripts.agent_check.provider import Provider
from scripts.agent_check.trial import Trial, TrialError


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(list(CASES)))
@click.option("--keep", is_flag=True, help="Keep the folders of the cases that pass too.")
@click.option("--isolated", is_flag=True, hidden=True)
def main(names: tuple[str, ...], keep: bool, isolated: bool) -> None:
    if not isolated:
        as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
        os.execvp("unshare", ["unshare", "--net", *as_root, sys.executable, *sys.argv, "--isolated"])
    if subprocess.check_output(["ip", "-oneline", "link", "show", "up"]).strip():
        raise click.ClickException("this is not a new network namespace")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    with tempfile.TemporaryDirectory(prefix="node-") as compiled:
        os.environ.setdefault("NODE_COMPILE_CACHE", compiled)
        outcomes = [check(name, keep) for name in names or CASES]
    sys.exit(0 if all(outcomes) else 1)


def check(name: str, keep: bool) -> bool:
    folder = Path(tempfile.mkdtemp(prefix=f"{name}-"))
    provider = Provider(folder / "requests.jsonl")
    try:
        with closing(provider):
            Trial(CASES[name], folder, provider).run()
    except TrialError as error:
        click.echo(f"FAIL  {name}: {error} (see {folder})")
        return False
    sent, cached = map(sum, zip(*provider.usages, strict=True))
    kept = f" (see {folder})" if keep else ""
    click.echo(f"ok    {name}: {len(provider.usages)} requests, {cached / sent:.0%} of the prompts cached{kept}")
    if not keep:
        shutil.rmtree(folder)
    return True


if __name__ == "__main__":
    main()
