"""The answer to a request that is not let through."""

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from trimtab.proxy.upstream.routing import destination


class RefusedError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"trimtab: {message}")
        self.status = status

    def response(self, request: Request) -> Response:
        """In the format that the caller speaks, so that its agent shows the message."""
        headers = {401: {"www-authenticate": "Bearer"}, 503: {"retry-after": "2"}}.get(self.status)
        return JSONResponse(destination(request).speaks.error(self.status, str(self)), self.status, headers)
