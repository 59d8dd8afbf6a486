"""Keeping the start of a prompt the same while a client varies it."""
