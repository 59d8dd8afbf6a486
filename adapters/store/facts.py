"""Small named values that every process of a gateway shares."""

import sqlalchemy as sql

from trimtab.adapters.store.database import Database, metadata

facts = sql.Table(
    "facts",
    metadata,
    sql.Column("name", sql.String, primary_key=True),
    sql.Column("value", sql.Text, nullable=False),
)


def read_facts(database: Database) -> dict[str, str]:
    with database.transaction() as connection:
        return {row.name: row.value for row in connection.execute(sql.select(facts))}


def write_fact(database: Database, name: str, value: str) -> None:
    insert = database.insert(facts).values(name=name, value=value)
    with database.transaction() as connection:
        connection.execute(insert.on_conflict_do_update(index_elements=["name"], set_={"value": value}))
