"""The application: its routes, and what runs beside them."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from importlib.metadata import version

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from trimtab.proxy.gateway.endpoint import Gateway
from trimtab.proxy.identity import Caller, identify
from trimtab.proxy.inspector.routes import inspector_routes
from trimtab.proxy.memory.routes import memory_routes
from trimtab.proxy.services import Services

UPKEEP_SECONDS = 1


def create_app(services: Services) -> Starlette:
    gateway, configuration = Gateway(services), services.configuration
    release = version("trimtab")

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        services.start()
        upkeep = asyncio.create_task(_upkeep(services))
        try:
            yield
        finally:
            upkeep.cancel()
            await gateway.close()
            await asyncio.to_thread(services.close)

    async def health(request: Request) -> Response:
        configuration.follow_file()
        await asyncio.to_thread(configuration.follow_store)
        problem = configuration.store_problem
        state = {"status": "degraded" if problem else "ok", "mode": configuration.mode, "store": problem or "ok"}
        return JSONResponse(state | {"service": "trimtab", "version": release, "pid": os.getpid()})

    async def metrics(request: Request) -> Response:
        return Response(generate_latest(services.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    async def caller_of(request: Request) -> Caller:
        caller = identify(request.headers, configuration.settings, request.scope.get("tenant", ""))
        return caller if caller in services.vouched else replace(caller, account=caller.token)

    routes = [
        Route("/healthz", health),
        Route("/metrics", metrics),
        *memory_routes(services.memory, caller_of),
        *inspector_routes(services),
        # The gateway's own paths never go upstream, even when misspelt.
        Route("/trimtab/{rest:path}", PlainTextResponse("Not Found", 404)),
        Route("/{path:path}", gateway),
    ]
    return Starlette(routes=routes, lifespan=lifespan)


async def _upkeep(services: Services) -> None:
    while True:
        await asyncio.sleep(UPKEEP_SECONDS)
        await asyncio.to_thread(services.configuration.follow_store)
        services.bookkeeper.retry()
