"""The calls of one reply that the gateway answers itself, and keeping what the client does not see of the reply."""

import asyncio
import dataclasses
from functools import partial
from typing import Self

from msgspec.structs import replace

from trimtab.adapters.dialects import jsontext
from trimtab.adapters.dialects.base import Piece
from trimtab.adapters.dialects.jsontext import Json
from trimtab.adapters.dialects.reply import CallFilter, Reply
from trimtab.adapters.store.database import StoreError
from trimtab.policies.conversation import Item, Kind
from trimtab.policies.decision import Addition, Cause
from trimtab.policies.pipeline import unabridged
from trimtab.policies.recall.exchange import Beside, Exchange, Shown, fingerprint, thinking_print
from trimtab.policies.recall.tool import COPIED_POINTER, LIMIT_REACHED, PAGE_CHARACTERS, Archive, memory_query
from trimtab.policies.rewrite.overflow import size_limit
from trimtab.proxy.gateway.flight import Attempt, Flight, Plan, Reason
from trimtab.proxy.gateway.memories import search_for_recall
from trimtab.proxy.services import Services

SMALLEST_PAGE = 200


class Recalls:
    """The request's task lends it to one thread at a time, and waits meanwhile."""

    def __init__(self, flight: Flight, plan: Plan, services: Services) -> None:
        self._flight, self._plan, self._services = flight, plan, services
        self._archive = Archive(plan.conversation.items, plan.outcome.decision)
        limit = size_limit(plan.inputs)
        self._room = limit - plan.outcome.sent_tokens if limit else PAGE_CHARACTERS * 10  # tokens
        declared = plan.outcome.outbound.recall
        reads_arguments = self._archive.has_stand_ins if declared else _guards_pointers(plan)
        # No method of this object's, or the two would keep each other, and the request's body, until a collection.
        intercepts = self._archive.intercepts if declared else partial(_copies_pointer, self._archive, reads_arguments)
        self.filter = CallFilter(intercepts, reads_arguments, declared, plan.outcome.keeps_note)
        self._exchange = Exchange()
        self._shown: list[Item] = []  # the reply, as the client will send it back
        self._calls: list[Item] = []
        self._rounds = 0
        self._most_rounds = services.configuration.settings.max_recalls

    @classmethod
    def if_needed(cls, flight: Flight, services: Services) -> Self | None:
        plan = flight.plan
        if plan and (plan.outcome.outbound.recall or plan.outcome.keeps_note or _guards_pointers(plan)):
            return cls(flight, plan, services)
        return None

    async def answer(self, reply: Reply) -> Attempt | None:
        """The request with which the model goes on after this round, or None if the reply is over."""
        if not reply.altered:
            return None
        continuation = await asyncio.to_thread(self._answer_round, reply.output(), reply.complete)
        self._flight.recalls, self._flight.recalled = len(self._calls), list(self._calls)
        if continuation:
            reply.next_round()
        return continuation

    def _answer_round(self, output: list[Json], can_continue: bool) -> Attempt | None:
        if self._read(output, can_continue):
            return Attempt(self._continuation(), self._plan, Reason.RECALLED)
        if not self._flight.recall_refused:
            self._save()
        return None

    def _save(self) -> None:
        """Before the client has the end of the reply, so that its next request finds this."""
        outcome, exchange = self._plan.outcome, self._exchange
        note, thinking = outcome.outbound.closing if outcome.keeps_note else None, thinking_print(self._shown)
        key = fingerprint(self._shown)
        if note and thinking:
            key, exchange = thinking, replace(exchange, rounds=[note, *exchange.rounds])
        if exchange.rounds or exchange.beside:
            with self._flight.fail_open("store", StoreError):
                self._services.decisions.save_exchange(self._plan.links[-1], key, outcome.decision, exchange)

    @property
    def _exhausted(self) -> bool:
        """The model was told that the limit is reached, and recalled again."""
        return self._rounds > self._most_rounds

    def _read(self, output: list[Json], can_continue: bool) -> bool:
        """Answer the hidden calls of a round. True if the model should now be asked to go on."""
        pieces = [piece for message in output for piece in self._flight.dialect.split(message)]
        hidden = [piece for piece in pieces if self._is_hidden(piece[0])]
        visible = [item for item, _ in pieces if not self._is_hidden(item)]
        self._shown += visible
        if not hidden or not can_continue or self._exhausted:
            return False
        self._rounds += 1
        self._calls += [call for call, _ in hidden]
        answers, exchange = self._answers(hidden), self._exchange
        if any(item.kind is Kind.CALL for item in visible):
            # The client has to run its own tool first, so these answers go up with its next request.
            exchange.beside, exchange.answers = self._places(pieces), answers
            return False
        exchange.rounds += [*map(self._verbatim, pieces), *answers]
        exchange.shown += [Shown(item.key, item.text if item.kind is Kind.ASSISTANT else "") for item in visible]
        return True

    def _places(self, pieces: list[Piece]) -> list[Beside]:
        """Where each hidden call stood among the client's."""
        position = sum(item.kind is Kind.CALL and not self._is_hidden(item) for item, _ in pieces)
        places, between = [], 0
        for piece in reversed(pieces):
            if self._is_hidden(piece[0]):
                places.append(Beside(position, self._verbatim(piece), between))
            elif piece[0].kind is Kind.CALL:
                position, between = position - 1, 0
            else:
                between += 1
        return places[::-1]

    def _continuation(self) -> bytes:
        """A model that recalls past the limit gets the whole history. If that cannot be sent, it must answer."""
        plan = self._plan
        if self._exhausted and not plan.conversation.thinks:
            whole = unabridged(plan.conversation, plan.outcome, plan.inputs)
            if whole is not None:
                return plan.write(whole.outbound)
        return plan.continued(self._exchange.rounds, forbid_tools=self._exhausted)

    def _is_hidden(self, item: Item) -> bool:
        return item.kind is Kind.CALL and self.filter.intercepts(item.name, item.text)

    def _verbatim(self, piece: Piece) -> Addition:
        item, message = piece
        tokens = item.tokens + self._plan.inputs.count(item.text)
        return Addition(Cause.RECALL, item.kind, tokens=tokens, wire=jsontext.text(message), signed=item.signed)

    def _answers(self, calls: list[Piece]) -> list[Addition]:
        results, images = [], []
        for call, message in calls:
            text = self._text_for(call)
            tokens, custom = self._plan.inputs.count(text), self._flight.dialect.takes_free_text(message)
            answer = Addition(Cause.RECALL, Kind.RESULT, text, tokens, call.call_id, answers_custom=custom)
            thread = self._plan.inputs.memory.private_to if memory_query(call.name, call.text) else ""
            results.append(replace(answer, thread=thread))
            # Only a user message can hold images in every format.
            if not self._exhausted and (source := self._archive.images(call.name, call.text)) is not None:
                tokens = self._archive.items[source].image_tokens
                images.append(Addition(Cause.RECALL, Kind.USER, "[the recalled images]", tokens, images_of=source))
        return [*results, *images]

    def _text_for(self, call: Item) -> str:
        if not self.filter.declared:
            return COPIED_POINTER
        if self._exhausted:
            return LIMIT_REACHED
        query = memory_query(call.name, call.text)
        remembered = search_for_recall(self._flight, self._plan, self._services.memory, query)
        # As many characters as there are tokens left: about a third of the room, so that further recalls fit too.
        archive = dataclasses.replace(self._archive, page=min(max(self._room, SMALLEST_PAGE), PAGE_CHARACTERS))
        text = archive.answer(call.name, call.text, remembered) or "[empty]"
        self._room -= self._plan.inputs.count(text) + call.tokens
        return text


def _copies_pointer(archive: Archive, guards: bool, name: str, arguments: str) -> bool:
    """Where the gateway has not declared the recall tool, one of that name is the client's own."""
    return guards and archive.copies_pointer(arguments)


def _guards_pointers(plan: Plan) -> bool:
    """Refusing a call takes no tool, only a reply that can be continued."""
    return plan.conversation.may_declare_recall and plan.outcome.decision.points
