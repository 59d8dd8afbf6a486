"""Long-term memory, as the gateway, the command line and the inspector use it."""

from collections.abc import Callable, Sequence
from pathlib import Path

from trimtab.adapters.store.database import Database
from trimtab.policies.helper import HelperModel
from trimtab.policies.memory.model import ANY, Detail, Entry, Filters, Hit, Owner, Space, Turn
from trimtab.policies.memory.options import MemoryOptions
from trimtab.policies.tokens import CountTokens

Scope = Sequence[str] | Owner


class Memory:
    """Every method blocks and is thread-safe. A failure of the SQL store surfaces as StoreError."""

    def __init__(
        self,
        database: Database,
        options: MemoryOptions,
        state_dir: Path,
        helper_for: Callable[[str], HelperModel] | None,
        count: CountTokens,
    ) -> None:
        self.options = options

    def start(self) -> None:
        """Start the background work."""

    def close(self) -> None:
        """Stop the background work."""

    def remember(
        self, space: str, turns: Sequence[Turn], *, tenant: str = "", label: str = "", task: str | None = None
    ) -> None:
        raise NotImplementedError

    def context(
        self, spaces: Sequence[str], query: str, max_tokens: int, *, present: Callable[[str], bool], strict: bool
    ) -> str:
        raise NotImplementedError

    def search(self, scope: Scope, query: str, limit: int = 20, filters: Filters = ANY) -> list[Hit]:
        raise NotImplementedError

    def entries(self, scope: Scope, limit: int = 50, before: int | None = None, filters: Filters = ANY) -> list[Entry]:
        """Newest first. `before` is the id that ended the last page."""
        raise NotImplementedError

    def detail(self, scope: Scope, entry_id: int) -> Detail | None:
        raise NotImplementedError

    def forget(self, scope: Scope, ids: Sequence[int]) -> int:
        raise NotImplementedError

    def spaces(self, scope: Scope) -> list[Space]:
        raise NotImplementedError
