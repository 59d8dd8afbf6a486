"""Settings that a release had, and that mean nothing now. Wherever they are still set, they are ignored."""

from typing import Any

from trimtab.adapters.nested import Config, table_at

RETIRED = (
    ("keep", "index_tokens"),
    ("keep", "least_name_demand"),
    ("keep", "least_demand"),
    ("keep", "recall_risk"),
    ("eviction", "verbatim_tokens"),
    ("eviction", "phase_steps"),
)


def retired_in(values: Config) -> list[tuple[str, str]]:
    return [(table, name) for table, name in RETIRED if name in table_at(values, table)]


def without_retired(values: Config) -> Config:
    kept: dict[str, Any] = dict(values)
    for table, name in retired_in(values):
        kept[table] = {key: value for key, value in kept[table].items() if key != name}
    return kept
