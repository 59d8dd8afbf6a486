"""The helper model's verdicts on turns. Whoever claims a turn asks about it, so each is paid for once."""

import time
from collections.abc import Mapping, Sequence

import sqlalchemy as sql

from trimtab.adapters.store.database import Database
from trimtab.adapters.store.decisions import LOOKUP_BATCH, exchanges
from trimtab.adapters.store.sealing import address, seal, unseal
from trimtab.policies.rewrite.tasks import Verdict

# They share the table of hidden exchanges: both are sealed records that live as long as their conversation.
_KIND = b"verdict"


class VerdictStore:
    """A turn is named by the hash of the history up to its end, and so belongs to one caller and one lineage."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def find(self, links: Sequence[bytes]) -> dict[bytes, Verdict | None]:
        """Those of these turns that have been claimed. None is a verdict that has not come, or never will."""
        by_id = {address(link + _KIND): link for link in links}
        ids, query = list(by_id), sql.select(exchanges.c.id, exchanges.c.sealed)
        batches = (ids[at : at + LOOKUP_BATCH] for at in range(0, len(ids), LOOKUP_BATCH))
        with self._database.transaction() as connection:
            rows = [row for batch in batches for row in connection.execute(query.where(exchanges.c.id.in_(batch)))]
        return {by_id[row.id]: unseal(by_id[row.id] + _KIND, row.sealed, Verdict) for row in rows}

    def claim(self, links: Sequence[bytes], conversation: str) -> bool:
        """False if another process was first."""
        insert = self._database.insert(exchanges).on_conflict_do_nothing().returning(exchanges.c.id)
        rows = [
            {"id": address(link + _KIND), "conversation": conversation, "created": time.time(), "sealed": b""}
            for link in links
        ]
        with self._database.transaction() as connection:
            return bool(connection.execute(insert.values(rows)).all())

    def save(self, verdicts: Mapping[bytes, Verdict]) -> None:
        with self._database.transaction() as connection:
            for link, verdict in verdicts.items():
                chosen = exchanges.c.id == address(link + _KIND)
                connection.execute(exchanges.update().where(chosen).values(sealed=seal(link + _KIND, verdict)))
