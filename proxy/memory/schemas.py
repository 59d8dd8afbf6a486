"""Memory's requests and records as JSON, for the HTTP routes and for export files."""

from dataclasses import asdict
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StrictInt, ValidationError, model_validator

from trimtab.policies.memory.intake import storable
from trimtab.policies.memory.model import Entry, Filters, Kind, MemoryTurn, Role
from trimtab.policies.memory.options import Retriever

MAX_MESSAGES = 1_000
MAX_ID = 2**63 - 1


def _in_utc(moment: datetime) -> datetime:
    # A year typed as a number would otherwise pass for a few minutes into 1970.
    if not 1971 <= moment.year <= 9000:
        raise ValueError("give a date after 1970, such as 2025-03-31 or 2025-03-31T14:00:00+02:00")
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


Moment = Annotated[datetime, AfterValidator(_in_utc)]
Name = Annotated[str, Field(max_length=200), AfterValidator(storable)]
EntryId = Annotated[StrictInt, Field(ge=1, le=MAX_ID)]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


class TextPart(BaseModel):
    type: Literal["text", "input_text", "output_text"]
    text: str


class PostedMessage(BaseModel):
    """A chat message. Further fields, such as its tool calls, are ignored."""

    role: Role | Literal["system", "developer"]
    content: str | list[TextPart] | None
    name: Name | None = None
    time: Moment | None = None


class AddRequest(Body):
    messages: list[PostedMessage] = Field(max_length=MAX_MESSAGES)

    @property
    def turns(self) -> list[MemoryTurn]:
        """Instructions to a model are not something that happened."""
        return [
            MemoryTurn(one.role, _text(one.content), one.name or "", one.time.timestamp() if one.time else None)
            for one in self.messages
            if one.role != "system" and one.role != "developer"
        ]


class Filtered(Body):
    since: Moment | None = None
    until: Moment | None = None
    speaker: Name | None = None
    category: Name | None = None
    kind: Kind | None = None

    @property
    def filters(self) -> Filters:
        since, until = (moment.timestamp() if moment else None for moment in (self.since, self.until))
        return Filters(since, until, self.speaker, self.category, (self.kind,) if self.kind else ())


class Question(Filtered):
    query: str
    max_tokens: int = Field(1_000, ge=0, le=100_000)
    retriever: Retriever | None = None


class Page(Filtered):
    limit: int = Field(50, ge=1, le=1_000)
    before: int | None = Field(None, ge=1, le=MAX_ID)


class ForgetRequest(Body):
    ids: list[EntryId] | None = Field(None, max_length=10_000)
    all: Literal[True] | None = None

    @model_validator(mode="after")
    def _one_or_the_other(self) -> "ForgetRequest":
        if (self.ids is None) == (self.all is None):
            raise ValueError('give either "ids" or "all": true')
        return self


def described(entry: Entry) -> dict[str, Any]:
    fields = {name: value for name, value in asdict(entry).items() if name not in ("space", "position", "digest")}
    return fields | {"time": entry.moment.isoformat(), "weekday": entry.weekday}


def explained(error: ValidationError) -> str:
    """The first few problems, without the values, which may be long or private."""
    problems = [(".".join(map(str, problem["loc"])), problem["msg"]) for problem in error.errors()[:3]]
    return storable("; ".join(f"{place[:100]}: {message}" if place else message for place, message in problems))


def _text(content: str | list[TextPart] | None) -> str:
    return "\n".join(part.text for part in content) if isinstance(content, list) else content or ""
