"""The base of every group of options."""

from pydantic import BaseModel, ConfigDict


class Options(BaseModel):
    """Immutable, and strict about names so that a misspelt option is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)
