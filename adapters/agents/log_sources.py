"""Finding logs, and telling their formats apart."""

import glob
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

from trimtab.adapters.agents.chat_log import ChatLog
from trimtab.adapters.agents.claude_code import ClaudeCode, ClaudeCodeLog
from trimtab.adapters.agents.codex import Codex, CodexLog
from trimtab.adapters.agents.log_files import Records, session_text, sessions_in, text_of
from trimtab.adapters.agents.logs import Log, LogError
from trimtab.adapters.agents.openclaw import OpenClaw, OpenClawLog

FORMATS: tuple[type[Log], ...] = (ClaudeCodeLog, CodexLog, OpenClawLog, ChatLog)
CODEX_FOLDERS = ("sessions", "archived_sessions")
OPENING_RECORDS = 200  # a log shows its format within these

_LOG_NAME = re.compile(r"\.(jsonl?|ndjson)(\.(reset|deleted)\..*|\.gz|\.zst)?$|^openclaw-agent\.sqlite$", re.IGNORECASE)


class NoConversationError(LogError):
    """The file is sound, and no log of a conversation."""


@dataclass(frozen=True)
class Source:
    path: Path
    session: str | None = None  # within a database


def usual_places(environ: Mapping[str, str]) -> list[Path]:
    """They need not exist."""
    agents = OpenClaw(environ).folder / "agents"
    transcripts = sorted([*agents.glob("*/sessions"), *agents.glob("*/agent/openclaw-agent.sqlite")])
    codex = Codex(environ).folder
    return [
        *(codex / name for name in CODEX_FOLDERS),
        ClaudeCode(environ).folder / "projects",
        *(transcripts or [agents]),
    ]


def files_in(paths: Sequence[Path]) -> list[Path]:
    """Each file once. In a folder, only names that logs have."""
    files = []
    for path in paths:
        inside = (file for file in path.rglob("*") if _LOG_NAME.search(file.name) and file.is_file())
        files += sorted(inside) if path.is_dir() else [path]
    return list({file.resolve(): file for file in files}.values())


def sources_in(file: Path) -> list[Source]:
    return [Source(file, session) for session in sessions_in(file)] if file.suffix == ".sqlite" else [Source(file)]


def read_log(source: Source) -> Log:
    records = Records(text_of(source.path) if source.session is None else session_text(source.path, source.session))
    rest = iter(records)
    opening = list(islice(rest, OPENING_RECORDS))
    found = (kind for record in opening if isinstance(record, dict) for kind in FORMATS if kind.recognises(record))
    if (kind := next(found, None)) is None:
        if records.first_error:
            raise LogError(records.first_error)
        raise NoConversationError("no Codex, Claude Code, OpenClaw or Chat Completions conversation is in it")
    log = kind()
    log.read(chain(_earlier_pages(source.path, opening[0]) if kind is CodexLog else (), opening, rest))
    if log.skipped and not log.messages:
        raise LogError(records.first_error or f"not a {kind.title} log as expected ({log.first_problem[:200]})")
    return log


def _earlier_pages(path: Path, first: Any) -> Iterator[Any]:
    """A forked or reverted Codex thread points at the rollout that holds its earlier history."""
    home = next((folder.parent for folder in path.absolute().parents if folder.name in CODEX_FOLDERS), None)
    folders = [home / name for name in CODEX_FOLDERS] if home else [path.parent]
    pages: dict[Path, list[Any]] = {}
    while base := _history_base(first):
        name, end = base
        files = (file for folder in folders for file in folder.rglob(f"rollout-*{glob.escape(name)}.jsonl*"))
        file = next((file for file in files if file not in pages and file.name != path.name), None)
        if file is None:
            break
        records = (record for record in Records(text_of(file)) if isinstance(record, dict))
        pages[file] = [record for record in records if isinstance(at := record.get("ordinal"), int) and at < end]
        first = next(iter(pages[file]), None)
    return chain.from_iterable(reversed(pages.values()))


def _history_base(record: Any) -> tuple[str, int] | None:
    match record:
        case {"payload": {"history_base": {"thread_id": str(name), "end_ordinal_exclusive": int(end)}}}:
            return name, end
    return None
