"""The optional helper model, as policies see it."""

from typing import Any, Protocol


class HelperError(Exception):
    """The helper model gave no usable answer: it failed, was late, or did not write JSON."""


class HelperModel(Protocol):
    def ask(self, purpose: str, instructions: str, material: str, schema: dict[str, Any]) -> Any:
        """The model's answer as parsed JSON, which the caller must still validate. Blocks."""
