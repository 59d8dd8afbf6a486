"""The application: its routes, and what runs beside them."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from prometheus_client import CONTENT_TYPE_LATEST
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route, Router, request_response
from starlette.types import ASGIApp, Receive, Scope, Send

from trimtab.proxy.access import METRICS_PATH, Admission, Keyring
from trimtab.proxy.configuration import Configuration
from trimtab.proxy.gateway.request import Gateway
from trimtab.proxy.health import HealthCheck
from trimtab.proxy.identity import Caller, identify
from trimtab.proxy.inspector.routes import inspector_routes
from trimtab.proxy.memory.routes import memory_routes
from trimtab.proxy.periodic import Poll
from trimtab.proxy.run_prefix import RunPrefix
from trimtab.proxy.services import Services
from trimtab.proxy.sweeper import Sweeper
from trimtab.proxy.team_routes import team_routes

UPKEEP_SECONDS = 1


def create_app(services: Services, pid: int) -> Starlette:
    """`pid` is the process to signal in order to stop the gateway."""
    configuration = services.configuration
    sweeper = Sweeper(services.database, configuration)
    keyring = Keyring(services.database, configuration.settings)
    keys, store = Poll(keyring.refresh), Poll(configuration.follow_store)
    admission = Admission(services, keyring, keys)
    gateway = Gateway(services, admission)

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        services.start()
        keyring.refresh()
        sweeper.start()
        upkeep = asyncio.create_task(_upkeep(services, keys, store))
        try:
            yield
        finally:
            upkeep.cancel()
            sweeper.stop()
            await gateway.close()
            await asyncio.to_thread(services.close)

    guarded = [
        *team_routes(services),
        *memory_routes(services.memory, partial(_caller_of, services)),
        # The gateway's own paths never go upstream, even when misspelt.
        Route("/trimtab/{rest:path}", PlainTextResponse("Not Found", 404)),
    ]
    routes = [
        Route("/healthz", HealthCheck(services, keyring, store, pid).answer),
        *inspector_routes(services),
        Route(METRICS_PATH, admission.guard(request_response(partial(_metrics, services))), methods=["GET"]),
        Route("/trimtab/{rest:path}", admission.guard(Router(guarded))),
        Route("/{path:path}", gateway),
    ]
    middleware = [Middleware(_following_file, configuration), Middleware(RunPrefix)]
    return Starlette(routes=routes, middleware=middleware, lifespan=lifespan)


def _following_file(app: ASGIApp, configuration: Configuration) -> ASGIApp:
    """Every request, from its admission on, goes by the settings file as it is now."""

    async def follow(scope: Scope, receive: Receive, send: Send) -> None:
        configuration.follow_file()
        await app(scope, receive, send)

    return follow


def _metrics(services: Services, request: Request) -> Response:
    return Response(services.metrics.exposition(), media_type=CONTENT_TYPE_LATEST)


async def _caller_of(services: Services, request: Request) -> Caller:
    settings, tenant = services.configuration.settings, request.scope.get("tenant", "")
    caller = identify(request.headers, settings, tenant, query=request.url.query)
    return services.accepted_tokens.proven(caller)


async def _upkeep(services: Services, *polls: Poll) -> None:
    while True:
        services.metrics.tasks.set(len(asyncio.all_tasks()))
        await asyncio.sleep(UPKEEP_SECONDS)
        for poll in polls:
            poll.start()
