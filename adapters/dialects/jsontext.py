"""JSON that keeps what it is given: large integers, lone surrogates, and the bytes of whatever is not edited."""

import json
from collections.abc import Mapping
from typing import Any

import msgspec

Json = dict[str, Any]
Encoded = bytes | memoryview | msgspec.Raw

MAX_DEPTH = 200

_split_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_split_array = msgspec.json.Decoder(list[msgspec.Raw]).decode


class TooDeepError(Exception):
    def __init__(self) -> None:
        super().__init__(f"the request's JSON is nested more than {MAX_DEPTH} levels deep")


def parse(data: bytes) -> Any:
    try:
        return msgspec.json.decode(data)
    except ValueError:
        return json.loads(data)  # slower, and more lenient: it takes lone surrogates and NaN, as providers do


def loads(encoded: Encoded) -> Any:
    data = bytes(encoded)
    try:
        value = parse(data)
    except RecursionError as error:
        raise TooDeepError from error
    if data.count(b"[") + data.count(b"{") > MAX_DEPTH:
        _check_depth(value)
    return value


def text(value: Any, sort_keys: bool = False) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), sort_keys=sort_keys)


def dumps(value: Any) -> bytes:
    return encode(text(value))


def encode(json_text: str) -> bytes:
    # A lone surrogate becomes its \u escape, which is how it arrived.
    return json_text.encode(errors="backslashreplace")


def split_object(body: bytes) -> dict[str, Encoded]:
    """The fields of an object, not yet parsed. ValueError if it is none."""
    try:
        return dict(_split_object(body))
    except RecursionError as error:
        raise TooDeepError from error
    except msgspec.DecodeError:
        value = loads(body)
        if not isinstance(value, dict):
            raise ValueError("the body is not a JSON object") from None
        return {name: dumps(inner) for name, inner in value.items()}


def split_array(encoded: Encoded) -> list[bytes]:
    try:
        return list(map(bytes, _split_array(encoded)))
    except msgspec.DecodeError:
        value = loads(encoded)
        if not isinstance(value, list):
            raise ValueError("the history is not a JSON array") from None
        return list(map(dumps, value))


def join_object(fields: Mapping[str, Encoded | list[bytes]]) -> bytes:
    """A list holds the elements of an array. They may be large, and are copied once."""
    parts: list[Any] = []
    for name, value in fields.items():
        parts += [b",", dumps(name), b":"]
        if isinstance(value, list):
            separated = [b","] * (2 * len(value) - 1)
            separated[::2] = value
            parts += [b"[", *separated, b"]"]
        else:
            parts.append(value)
    return b"".join([b"{", *parts[1:], b"}"])


def fits(value: Any, shape: Any) -> bool:
    try:
        msgspec.convert(value, shape)
    except (msgspec.ValidationError, UnicodeError):
        return False
    return True


def _check_depth(value: Any) -> None:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        containers = [inner for inner in level if isinstance(inner, dict | list)]
        level = [inner for outer in containers for inner in (outer.values() if isinstance(outer, dict) else outer)]
        if not containers:
            return
    raise TooDeepError
