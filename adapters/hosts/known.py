"""The agents by name."""

from trimtab.adapters.hosts.claude_code import ClaudeCode
from trimtab.adapters.hosts.codex import Codex
from trimtab.adapters.hosts.host import Host
from trimtab.adapters.hosts.openclaw import OpenClaw

HOSTS: dict[str, type[Host]] = {host.name: host for host in (Codex, OpenClaw, ClaudeCode)}
