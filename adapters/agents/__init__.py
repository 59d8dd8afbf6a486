"""The agents that trimtab sets up and whose logs it reads."""

from trimtab.adapters.agents.base import Agent
from trimtab.adapters.agents.claude_code import ClaudeCode
from trimtab.adapters.agents.codex import Codex
from trimtab.adapters.agents.openclaw import OpenClaw

AGENTS: dict[str, type[Agent]] = {host.name: host for host in (Codex, OpenClaw, ClaudeCode)}
