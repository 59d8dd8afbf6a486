from tests.support.memory import database_url

__all__ = ["database_url"]
