"""Which conversation a request belongs to in the ledger, and that conversation's running account. It blocks."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from cachetools import LRUCache
from msgspec.structs import replace

from trimtab.adapters.store.database import Database, StoreError
from trimtab.adapters.store.records import KeyedRecords, tabs
from trimtab.policies.accounts.tab import Tab, prints, replies, reply_key
from trimtab.policies.accounts.threshold import Bounds
from trimtab.policies.conversation import Item, digest
from trimtab.proxy.gateway.flight import Parsed

MOST_REMEMBERED = 1_000
MOVED_ITEMS = 4  # that a client may put between its last results and the reply
FARTHEST_ITEMS = 1_000
_FAILED = b"failed"
# What a reply was to the request that left a tab. Many conversations end their first request on the same example.
_ANSWER, _LATEST_IN_HISTORY = b"answer", b"latest"


@dataclass(frozen=True)
class Predecessor:
    """The previous request of a conversation."""

    tab: Tab
    key: bytes
    extends: bool = True  # otherwise the client has changed the history since


class Tabs:
    """Any thread may look a request up. Only the ledger's thread keeps and writes. What is in memory is locked.

    A failing store only makes the estimate coarser.
    """

    def __init__(self, database: Database) -> None:
        self._store, self._bounds_store = KeyedRecords(database, tabs, Tab), KeyedRecords(database, tabs, Bounds)
        self._recent: LRUCache[bytes, Tab] = LRUCache(MOST_REMEMBERED)
        self._bounds: LRUCache[bytes, Bounds] = LRUCache(MOST_REMEMBERED)
        self._unwritten: dict[bytes, Tab] = {}
        self._lock = threading.Lock()

    def earlier(self, parsed: Parsed) -> Predecessor | None:
        conversation, keys = parsed.document.conversation, _Keys(parsed)
        if conversation.continues:
            return self._first([keys.at(0)])
        items = conversation.items
        latest = list(islice(replies(items, newest_first=True), 2))
        if not latest:
            return None
        start, last = latest[0].start, items[latest[0].start : latest[0].stop]
        exact = [keys.at(start) + one for one in prints(last)] if len(latest) == 1 else []
        places = range(start, max(start - FARTHEST_ITEMS, 0), -1)
        if found := self._first([*exact, *map(keys.at, places[:MOVED_ITEMS])]):
            # An answer that is asked for again follows the first try at it.
            with self._lock:
                again = self._recent.get(key := keys.at(conversation.length))
            same = again is not None and again.conversation == found.tab.conversation and again.time > found.tab.time
            return Predecessor(again, key) if again and same else found
        roles = zip(latest, (_ANSWER, _LATEST_IN_HISTORY), strict=False)
        by_reply = (keys.by_reply(items[span.start : span.stop], role) for span, role in roles)
        if found := self._first(list(filter(None, by_reply))):
            return Predecessor(found.tab, found.key, extends=False)
        return self._first([keys.at(at) for at in places[MOVED_ITEMS:]])

    def name(self, parsed: Parsed, proposed: str, earlier: Predecessor | None, reply: Sequence[Item] = ()) -> str:
        """`proposed` is for a conversation that has no name yet. Runs with one history may all propose the same."""
        caller, keys = parsed.caller, _Keys(parsed)
        if thread := caller.thread or parsed.origin.session:
            return digest("thread", caller.key, thread).hex()[:12]
        if earlier:
            return earlier.tab.conversation
        opening = keys.at(parsed.document.conversation.length)
        exact = [opening + one for one in prints(reply)[:1] if reply]
        known = self._find([opening, opening + _FAILED, *exact])
        last, failed = known.get(opening), known.get(opening + _FAILED)
        if failed and failed.opens:
            return failed.conversation
        # The same reply again, to which nobody has answered, is a retry. Anything else is a new run.
        if retried := next((known[key] for key in exact if key in known and known[key].opens), None):
            return retried.conversation
        run = parsed.origin.run_id
        return digest(proposed, run, str(last and last.time)).hex()[:12] if last or run else proposed

    def keep(
        self, parsed: Parsed, tab: Tab, earlier: Predecessor | None, reply: Sequence[Item], response_id: str
    ) -> None:
        conversation, keys = parsed.document.conversation, _Keys(parsed)
        items, key = conversation.items, keys.at(conversation.length)
        kept = {} if conversation.continues else {key: tab}
        if earlier is None:
            kept |= {key + one: tab for one in prints(reply) if reply}
            # Only one run is the retry of an opening that failed.
            kept |= {at: replace(failed, opens=False) for at, failed in self._find([key + _FAILED]).items()}
        elif earlier.tab.opens and earlier.extends:
            kept[earlier.key] = replace(earlier.tab, opens=False)
        latest = next(replies(items, newest_first=True), None)
        said, role = (items[latest.start : latest.stop], _LATEST_IN_HISTORY) if latest else (reply, _ANSWER)
        if by_reply := keys.by_reply(said, role):
            kept[by_reply] = replace(tab, passes={})
        if handle := parsed.continuation(response_id):
            kept[keys.salt + handle] = replace(tab, length=0, transients=(), omitted_end=0, thought_end=0)
        self._keep(kept)

    def note_failed_opening(self, parsed: Parsed, name: str, now: float) -> None:
        """So that the retry is of the same conversation."""
        self._keep({_Keys(parsed).at(parsed.document.conversation.length) + _FAILED: Tab(name, opens=True, time=now)})

    def bounds(self, parsed: Parsed, told: int, compacts: bool, now: float) -> Bounds:
        """Of this caller's agent, now that it has gone on, or compacted, after being told this size."""
        key = digest("bounds", parsed.caller.key, parsed.origin.agent, parsed.document.conversation.model)
        known = self._bounds.get(key)
        with suppress(StoreError):
            if known is None or known.after(told, compacts) != known:
                known = self._bounds_store.find([key]).get(key, Bounds())
                if (moved := known.after(told, compacts)) != known:
                    self._bounds_store.put({key: moved}, now)
        self._bounds[key] = (known or Bounds()).after(told, compacts)
        return self._bounds[key]

    def write(self) -> None:
        unwritten, self._unwritten = self._unwritten, {}
        if unwritten:
            with suppress(StoreError):
                self._store.put(unwritten, max(tab.time for tab in unwritten.values()))

    def _keep(self, kept: dict[bytes, Tab]) -> None:
        self._unwritten |= kept
        with self._lock:
            self._recent.update(kept)

    def _first(self, keys: list[bytes]) -> Predecessor | None:
        with self._lock:
            if keys and keys[0] in self._recent:
                return Predecessor(self._recent[keys[0]], keys[0])
        known = self._find(keys)
        return next((Predecessor(known[key], key) for key in keys if key in known), None)

    def _find(self, keys: list[bytes]) -> dict[bytes, Tab]:
        """The later of what this process has and what another may have stored."""
        with self._lock:
            known = {key: self._recent[key] for key in keys if key in self._recent}
        with suppress(StoreError):
            stored = self._store.find(keys)
            known |= {key: tab for key, tab in stored.items() if key not in known or tab.time > known[key].time}
        return known


class _Keys:
    """Threads and runs that have the same history keep their accounts apart."""

    def __init__(self, parsed: Parsed) -> None:
        self._links, self._caller = parsed.links(), parsed.caller.key
        self.salt = digest(parsed.caller.thread or parsed.origin.session or parsed.origin.run_id)[:8]

    def at(self, length: int) -> bytes:
        return self.salt + self._links[length]

    def by_reply(self, reply: Sequence[Item], role: bytes) -> bytes | None:
        key = reply_key(self._caller, reply)
        return key and self.salt + key + role
