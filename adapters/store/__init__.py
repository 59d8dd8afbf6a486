"""SQL storage, on SQLite or PostgreSQL."""
