"""The JSON records in a file or in OpenClaw's database."""

import gzip
import json
import re
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import zstandard

from trimtab.adapters.agents.logs import LogError

LARGEST_BYTES = 2**30
LARGEST_EVENT_BYTES = 2**22
MOST_TORN = 1_000

_VALUE = re.compile(r"[^\s\ufeff]")
# An indented line belongs to the broken value above it, and would pass for a record of its own.
_RECORD_START = re.compile(r"[\r\n](?=[^\s\]}])")


class Records:
    """The values in JSON text, however they are laid out, with lists opened. What is torn comes as None."""

    def __init__(self, text: str) -> None:
        self._text = text
        self.first_error = ""

    def __iter__(self) -> Iterator[Any]:
        text, at, torn = self._text, 0, 0
        decode = json.JSONDecoder(strict=False).raw_decode
        while start := _VALUE.search(text, at):
            try:
                value, at = decode(text, start.start())
            except (ValueError, RecursionError) as error:
                self.first_error = self.first_error or f"not valid JSON: {error}"
                if (torn := torn + 1) > MOST_TORN:
                    raise LogError(f"more than {MOST_TORN:,} lines are {self.first_error}") from error
                following = _RECORD_START.search(text, start.start())
                value, at = None, following.end() if following else len(text)
            yield from _opened(value)


def _opened(value: Any) -> list[Any]:
    """A list holds records, unless it holds messages: then it is one conversation."""
    if not isinstance(value, list):
        return [value]
    if value and isinstance(value[0], dict) and "role" in value[0]:
        return [{"messages": value}]
    return [{"messages": inner} if isinstance(inner, list) else inner for inner in value]


def text_of(path: Path) -> str:
    data = bytearray()
    try:
        with path.open("rb") as file, suppress(EOFError):  # an archive that is cut short ends in a torn line
            stream: Any = file
            if file.peek().startswith(b"\x1f\x8b"):
                stream = gzip.GzipFile(fileobj=file)
            elif file.peek().startswith(zstandard.FRAME_HEADER):
                stream = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
            while chunk := stream.read1(2**20):
                data += chunk
                if len(data) > LARGEST_BYTES:
                    raise LogError("it holds more than 1 GiB")
    except (OSError, zlib.error, zstandard.ZstdError) as error:
        raise LogError(getattr(error, "strerror", None) or str(error)) from error
    return data.decode(json.detect_encoding(data), errors="replace")


def sessions_in(database: Path) -> list[str]:
    query = "SELECT session_id FROM transcript_events GROUP BY session_id ORDER BY min(created_at)"
    return [row["session_id"] for row in _select(database, query)]


def session_text(database: Path, session: str) -> str:
    rows = _select(database, "SELECT * FROM transcript_events WHERE session_id = ? ORDER BY seq", session)
    return "\n".join(row["event_json"] or _unpacked(row["event_zstd"]) for row in rows)


def _unpacked(event: bytes) -> str:
    try:
        return zstandard.decompress(event, LARGEST_EVENT_BYTES).decode(errors="replace")
    except zstandard.ZstdError:
        return "null"


def _select(database: Path, query: str, *parameters: str) -> list[sqlite3.Row]:
    # Without `immutable`, even a reader leaves files beside a database that nobody else has open.
    in_use = database.with_name(f"{database.name}-wal").exists()
    address = f"{database.absolute().as_uri()}?{'mode=ro' if in_use else 'immutable=1'}"
    try:
        with closing(sqlite3.connect(address, uri=True)) as connection:
            connection.row_factory = sqlite3.Row
            return connection.execute(query, parameters).fetchall()
    except sqlite3.Error as error:
        raise LogError(f"not readable as OpenClaw's database: {error}") from error
