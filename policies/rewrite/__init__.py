"""Deciding when a rewrite of history pays, and what it leaves behind."""
