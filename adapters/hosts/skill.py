"""The skill that brings trimtab's commands into an agent. All three agents read the same format."""

import shlex
from pathlib import Path

from trimtab.adapters.hosts.host import Host

COMMANDS = {
    "status": "whether the gateway is up, and which agents use it",
    "report": "what was spent and saved",
    "doctor": "check the set-up",
    "visual": "open the inspector",
    "mode": "show the mode; to switch, add `conservative`, `normal` or `aggressive`",
}

# Kept out of the prompt until it is called, where the agent allows that, so that it costs nothing.
TEXT = """\
---
name: trimtab
description: Status, savings report, doctor, inspector or mode of the trimtab gateway. Use only when asked for trimtab.
disable-model-invocation: true
---

Run the one command that the user asked for, or `status` if they named none, and show them its output as it is.

{commands}

These commands talk to a gateway on the loopback address and use its state folder. If a sandbox blocks either, ask
to run the command outside the sandbox. Do not apply the fixes that `doctor` suggests unless the user asks.
"""


def skill_file(host: Host) -> Path:
    return host.folder / "skills" / "trimtab" / "SKILL.md"


def skill_text(program: list[str], flags: list[str]) -> str:
    lines = (f"- {name} ({purpose}): `{shlex.join([*program, name, *flags])}`" for name, purpose in COMMANDS.items())
    return TEXT.format(commands="\n".join(lines))
