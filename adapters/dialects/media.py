"""About how many tokens an image or a document takes. The length of its base64 says nothing."""

import base64
import io
from contextlib import suppress
from typing import Any

import imagesize

from trimtab.adapters.dialects.jsontext import Json

UNKNOWN_TOKENS = 1_200
LOW_DETAIL_TOKENS = 85
# Providers bill by area, and scale a larger image down.
PIXELS_PER_TOKEN, MOST_TOKENS = 750, 1_600
HEADER_CHARACTERS = 131_072  # a photograph's size may come after its thumbnail


def media_tokens(part: Json) -> int:
    inner = part.get("image_url") or part.get("source")
    holder = part | (inner if isinstance(inner, dict) else {"url": inner})
    if holder.get("detail") == "low":
        return LOW_DETAIL_TOKENS
    pixels = _pixels(holder.get("data") or holder.get("url")) if "image" in part["type"] else 0
    return min(max(pixels // PIXELS_PER_TOKEN, LOW_DETAIL_TOKENS), MOST_TOKENS) if pixels else UNKNOWN_TOKENS


def _pixels(encoded: Any) -> int:
    """0 for an address, or for what is no image."""
    with suppress(ValueError, TypeError, AttributeError):
        start = encoded.find("base64,", 0, 100) + len("base64,") if encoded.startswith("data:") else 0
        header = base64.b64decode(encoded[start : start + HEADER_CHARACTERS], validate=True)
        width, height = imagesize.get(io.BytesIO(header), exif_rotation=False)
        return int(max(width, 0) * max(height, 0))
    return 0
