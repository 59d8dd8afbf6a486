"""Where a request comes from, in the words that reports group by. None of it decides what a caller may touch."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import unquote

from trimtab.policies.compaction import CLAUDE_CODE, CODEX
from trimtab.policies.conversation import Conversation, Item, Kind
from trimtab.policies.redaction import redact
from trimtab.proxy.printable import printable
from trimtab.proxy.settings import Settings

LONGEST_NAME = 200

# The first is the one that sub-agents share with their parent.
_SESSIONS = ("x-claude-code-session-id", "session-id", "session_id", "thread-id")
_RUNTIME_LINE = re.compile(r"^Runtime: [^\n]{0,600}?\bsessionId=([\w.:-]{1,100})", re.MULTILINE)
_OPENING_CHARACTERS = 200
# By its user agent, or by how its system prompt opens.
_AGENTS = {
    "claude-code": re.compile(f"^claude-cli/|{CLAUDE_CODE.introduction.pattern}"),
    "codex": re.compile(f"^codex[_-]|{CODEX.introduction.pattern}"),
    "openclaw": re.compile(r"^[Oo]pen[Cc]law|running inside OpenClaw"),
}


@dataclass(frozen=True)
class Origin:
    agent: str = ""
    session: str = ""
    label: str = ""
    run_id: str = ""


def origin_of(headers: Mapping[str, str], settings: Settings, conversation: Conversation | None = None) -> Origin:
    program = headers.get("user-agent", "")
    signs = [program, *(item.text[:_OPENING_CHARACTERS] for item in _instructions(conversation))]
    agent = next((name for name, sign in _AGENTS.items() if any(map(sign.search, signs))), "")
    session = next(filter(None, map(headers.get, _SESSIONS)), "")
    session = re.sub(r"(?<=[0-9a-f]{12}):\d+$", "", session)  # OpenClaw puts a counter behind its UUID
    if not session and conversation and agent == "openclaw":
        session = _stated_session(conversation)
    return Origin(
        agent or re.split(r"[/ ]", program)[0].lower(),
        session,
        header_text(headers, "x-trimtab-label") or settings.label,
        header_text(headers, "x-trimtab-run") or settings.run_id,
    )


def header_text(headers: Mapping[str, str], name: str) -> str:
    return unquote(headers.get(name, "").encode("latin-1"), errors="backslashreplace").strip()


@lru_cache(maxsize=256)
def _stored(name: str) -> str:
    return printable(redact(name))[:LONGEST_NAME]


def storable(name: str) -> str:
    """A name as the ledger keeps it."""
    return _stored(name[: 10 * LONGEST_NAME])


def _instructions(conversation: Conversation | None) -> list[Item]:
    return [*conversation.trailing, *conversation.system] if conversation else []


def _stated_session(conversation: Conversation) -> str:
    first = (item for item in conversation.items[:3] if item.kind is Kind.USER)
    found = (_RUNTIME_LINE.search(item.text) for item in (*_instructions(conversation), *first))
    return next((line[1] for line in found if line), "")
