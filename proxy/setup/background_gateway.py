"""The gateway that installed agents use: a user service where there can be one, else a plain process."""

from collections.abc import Mapping
from contextlib import suppress

from trimtab.proxy.settings import Settings
from trimtab.proxy.setup import SetupError
from trimtab.proxy.setup.local_gateways import (
    START_SECONDS,
    LocalGateway,
    configured_url,
    find_gateway,
    gateway_at,
    start_in_background,
    stop_gateway,
    wait_for,
)
from trimtab.proxy.setup.user_service import Service, user_service


def active_service(settings: Settings) -> Service | None:
    service = user_service(settings)
    return service if service.installed() and service.available() else None


def start(settings: Settings, flags: Mapping[str, str]) -> LocalGateway:
    service = active_service(settings)
    if not service:
        return start_in_background(settings, flags)
    service.start()
    if gateway := wait_for(lambda: gateway_at(settings, configured_url(settings)), START_SECONDS):
        return gateway
    raise SetupError(f"the service did not come up at {configured_url(settings)}; see {service.log_hint}")


def stop(settings: Settings) -> bool:
    """Whether there was anything to stop."""
    was_running = find_gateway(settings) is not None
    if service := active_service(settings):
        service.stop()
    if gateway := find_gateway(settings):
        stop_gateway(settings, gateway)
    return was_running


def move(settings: Settings) -> LocalGateway:
    """Start at the configured address. A gateway at another one stops only once that address has proved usable."""
    former = find_gateway(settings)
    gateway = start_in_background(settings, {})
    if former:
        stop_gateway(settings, former)
    if not active_service(settings):
        return gateway
    stop(settings)
    return start(settings, {})


def start_as_service(settings: Settings) -> LocalGateway:
    """The service takes over from a gateway that is already running."""
    # A plain start fails at once and with its reason, where a service would retry in silence.
    if not gateway_at(settings, configured_url(settings)):
        move(settings)
    service = user_service(settings)
    try:
        service.install()
        stop(settings)
        return start(settings, {})
    except SetupError:
        # Agents that are already installed must not be left without a gateway.
        with suppress(SetupError):
            service.remove()
        service.file.unlink(missing_ok=True)
        if not find_gateway(settings):
            start_in_background(settings, {})
        raise


def require_service_manager(settings: Settings) -> None:
    require_fixed_port(settings)
    if obstacle := user_service(settings).obstacle():
        raise SetupError(f"{obstacle}; use `trimtab start` without --service")


def require_fixed_port(settings: Settings) -> None:
    if not settings.port:
        raise SetupError("agents need an address that stays the same: choose a port other than 0")
