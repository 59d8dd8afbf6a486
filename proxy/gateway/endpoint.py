"""The ASGI endpoint for everything that goes to an upstream."""

from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor

import httpx2
from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Scope, Send

from trimtab.adapters.compression import ENCODINGS, TooLargeError, UndecodableError
from trimtab.adapters.dialects.base import Dialect
from trimtab.proxy.gateway.attempts import Attempts
from trimtab.proxy.gateway.call import OFF, Call
from trimtab.proxy.gateway.client import Downstream, read_body, until_hang_up
from trimtab.proxy.gateway.planning import Planner
from trimtab.proxy.gateway.relay import Relay
from trimtab.proxy.services import Services
from trimtab.proxy.upstream import BODY_HEADERS, Upstream, base_url_for, describe_failure, destination, end_to_end, join

POLICY_THREADS = 8


class Gateway:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._planner = Planner(services)
        self._pool = ThreadPoolExecutor(POLICY_THREADS, "policies")
        self._upstream = Upstream(services.configuration.settings)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, client = Request(scope, receive), Downstream(send)
        configuration = self._services.configuration
        configuration.follow_file()
        goal = destination(request)
        route, dialect, speaks = goal.route, goal.dialect, goal.speaks
        if request.headers.get("upgrade", "").lower() == "websocket":
            return await client.error(speaks, 426, "trimtab does not serve WebSockets: use HTTP")
        if route is not None and route not in configuration.settings.routes:
            return await client.error(speaks, 404, f"trimtab has no route named {route!r} in its settings")
        base_url = base_url_for(configuration.settings, goal.messages, route)
        url = join(base_url, f"{goal.path}?{scope['query_string'].decode('latin-1')}", goal.messages)
        readable = request.headers.get("content-encoding", "identity").lower() in (*ENCODINGS, "identity")
        try:
            if dialect and request.method == "POST" and readable:
                return await self._generate(request, client, dialect, route, base_url, url)
            return await self._pass_through(request, client, speaks, url)
        except TooLargeError as error:
            return await client.error(speaks, 413, str(error))
        except (UndecodableError, httpx2.InvalidURL) as error:
            return await client.error(speaks, 400, str(error))
        except ClientDisconnect:
            return None

    async def close(self) -> None:
        await self._upstream.close()
        self._pool.shutdown(wait=False, cancel_futures=True)

    async def _generate(
        self, request: Request, client: Downstream, dialect: Dialect, route: str | None, base_url: str, url: str
    ) -> None:
        configuration = self._services.configuration
        mode = request.headers.get("x-trimtab-mode", configuration.mode).strip().lower()
        if mode != OFF and mode not in configuration.catalog.modes:
            choices = ", ".join([*configuration.catalog.modes, OFF])
            return await client.error(dialect, 400, f"X-Trimtab-Mode must be one of: {choices}")
        body = await read_body(request, configuration.settings.max_body_bytes)
        call = Call(dialect, request.headers, body, base_url, mode, request.scope.get("tenant", ""), route)
        headers = [
            *end_to_end(request.headers.raw, (*BODY_HEADERS, b"accept-encoding")),
            (b"accept-encoding", b"identity"),
        ]
        attempts = Attempts(self._services, self._planner, self._pool, self._upstream, call, url, headers)
        return await until_hang_up(request.receive, Relay(attempts, client).run())

    async def _pass_through(self, request: Request, client: Downstream, speaks: Dialect, url: str) -> None:
        """Raw bytes in both directions, with their own headers."""

        async def relay(response: httpx2.Response) -> None:
            await client.start(response.status_code, end_to_end(response.headers.raw))
            async for chunk in response.aiter_raw():
                await client.write(chunk)
            await client.write(b"", last=True)

        has_body = "content-length" in request.headers or "transfer-encoding" in request.headers
        content: AsyncIterator[bytes] | bytes = request.stream() if has_body else b""
        try:
            response = await self._upstream.open(request.method, url, end_to_end(request.headers.raw), content)
            try:
                await until_hang_up(request.receive, relay(response))
            finally:
                await response.aclose()
        except httpx2.HTTPError as error:
            if not client.started:
                await client.error(speaks, *describe_failure(error, url))
