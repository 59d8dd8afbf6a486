"""The inspector's routes."""

from starlette.routing import BaseRoute

from trimtab.proxy.services import Services


def inspector_routes(services: Services) -> list[BaseRoute]:
    return []
