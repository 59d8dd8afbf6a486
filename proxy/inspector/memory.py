"""What the Memory page is told, as JSON values, and what it may do. Every method blocks."""

from collections.abc import Callable, Set
from functools import cached_property

from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from trimtab.adapters.memory.browsing import MemoryBrowser
from trimtab.adapters.memory.reader import StoredSpace
from trimtab.adapters.store.ledger import Record
from trimtab.policies.memory.excerpts import highlighted, snippet
from trimtab.policies.memory.intake import entry_digest
from trimtab.policies.memory.keywords import are_forms, root
from trimtab.policies.memory.model import Entry
from trimtab.policies.memory.ranking import query_terms
from trimtab.policies.memory.spaces import EVERYONE, Scope
from trimtab.policies.redaction import redact
from trimtab.proxy.inspector.memory_owners import Owner, owners_of
from trimtab.proxy.services import Services

MEMORY_VIEWS = {"version": "GET", "entries": "GET", "entry": "GET", "doomed": "GET", "forget": "POST"}
ENTRIES = 30  # to a page

_WITHOUT_NUL = r"^[^\x00]*$"
_GONE = "This entry is not in the chosen memory. It may have been forgotten."


class MemoryQuery(BaseModel):
    whose: str = Field("", max_length=200, pattern=_WITHOUT_NUL)  # an owner's key, or "" for all
    search: str = Field("", max_length=2_000, pattern=_WITHOUT_NUL)
    related: bool = False  # in place of the matches, what else the model's recall would find
    page: int = Field(0, ge=0, le=10**9)
    upto: int = Field(0, ge=0, lt=2**63)
    entry: int = Field(0, ge=0, lt=2**63)
    seal: str = Field("", max_length=200)  # stands for the entries that the user has agreed to forget


class MemoryViews:
    """One serves one request. `title_of` gives a conversation's title, or ""."""

    def __init__(self, services: Services, title_of: Callable[[str], str]) -> None:
        self._memory, self._title_of = services.memory, title_of
        self._browser = MemoryBrowser(services.database)

    def version(self, query: MemoryQuery) -> Record:
        """Cheap enough to ask every few seconds."""
        return {"version": self._browser.version()}

    def entries(self, query: MemoryQuery) -> Record:
        # Read first, so that a change during this request shows at the next look.
        version = self._browser.version()
        spaces, terms = self._spaces(query), self._terms(query)
        wanted = terms if query.search.strip() else None
        listing = self._browser.listing(spaces, wanted, query.upto, query.page, ENTRIES)
        if query.related:
            hits = self._memory.search(self._scope(query), query.search, 4 * ENTRIES)
            found = [hit.entry for hit in hits if len(highlighted(hit.entry.indexed_text, terms)) == 1][:ENTRIES]
        else:
            found = self._get(spaces, listing.ids)
        return {
            "version": version,
            "owners": [self._named(one) for one in self._owners.values() if one.entries or one.key == query.whose],
            "entries": [self._listed(entry, terms) for entry in found],
            "searchable": wanted is None or bool(terms),
            "size": ENTRIES,
        } | {name: getattr(listing, name) for name in ("page", "total", "upto", "newer")}

    def entry(self, query: MemoryQuery) -> Record:
        if not (detail := self._memory.detail(self._scope(query), query.entry)):
            raise HTTPException(404, _GONE)
        terms, entry = self._terms(query), detail.entry.masked()
        around = {"sources": detail.sources, "links": detail.links, "history": detail.history}
        return (
            self._listed(entry, terms)
            | {"text": highlighted(entry.text, terms), "words": [*entry.keywords, *entry.tags]}
            | {name: [self._listed(one) for one in entries] for name, entries in around.items()}
        )

    def doomed(self, query: MemoryQuery) -> Record:
        """All that `forget` would remove, the chosen entry first."""
        entries, seal = self._doomed(query)
        return {
            "entries": [self._listed(entry) | {"text": [entry.masked().text]} for entry in entries],
            "notes": self._browser.shaped_notes([entry.id for entry in entries]),
            "seal": seal,
        }

    def forget(self, query: MemoryQuery) -> Record:
        if query.seal != self._doomed(query)[1]:
            raise HTTPException(409, "What goes with this entry has changed, so nothing was forgotten.")
        return {"forgotten": self._memory.forget(Scope.of(*self._homes), [query.entry])}

    @cached_property
    def _owners(self) -> dict[str, Owner]:
        return owners_of(self._memory.store.spaces(EVERYONE), self._browser.conversations())

    @cached_property
    def _homes(self) -> dict[str, tuple[StoredSpace, Owner]]:
        return {space.name: (space, owner) for owner in self._owners.values() for space in owner.spaces}

    def _spaces(self, query: MemoryQuery) -> list[StoredSpace]:
        return [space for space, owner in self._homes.values() if query.whose in ("", owner.key)]

    def _scope(self, query: MemoryQuery) -> Scope:
        return Scope.of(*(space.name for space in self._spaces(query)))

    def _terms(self, query: MemoryQuery) -> Set[str]:
        """Other forms stand in only for a word that no entry has, since some of them are other words."""
        if not (terms := query_terms(query.search)):
            return set()
        with self._memory.store.read(self._spaces(query)) as reader:
            absent = [term for term, held in reader.holders(terms).items() if not held]
            stored = reader.terms_from({root(term) for term in absent} - {""})
        return {*terms, *(form for form in stored if any(are_forms(form, term) for term in absent))}

    def _get(self, spaces: list[StoredSpace], ids: list[int]) -> list[Entry]:
        with self._memory.store.read(spaces) as reader:
            found = {entry.id: entry for entry in reader.get(ids)}
        return [found[one] for one in ids if one in found]

    def _doomed(self, query: MemoryQuery) -> tuple[list[Entry], str]:
        """The entries and their seal."""
        is_shown = self._get(self._spaces(query), [query.entry])
        if not (is_shown and (entries := self._memory.doomed(Scope.of(*self._homes), [query.entry]))):
            raise HTTPException(404, _GONE)
        entries.sort(key=lambda entry: (entry.id != query.entry, entry.id))
        return entries, entry_digest(self._homes[entries[0].space][0].uid, *(entry.id for entry in entries))

    def _named(self, owner: Owner) -> Record:
        named = {name: getattr(owner, name) for name in ("key", "tenant", "user", "entries")}
        return named | {"conversation": self._conversation(owner.conversation)}

    def _conversation(self, conversation: str) -> Record | None:
        return {"id": conversation, "title": redact(self._title_of(conversation))} if conversation else None

    def _listed(self, entry: Entry, terms: Set[str] = frozenset()) -> Record:
        entry = entry.masked()
        text = snippet(entry.text, terms)
        # A search also reads the speaker and the helper model's notes.
        beside = snippet(" · ".join(filter(None, (entry.speaker, entry.context, *entry.keywords, *entry.tags))), terms)
        plain = ("id", "kind", "role", "speaker", "part", "time", "hits", "context")
        return {name: getattr(entry, name) for name in plain} | {
            "owner": self._named(self._homes[entry.space][1]),
            "conversation": self._conversation(entry.conversation),
            "superseded": entry.superseded_by is not None,
            "text": text,
            "beside": beside if len(text) == 1 < len(beside) else None,
        }
