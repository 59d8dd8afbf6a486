"""Whether a login token proves the account that it names. The gateway cannot check one, and not every upstream does.

So one upstream vouches for each account: the first to accept a token of it. The store keeps which that is.
"""

import asyncio
import threading
from dataclasses import replace
from urllib.parse import urlsplit

from cachetools import FIFOCache

from trimtab.adapters.dialects import DIALECTS
from trimtab.policies.memory.spaces import Scope
from trimtab.proxy.configuration import Configuration
from trimtab.proxy.identity import Caller
from trimtab.proxy.routing import upstream_for

MOST_ACCEPTED_TOKENS = 10_000


class AcceptedTokens:
    """Tokens that their account's upstream has accepted. Until then, the account is only a claim."""

    def __init__(self, configuration: Configuration) -> None:
        self._configuration = configuration
        self._servers: FIFOCache[str, str] = FIFOCache(MOST_ACCEPTED_TOKENS)  # by the token that each accepted
        self._lock = threading.Lock()

    async def add(self, caller: Caller, base_url: str) -> None:
        server = _server(base_url)
        if caller in self or not self._may_vouch(server, caller):
            return
        if server != self._voucher(caller):
            await asyncio.to_thread(self._appoint, server, caller)
        with self._lock:
            self._servers[caller.token] = server

    def __contains__(self, caller: Caller) -> bool:
        with self._lock:
            return caller.account == caller.token or self._servers.get(caller.token) == self._voucher(caller)

    def proven(self, caller: Caller) -> Caller:
        """A token that has proven nothing is an account of its own, as an API key is."""
        return caller if caller in self else replace(caller, account=caller.token)

    def memory_of(self, caller: Caller, base_url: str) -> Scope:
        """A new token may read on its way to the account's upstream, which shows nothing to one that is forged."""
        if caller in self:
            return caller.scope
        if self._may_vouch(_server(base_url), caller):
            return replace(caller.scope, may_write=False)
        own = self.proven(caller).scope
        return replace(own, private_to=own.private_to or own.caller, stranger=True)

    def _voucher(self, caller: Caller) -> str:
        return self._configuration.facts.get(_fact(caller), "")

    def _may_vouch(self, server: str, caller: Caller) -> bool:
        """A provider or a company's gateway takes over from a local server, and from one that the user has left."""
        if (voucher := self._voucher(caller)) in ("", server):
            return True
        return server.startswith("https:") and not (voucher.startswith("https:") and voucher in self._in_use())

    def _in_use(self) -> set[str]:
        settings = self._configuration.settings
        urls = [upstream_for(settings, dialect)[0] for dialect in DIALECTS.values()]
        return {_server(url) for url in (*urls, *(str(route.upstream) for route in settings.routes.values()))}

    def _appoint(self, server: str, caller: Caller) -> None:
        """Blocks. Another process may have just appointed one."""
        self._configuration.follow_store()
        if self._may_vouch(server, caller):
            self._configuration.learn(_fact(caller), server)


def _server(base_url: str) -> str:
    """Without a password, a path or a query, any of which may hold a key."""
    parts = urlsplit(base_url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"


def _fact(caller: Caller) -> str:
    return f"login {caller.account}"
