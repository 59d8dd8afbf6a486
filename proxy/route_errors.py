"""How the inspector's and memory's routes answer when they fail: in JSON, through Starlette's exception handlers."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.exceptions import ExceptionMiddleware
from starlette.responses import Response

from trimtab.policies.memory.intake import valid_text


def json_errors(outages: Mapping[type[Exception], Callable[[Any], str]]) -> Middleware:
    """For a route. `outages` gives the message of each exception that is answered with 503."""
    handlers: dict[type[Exception], Callable[..., Response]] = {
        HTTPException: lambda _, error: error_response(error.status_code, error.detail),
        ValidationError: lambda _, error: error_response(400, explained(error)),
    }
    for kind, message in outages.items():
        handlers[kind] = lambda _, error, message=message: error_response(503, message(error))
    return Middleware(ExceptionMiddleware, handlers=handlers)


def error_response(status: int, message: str) -> Response:
    return ascii_json({"error": {"message": message, "type": "trimtab_error"}}, status)


def ascii_json(value: Any, status: int = 200) -> Response:
    """Starlette's JSONResponse writes UTF-8, and fails on the halves of surrogate pairs that conversations may hold."""
    return Response(json.dumps(value, separators=(",", ":")), status, media_type="application/json")


def explained(error: ValidationError) -> str:
    """The first few problems, without the values, which may be long or private."""
    problems = [(".".join(map(str, problem["loc"])), problem["msg"]) for problem in error.errors()[:3]]
    return valid_text("; ".join(f"{place[:100]}: {message}" if place else message for place, message in problems))
