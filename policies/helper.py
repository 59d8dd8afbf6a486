"""The optional helper model, as policies see it."""

from typing import Any, Protocol, TypeVar

from pydantic import BaseModel, ValidationError

Shape = TypeVar("Shape", bound=BaseModel)


class HelperError(Exception):
    """The helper model gave no usable answer: it failed, was late, or did not write the JSON that was asked for."""


class HelperModel(Protocol):
    def ask(self, purpose: str, instructions: str, material: str, schema: dict[str, Any]) -> Any:
        """The model's answer as parsed JSON, unchecked. Blocks."""


def ask_for(
    shape: type[Shape],
    helper: HelperModel,
    purpose: str,
    instructions: str,
    material: str,
    schema: dict[str, Any] | None = None,
) -> Shape:
    """An answer that fits `shape`, or HelperError. The model is shown `schema`, or else the shape's own."""
    answer = helper.ask(purpose, instructions, material, schema or shape.model_json_schema())
    try:
        return shape.model_validate(answer)
    except ValidationError as error:
        raise HelperError(f"the helper model's answer for '{purpose}' has the wrong shape") from error
