"""What the maker of the stored fixtures and their tests agree on.

The two digests are stated here and not imported, so that a change to the product's own makes a test fail.
"""

import hashlib
import json
from pathlib import Path

from trimtab.proxy.identity import identify

FIXTURES = Path(__file__).parents[1] / "fixtures" / "state"
HOME = "<HOME>"
EMBEDDING_MODEL = "scripted"
SYNONYMS = {"dog": "puppi"}
OWNER = {"authorization": "Bearer sk-test", "x-trimtab-user": "ada"}


def with_models(helper_url, embedding_url=None):
    """The settings under which a gateway stores verdicts and vectors."""
    return {
        "mode": "aggressive",
        "helper": {"base_url": helper_url, "model": "gpt-5-nano"},
        "eviction": {"batch_turns": 1},
        "memory": {"embedding_url": embedding_url, "embedding_model": EMBEDDING_MODEL},
        "retention": {"conversation_days": 100_000},
    }


def embedder_name(url):
    """Vectors are filed under this, in the database and in the name of the index's folder."""
    return hashlib.blake2b(repr((EMBEDDING_MODEL, url)).encode(), digest_size=16).hexdigest()[:12]


def skill_digest(text):
    return hashlib.sha256(json.dumps(text).encode()).hexdigest()


def files_in(folder):
    return {file.relative_to(folder).as_posix(): file.read_text() for file in folder.rglob("*") if file.is_file()}


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def accounts_of(services):
    with services.database.transaction() as connection:
        exits = connection.exec_driver_sql("SELECT run_id, exit_code FROM runs ORDER BY id").all()
    rows = list(services.ledger.rows())
    caller = identify(OWNER, services.configuration.settings)
    return {
        "rows": [[row.run_id, row.user, row.arm, row.cost, row.direct_cost, row.paid_read] for row in rows],
        "exits": list(map(list, exits)),
        "ended": services.pauses.of(f"{caller.key} 300.0").ends,
    }
