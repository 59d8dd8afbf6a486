"""What a tenant, and its `install`, `doctor` and `run`, ask of a team's gateway. The access key names the tenant."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Annotated

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from trimtab.adapters.compression import TooLargeError, UndecodableError
from trimtab.adapters.dialects import DIALECTS
from trimtab.adapters.store.database import Database, StoreError
from trimtab.adapters.store.queries.summary import LedgerQueries
from trimtab.adapters.store.queries.totals import Totals
from trimtab.adapters.store.runs import Runs
from trimtab.proxy.access import RefusedError
from trimtab.proxy.configuration import Catalog
from trimtab.proxy.gateway.client import read_body
from trimtab.proxy.origin import storable
from trimtab.proxy.reports.summary import summary_json
from trimtab.proxy.route_errors import ascii_json
from trimtab.proxy.routing import Address, resolve_target
from trimtab.proxy.services import Services
from trimtab.proxy.setup.addresses import shown

TERMS_PATH = "/trimtab/access"
RUNS_PATH = "/trimtab/runs"
REPORT_PATH = "/trimtab/report"
LARGEST_BODY_BYTES = 8_192
SETTLE_SECONDS = 0.5  # for other workers and replicas, which write their rows a moment after their replies
CATCH_UP_SECONDS = 5


class UpstreamTerms(msgspec.Struct, frozen=True):
    url: str
    lends_key: bool


class Terms(msgspec.Struct, frozen=True):
    """What an access key gets at a gateway."""

    tenant: str
    upstreams: dict[str, UpstreamTerms]  # by dialect


class Ending(msgspec.Struct, frozen=True):
    run_id: Annotated[str, msgspec.Meta(pattern=r"\S")]
    exit_code: Annotated[int, msgspec.Meta(ge=-(2**31), lt=2**32)]  # or minus the signal that ended the command


def team_routes(services: Services) -> list[Route]:
    return [
        Route(TERMS_PATH, partial(_terms, services)),
        Route(RUNS_PATH, partial(_end_run, services), methods=["POST"]),
        Route(REPORT_PATH, partial(_report, services)),
    ]


def finish_run(database: Database, catalog: Catalog, run_id: str, tenant: str, exit_code: int) -> Totals:
    """Blocks."""
    Runs(database).finish(run_id, tenant, exit_code)
    return LedgerQueries(database, catalog.tariff, run_id=run_id, tenant=tenant).totals()


async def _terms(services: Services, request: Request) -> Response:
    tenant, route = _tenant(request), request.query_params.get("route")
    settings, upstreams = services.configuration.settings, {}
    for name, dialect in DIALECTS.items():
        if not (target := resolve_target(Address(route, dialect.path, "", dialect), settings)):
            raise RefusedError(404, f"the gateway has no route named {route!r}")
        upstreams[name] = UpstreamTerms(shown(target.base_url), bool(target.key_variable) or target.has_credential)
    return Response(msgspec.json.encode(Terms(tenant, upstreams)), media_type="application/json")


async def _end_run(services: Services, request: Request) -> Response:
    tenant = _tenant(request)
    try:
        ending = msgspec.json.decode(await read_body(request, LARGEST_BODY_BYTES), type=Ending)
    except (ValueError, msgspec.DecodeError, TooLargeError, UndecodableError) as error:
        raise RefusedError(400, f"the body must be JSON with a run_id and an exit_code: {error}") from error
    await asyncio.sleep(SETTLE_SECONDS)
    await asyncio.to_thread(services.bookkeeper.catch_up, CATCH_UP_SECONDS)
    run_id, catalog = storable(ending.run_id.strip()), services.configuration.catalog
    return await _summary(partial(finish_run, services.database, catalog, run_id, tenant, ending.exit_code))


async def _report(services: Services, request: Request) -> Response:
    tenant = _tenant(request)
    return await _summary(lambda: services.queries(tenant=tenant).totals())


async def _summary(totals: Callable[[], Totals]) -> Response:
    try:
        return ascii_json(summary_json(await run_in_threadpool(totals)))
    except StoreError as error:
        raise RefusedError(503, "the ledger is unavailable") from error


def _tenant(request: Request) -> str:
    if not (tenant := request.scope.get("tenant")):
        raise RefusedError(401, "this route needs an access key")
    return str(tenant)
