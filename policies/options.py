"""The base of every group of options."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

# Capitals only, so that a key pasted in place of its variable's name is refused and never quoted in a message.
VariableName = Annotated[str, Field(pattern=r"^[A-Z_][A-Z0-9_]*$")]


class Options(BaseModel):
    """Immutable, and strict about names so that a misspelt option is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)
