"""Modes and provider rules, as TOML."""
