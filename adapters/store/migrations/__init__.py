"""Alembic migrations. The number that starts a file name is its schema version."""
