"""The calls of one reply that the gateway answers itself. No I/O but the search of memory."""

from dataclasses import dataclass, field

from trimtab.adapters.dialects import jsontext
from trimtab.adapters.dialects.base import Dialect, Piece
from trimtab.adapters.dialects.jsontext import Json
from trimtab.policies.conversation import IMAGE_TOKENS, CountTokens, Item, Kind
from trimtab.policies.decision import Addition, Cause
from trimtab.policies.recall.exchange import Beside, Exchange, Shown
from trimtab.policies.recall.tool import LIMIT_REACHED, Archive


@dataclass
class Recalls:
    dialect: Dialect
    archive: Archive
    count: CountTokens
    limit: int  # rounds
    exchange: Exchange = field(default_factory=Exchange)
    shown: list[Item] = field(default_factory=list)  # the reply, as the client will send it back
    rounds: int = 0
    calls: int = 0

    @property
    def exhausted(self) -> bool:
        """The model was told that the limit is reached, and recalled again."""
        return self.rounds > self.limit

    def read(self, output: list[Json], can_continue: bool) -> bool:
        """Answer the hidden calls of a round. True if the model should now be asked to go on."""
        pieces = [piece for message in output for piece in self.dialect.split(message)]
        hidden = [piece for piece in pieces if self._is_hidden(piece[0])]
        visible = [item for item, _ in pieces if not self._is_hidden(item)]
        self.shown += visible
        if not hidden or not can_continue or self.exhausted:
            return False
        self.rounds += 1
        self.calls += len(hidden)
        answers = self._answers(hidden)
        if any(item.kind is Kind.CALL for item in visible):
            # The client has to run its own tool first, so these answers go up with its next request.
            calls = [piece for piece in pieces if piece[0].kind is Kind.CALL]
            places = [at for at, (item, _) in enumerate(calls) if self._is_hidden(item)]
            self.exchange.beside = [Beside(at - before, self._verbatim(calls[at])) for before, at in enumerate(places)]
            self.exchange.answers = answers
            return False
        self.exchange.rounds += [*map(self._verbatim, pieces), *answers]
        self.exchange.shown += [Shown(item.key, item.text if item.kind is Kind.ASSISTANT else "") for item in visible]
        return True

    def _is_hidden(self, item: Item) -> bool:
        return item.kind is Kind.CALL and self.archive.intercepts(item.name, item.text)

    def _verbatim(self, piece: Piece) -> Addition:
        item, message = piece
        tokens = item.tokens + self.count(item.text)
        return Addition(Cause.RECALL, item.kind, tokens=tokens, wire=jsontext.text(message), signed=item.signed)

    def _answers(self, calls: list[Piece]) -> list[Addition]:
        results, images = [], []
        for call, message in calls:
            text = LIMIT_REACHED if self.exhausted else self.archive.answer(call.name, call.text) or "[empty]"
            custom = message.get("type") == "custom_tool_call"
            results.append(
                Addition(Cause.RECALL, Kind.RESULT, text, self.count(text), call.call_id, answers_custom=custom)
            )
            # Only a user message can hold images in every format.
            if not self.exhausted and (source := self.archive.images(call.name, call.text)) is not None:
                tokens = IMAGE_TOKENS * self.archive.items[source].images
                images.append(Addition(Cause.RECALL, Kind.USER, "[the recalled images]", tokens, images_of=source))
        return [*results, *images]
