from tests.support.memory import database_url, models, open_memory

__all__ = ["database_url", "models", "open_memory"]
