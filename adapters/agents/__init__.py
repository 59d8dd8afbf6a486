"""The agents that trimtab sets up and whose logs it reads. A new one is a file here, and an entry in AGENTS."""

from trimtab.adapters.agents.base import Agent
from trimtab.adapters.agents.claude_code import ClaudeCode
from trimtab.adapters.agents.codex import Codex
from trimtab.adapters.agents.openclaw import OpenClaw

AGENTS: dict[str, type[Agent]] = {agent.name: agent for agent in (Codex, ClaudeCode, OpenClaw)}
