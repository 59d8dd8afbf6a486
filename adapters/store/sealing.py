"""Records that only a holder of the conversation can open.

Decisions contain pieces of tool output. Each is encrypted with a key derived from the caller and the history, so
the store alone reveals nothing, and every request that needs a record brings its key.
"""

import json
import os
from hashlib import sha256
from typing import TypeVar

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

NONCE_BYTES = 12

Record = TypeVar("Record")


def address(secret: bytes) -> bytes:
    return sha256(b"address" + secret).digest()[:16]


def seal(secret: bytes, record: object) -> bytes:
    nonce = os.urandom(NONCE_BYTES)
    # The standard encoder, because it can write lone surrogates.
    return nonce + _cipher(secret).encrypt(nonce, json.dumps(msgspec.to_builtins(record), default=list).encode(), None)


def unseal(secret: bytes, sealed: bytes, kind: type[Record]) -> Record | None:
    """None for a damaged record."""
    try:
        plain = _cipher(secret).decrypt(sealed[:NONCE_BYTES], sealed[NONCE_BYTES:], None)
        return msgspec.convert(json.loads(plain), kind, str_keys=True)
    except (InvalidTag, ValueError):
        return None


def _cipher(secret: bytes) -> AESGCM:
    return AESGCM(sha256(b"key" + secret).digest())
