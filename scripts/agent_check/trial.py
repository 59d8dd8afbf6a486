"""One case from start to end, in a throw-away home folder."""

import getpass
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import TextIO

from scripts.agent_check import model
from scripts.agent_check.cases import COMPACTS_AT, HURRIED, QUIET, Case
from scripts.agent_check.model import Json
from scripts.agent_check.provider import KEY, Provider
from scripts.agent_check.team import TENANT, TeamGateway
from tests.support.validity import LOOSE_THINKING

TRIMTAB = [sys.executable, "-m", "trimtab.proxy"]
# The gateway cannot download its vocabulary in the namespace, and OpenClaw would compile itself anew in each case.
INHERITED = ("PATH", "TIKTOKEN_CACHE_DIR", "NODE_COMPILE_CACHE")
COMMAND_SECONDS = 900
LABEL = 'nightly "été" 100%'


class TrialError(Exception):
    """The case failed."""


class Trial:
    def __init__(self, case: Case, folder: Path, provider: Provider) -> None:
        self._case, self._provider = case, provider
        self._expected_faults: set[str] = set()
        self._home, self._project, self._log = folder / "home", folder / "project", folder / "commands.log"
        inherited = {name: os.environ[name] for name in INHERITED if name in os.environ}
        places = {"HOME": str(self._home), "TMPDIR": str(folder / "tmp")}
        self._environ = {**inherited, **places, "LANG": "C.UTF-8", **QUIET, **HURRIED, **case.variables}
        for path in (self._project, folder / "tmp"):
            path.mkdir()
        model.write_files(self._project)
        for name, text in case.files.items():
            (self._home / name).parent.mkdir(parents=True, exist_ok=True)
            (self._home / name).write_text(text.replace("<URL>", provider.url).replace("<PROJECT>", str(self._project)))

    def run(self) -> None:
        config = self._home / next(iter(self._case.files))
        before = config.read_bytes()
        if self._case.team:
            self._with_team()
        elif self._case.way == "install":
            self._installed()
        elif self._case.way == "compact":
            self._compaction([*TRIMTAB, "run", "--"])
        else:
            self._conversation([*TRIMTAB, "run", "--"])
        if config.read_bytes() != before:
            raise TrialError(f"{config} is not as it was")
        # Thinking that was signed behind a rewritten history cannot hold without the gateway. The agent must recover.
        self._expected_faults = {LOOSE_THINKING}
        self._turn([], "Say hello.", model.greeting)

    def _installed(self) -> None:
        try:
            self._execute([*TRIMTAB, "install", self._case.agent, "--no-service"])
            self._conversation([])
            self._turn([], self._case.skill_call, model.using_skill)
            self._execute([*TRIMTAB, "doctor"])
            self._execute([*TRIMTAB, "uninstall", self._case.agent])
        finally:
            self._execute([*TRIMTAB, "stop"])

    def _with_team(self) -> None:
        own, lent = self._environ, self._case.team == "gateway"
        with closing(TeamGateway(self._home.parent / "team", self._provider.url, lent, own)) as team:
            # Where the gateway's key should be used, the agent's own is one that the provider refuses.
            stale = {name: value.replace(KEY, "stale") for name, value in self._case.variables.items() if lent}
            self._environ = own | stale | {"TEAM_KEY": team.key}
            flags = ["--gateway", team.url, "--key-variable", "TEAM_KEY"]
            if self._case.way == "install":
                self._execute([*TRIMTAB, "install", self._case.agent, *flags])
                self._conversation([])
                self._turn([], self._case.skill_call, model.using_skill)
                self._execute([*TRIMTAB, "doctor"])
                holders = self._files_holding(team.key)
                self._execute([*TRIMTAB, "uninstall", self._case.agent])
            else:
                # Only the way in differs from the installed case, which has the rewrite and the recall.
                prefix = [*TRIMTAB, "run", *flags, "--label", LABEL, "--"]
                self._turn(prefix, "Read two parts.", model.working, resume=False)
                holders = self._files_holding(team.key)
        self._environ = own
        if holders:
            raise TrialError(f"the access key is in {holders[0]}")
        expected = {(TENANT, getpass.getuser(), str(self._project), LABEL * (self._case.way == "run"))}
        if (origins := team.origins()) != expected:
            raise TrialError(f"the team's ledger has the requests under {origins}")

    def _files_holding(self, text: str) -> list[Path]:
        return [file for file in self._home.parent.rglob("*") if file.is_file() and text.encode() in file.read_bytes()]

    def _conversation(self, prefix: list[str]) -> None:
        self._turn(prefix, "Read all the parts.", model.reading, resume=False)
        self._turn(prefix, "What was the first secret?", model.recalling)
        if self._provider.lost_after_recall:
            raise TrialError("thinking that was made around the recall did not hold in the next request")

    def _compaction(self, prefix: list[str]) -> None:
        self._turn(prefix, "Read all the parts.", model.compacting, resume=False)
        if self._provider.before_compaction >= COMPACTS_AT:
            raise TrialError("the prompt that was sent grew large enough to cause the compaction by itself")

    def _turn(self, prefix: list[str], prompt: str, script: Callable[[Json], model.Turn], resume: bool = True) -> None:
        self._provider.play(script)
        output = self._execute([*prefix, *self._case.command(prompt, resume)])
        if not self._provider.last_text or self._provider.last_text not in output:
            raise TrialError(f"the agent did not show the model's answer to '{prompt}'")

    def _execute(self, command: list[str]) -> str:
        with self._log.open("a") as log:
            print("$", *command, file=log, flush=True)
            try:
                code, output = self._finished(command, log)
            except (OSError, subprocess.TimeoutExpired) as error:
                raise TrialError(str(error)) from error
            log.write(output)
        if faults := [fault for fault in self._provider.faults if fault not in self._expected_faults]:
            raise TrialError(faults[0])
        if code:
            raise TrialError(f"exit code {code} from: {' '.join(command)}")
        return output

    def _finished(self, command: list[str], log: TextIO) -> tuple[int, str]:
        with subprocess.Popen(
            command,
            cwd=self._project,
            env=self._environ,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
        ) as process:
            try:
                output = process.communicate(timeout=COMMAND_SECONDS)[0]
            except BaseException:
                # Not killed: an agent's launcher has to pass the signal on to its child.
                process.terminate()
                raise
        return process.returncode, output
