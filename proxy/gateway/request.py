"""The story of a request: admit, plan, send, relay, answer recalls, record."""

import asyncio
import time
from functools import partial

import httpx2
from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Scope, Send

from trimtab.adapters.compression import ENCODINGS, TooLargeError, UndecodableError
from trimtab.adapters.dialects.jsontext import TooDeepError
from trimtab.adapters.dialects.stream import OversizedEventError
from trimtab.proxy.access import Admission, RefusedError
from trimtab.proxy.gateway.caches import note_answered
from trimtab.proxy.gateway.client import Client, RequestError, read_body, until_hang_up
from trimtab.proxy.gateway.flight import OFF, Attempt, Flight
from trimtab.proxy.gateway.keep_warm import Warmer
from trimtab.proxy.gateway.planning import Planner
from trimtab.proxy.gateway.recalls import Recalls
from trimtab.proxy.gateway.relay import TornStreamError, finish_reply, pass_through, relay_error, relay_round
from trimtab.proxy.gateway.retries import Sender
from trimtab.proxy.holdout import needs_reply
from trimtab.proxy.routing import Address, Target, address_of, resolve_target
from trimtab.proxy.services import Services
from trimtab.proxy.shared_key import with_shared_key
from trimtab.proxy.upstream import UpstreamClient, describe_failure


class Gateway:
    """The ASGI endpoint for everything that goes to an upstream."""

    def __init__(self, services: Services, admission: Admission) -> None:
        self._services, self._admission = services, admission
        self._upstream = UpstreamClient(services.configuration.settings)
        self._planner = Planner(services)
        self._sender = Sender(services, self._planner, self._upstream)
        self._warmer = Warmer(services, self._upstream)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        address = address_of(request)
        client, flight = Client(send, address.dialect), None
        try:
            request, target = await self._admit(request, address)
            if not _is_readable(request, address):
                return await pass_through(request, target, self._upstream, client)
            flight = await self._open_flight(request, target)
            async with until_hang_up(request.receive):
                attempt = await self._plan(flight)
                response = await self._sender.send(flight, attempt)
                recalls = Recalls.if_needed(flight, self._services)
                while response.is_success:
                    reply = await relay_round(
                        flight, response, client, recalls.filter if recalls else None, partial(self._note_arm, flight)
                    )
                    continuation = await recalls.answer(reply) if recalls else None
                    if continuation is None:
                        await note_answered(flight, self._services)
                        return await finish_reply(reply, response, client)
                    response = await self._sender.send(flight, continuation)
                await relay_error(flight, response, client)
        except RefusedError as refusal:
            await self._admission.refuse(request, refusal)(scope, receive, send)
        except ClientDisconnect:
            pass
        except Exception as error:
            await self._fail(flight, client, error)
        finally:
            if flight:
                await self._record(flight)

    async def close(self) -> None:
        await self._warmer.close()
        await self._upstream.close()
        self._planner.close()

    async def _admit(self, request: Request, address: Address) -> tuple[Request, Target]:
        request = Request(await self._admission.admit(request), request.receive)
        # With this status, agents fall back to HTTP at once.
        if request.headers.get("upgrade", "").lower() == "websocket":
            raise RequestError(426, "trimtab does not serve WebSockets: use HTTP")
        settings = self._services.configuration.settings
        if (target := resolve_target(address, settings)) is None:
            raise RequestError(404, f"trimtab has no route named {address.route!r} in its settings")
        return await with_shared_key(request, target, settings.max_body_bytes), target

    async def _open_flight(self, request: Request, target: Target) -> Flight:
        configuration = self._services.configuration
        mode = request.headers.get("x-trimtab-mode", configuration.mode).strip().lower()
        if mode not in (choices := [*configuration.catalog.modes, OFF]):
            raise RequestError(400, f"X-Trimtab-Mode must be one of: {', '.join(choices)}")
        # A client counts tokens to learn how long its own history is.
        mode = OFF if target.address.counts else mode
        body = await read_body(request, configuration.settings.max_body_bytes)
        return Flight(target, request.headers, body, mode, self._services.metrics, request.scope.get("tenant", ""))

    async def _plan(self, flight: Flight) -> Attempt:
        started = time.perf_counter()
        attempt = await self._planner.plan(flight)
        self._services.metrics.delay.observe(time.perf_counter() - started)
        self._warmer.supersede(flight, attempt.plan)
        return attempt

    async def _note_arm(self, flight: Flight) -> None:
        services, parsed = self._services, flight.parsed
        if parsed and flight.reply and flight.overheard and needs_reply(parsed):
            with flight.fail_open("store"):
                async with asyncio.timeout(services.configuration.settings.deadline):
                    draw = await asyncio.to_thread(
                        services.holdout.note_reply, parsed, flight.overheard, flight.reply.response_id, flight.time
                    )
                flight.parsed = parsed.with_draw(draw)

    async def _fail(self, flight: Flight | None, client: Client, error: Exception) -> None:
        """The boundary for whatever a request cannot do without: the client gets an error in its own format."""
        match error:
            case RequestError():
                status, message = error.status, str(error)
            case httpx2.HTTPError():
                status, message = describe_failure(error)
            case TooLargeError():
                status, message = 413, str(error)
            case UndecodableError() | TooDeepError() | httpx2.InvalidURL():
                status, message = 400, str(error)
            case TornStreamError() | OversizedEventError():
                status, message = 502, f"trimtab: {error}"
            case _ if flight:
                flight.note_failure("reply", error)
                status, message = 502, "trimtab: the upstream's reply could not be relayed"
            case _:
                raise error
        if flight:
            flight.status = status
        await client.fail(status, message, flight.reply if flight else None)

    async def _record(self, flight: Flight) -> None:
        flight.seconds = max(time.time() - flight.time, 0)
        if parsed := flight.parsed:
            expected_hit = flight.plan is not None and flight.plan.outcome.cached.sent > 2 * parsed.rules.minimum
            for number, usage in enumerate(flight.usages):
                self._services.observations.note_cache(parsed.endpoint, expected_hit and not number, usage.cached)
        if flight.target.address.generates:
            with flight.fail_open("keep_warm"):
                self._warmer.follow(flight)
            self._services.bookkeeper.request(flight)
        if flight.response:
            await flight.response.aclose()


def _is_readable(request: Request, address: Address) -> bool:
    encoding = request.headers.get("content-encoding", "identity").lower()
    return (address.generates or address.counts) and request.method == "POST" and encoding in (*ENCODINGS, "identity")
