"""The gateways that the command line can show and steer."""

from trimtab.proxy.registry import running_gateways
from trimtab.proxy.settings import Settings
from trimtab.proxy.setup.gateway import LocalGateway, find_gateway, gateway_at


def answering_gateways(settings: Settings) -> list[LocalGateway]:
    """Those of this state folder. The standing one comes before those that `trimtab run` started."""
    standing = find_gateway(settings)
    others = (
        entry for entry in running_gateways(settings.state_dir) if not standing or entry.pid != standing.health.pid
    )
    found = [standing, *(gateway_at(settings, _reachable(entry.url)) for entry in others)]
    return list({gateway.health.pid: gateway for gateway in found if gateway}.values())


def _reachable(url: str) -> str:
    """Browsers refuse the address that stands for every interface."""
    return url.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")
