"""Keeping web pages away from a gateway that asks for no key.

A page reaches loopback under its own name (DNS rebinding), which shows in Host, or directly, which shows in Origin.
"""

import ipaddress
import socket
from collections.abc import Mapping
from urllib.parse import urlsplit

from trimtab.proxy.settings import Settings


def is_loopback(host: str) -> bool:
    """Whether listening on this address or name reaches this machine alone. Blocks."""
    try:
        return all(_is_loopback_address(str(entry[4][0])) for entry in socket.getaddrinfo(host, None))
    except (OSError, UnicodeError):
        return False


def is_foreign(headers: Mapping[str, str], settings: Settings) -> bool:
    host, origin = headers.get("host", "localhost"), headers.get("origin", "")
    # Desktop applications and extensions have schemes of their own. A sandboxed page's origin is "null".
    from_page = origin == "null" or origin.startswith(("http:", "https:"))
    return not _is_allowed(f"//{host}", settings) or (from_page and not _is_allowed(origin, settings))


def _is_allowed(url: str, settings: Settings) -> bool:
    try:
        name = (urlsplit(url).hostname or "").removesuffix(".")
    except ValueError:
        return False
    named = name == "localhost" or name.endswith(".localhost")
    return named or name in map(str.lower, (settings.host, *settings.allowed_hosts)) or _is_loopback_address(name)


def _is_loopback_address(text: str) -> bool:
    try:
        return ipaddress.ip_address(text).is_loopback
    except ValueError:
        return False
