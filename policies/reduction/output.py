"""What goes into reduction and what comes out."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class ToolOutput:
    """A tool's whole result, in the client's wrapper, with the call that asked for it."""

    text: str
    call_name: str = ""
    call_arguments: str = ""


@dataclass(frozen=True, slots=True)
class Reduced:
    text: str
    saved: dict[str, int]  # tokens, by pass
    omits: bool  # whether the text holds a marker, so that recall must be offered
