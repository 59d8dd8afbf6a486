"""Where the gateway will send a request."""

from dataclasses import dataclass

from starlette.requests import Request

from trimtab.adapters.dialects.base import Dialect
from trimtab.adapters.dialects.registry import CHAT, DIALECTS, MESSAGES


@dataclass(frozen=True)
class Destination:
    route: str | None
    path: str
    messages: bool
    speaks: Dialect


def destination(request: Request) -> Destination:
    route, path = None, request.scope["raw_path"].decode("latin-1")
    if path.startswith("/via/"):
        route, _, rest = path.removeprefix("/via/").partition("/")
        path = f"/{rest}"
    dialect = DIALECTS.get(path) or DIALECTS.get(f"/v1{path}")
    messages = dialect is MESSAGES or path.startswith(MESSAGES.path)
    messages |= dialect is None and ("anthropic-version" in request.headers or "x-api-key" in request.headers)
    return Destination(route, path, messages, dialect or (MESSAGES if messages else CHAT))
