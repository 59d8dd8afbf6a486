"""The inspector's routes. The page itself is public and holds no data; all that it asks for needs the token."""

import json
from collections.abc import Callable
from functools import cache
from importlib.resources import files
from typing import Any

from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from trimtab.adapters.store.database import StoreError
from trimtab.proxy.access import is_foreign
from trimtab.proxy.inspector.access import Access
from trimtab.proxy.inspector.buffer import Buffer
from trimtab.proxy.memory.schemas import explained
from trimtab.proxy.services import Services

VIEWS = {
    "pulse": "GET",
    "overview": "GET",
    "conversation": "GET",
    "change": "GET",
    "memories": "GET",
    "memory": "GET",
    "forget": "POST",
}
MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "cache-control": "no-store",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}

Handler = Callable[[Request], Response]


def inspector_routes(services: Services) -> list[BaseRoute]:
    inspector = _Inspector(services)
    return [
        Route("/trimtab", inspector.guarded(lambda request: Response(None, 308, {"location": "/trimtab/"}))),
        Route("/trimtab/", inspector.guarded(lambda request: _static("index.html"))),
        Route("/trimtab/static/{name}", inspector.guarded(lambda request: _static(request.path_params["name"]))),
        Route("/trimtab/api/session", inspector.guarded(inspector.session), methods=["POST"]),
        *(
            Route(f"/trimtab/api/{name}", inspector.guarded(inspector.view(name)), methods=[method])
            for name, method in VIEWS.items()
        ),
    ]


class _Inspector:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._access = Access(services.configuration.settings.state_dir)
        self._buffer = Buffer()
        services.bookkeeper.observers.append(self._buffer.observe)

    def guarded(self, handle: Handler) -> Handler:
        """Starlette runs the result in a thread, so handlers may block."""

        def endpoint(request: Request) -> Response:
            try:
                self._check_addresses(request)
                response = handle(request)
            except HTTPException as error:
                response = _error(error.status_code, error.detail)
            except ValidationError as error:
                response = _error(400, explained(error))
            except StoreError as error:
                response = _error(503, f"The store is unavailable: {error}")
            except OSError as error:
                response = _error(503, f"The state folder is unusable: {error.strerror}")
            response.headers.update(HEADERS)
            return response

        return endpoint

    def session(self, request: Request) -> Response:
        if not (token := self._access.redeem(request.headers.get("x-trimtab-ticket", ""))):
            raise HTTPException(401, "This link was used before, or has expired.")
        return _json({"token": token})

    def view(self, name: str) -> Handler:
        def handle(request: Request) -> Response:
            if not self._access.admits(request.headers.get("x-trimtab-token", "")):
                raise HTTPException(401, "This needs the inspector's token.")
            # Imported here because most gateways are never looked at.
            from trimtab.proxy.inspector.views import PageQuery, Views

            views = Views(self._services, self._buffer)
            return _json(getattr(views, name)(PageQuery.model_validate(dict(request.query_params))))

        return handle

    def _check_addresses(self, request: Request) -> None:
        """Stricter than the rest of the gateway: a page on another port of this machine is another site."""
        host = request.headers.get("host", "").lower()
        if is_foreign({"host": host}, self._services.configuration.settings):
            raise HTTPException(403, "The inspector does not answer under this host name: see `allowed_hosts`.")
        if request.headers.get("origin") not in (None, f"http://{host}", f"https://{host}"):
            raise HTTPException(403, "The inspector does not answer other sites.")


@cache
def _static_files() -> dict[str, bytes]:
    folder = files("trimtab.proxy.inspector.static")
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.name.rpartition(".")[2] in MEDIA_TYPES}


def _static(name: str) -> Response:
    if name not in _static_files():
        raise HTTPException(404, "There is no such file.")
    return Response(_static_files()[name], media_type=MEDIA_TYPES[name.rpartition(".")[2]])


def _json(value: Any, status: int = 200) -> Response:
    # As ASCII, since conversations may hold halves of surrogate pairs.
    return Response(json.dumps(value, separators=(",", ":")), status, media_type="application/json")


def _error(status: int, message: str) -> Response:
    return _json({"error": {"message": message, "type": "trimtab_error"}}, status)
