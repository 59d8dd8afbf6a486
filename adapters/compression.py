"""Compressed request bodies, decoded under a size limit."""

import gzip
import io
import zlib
from collections.abc import Callable
from typing import IO, Any

import zstandard

_READERS: dict[str, Callable[[IO[bytes]], Any]] = {
    "gzip": lambda source: gzip.GzipFile(fileobj=source),
    "zstd": lambda source: zstandard.ZstdDecompressor().stream_reader(source, read_across_frames=True),
}
ENCODINGS = frozenset(_READERS)
PIECE_BYTES = 2**20


class TooLargeError(Exception):
    def __init__(self, limit: int) -> None:
        super().__init__(f"the request body is larger than the gateway's limit of {limit} bytes (max_body_bytes)")


class UndecodableError(Exception):
    pass


def decompress(body: bytes, encoding: str, limit: int) -> bytes:
    decoded = bytearray()
    try:
        reader = _READERS[encoding](io.BytesIO(body))
        while piece := reader.read(PIECE_BYTES):
            decoded += piece
            if len(decoded) > limit:
                raise TooLargeError(limit)
    except (OSError, EOFError, zlib.error, zstandard.ZstdError) as error:
        raise UndecodableError(f"the request body is not valid {encoding}: {error}") from error
    return bytes(decoded)
