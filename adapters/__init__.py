"""The outside world: wire formats, stores, models and agent hosts."""
