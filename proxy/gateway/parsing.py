"""What a request says: its conversation, who sends it, and the rules of its model."""

import logging
from functools import lru_cache

from trimtab.adapters.dialects import DIALECTS
from trimtab.adapters.dialects.reading import BodyReader, RequestContext
from trimtab.policies.authors import announces_compaction
from trimtab.proxy.gateway.flight import OFF, Flight, Parsed
from trimtab.proxy.identity import identify, is_subscription
from trimtab.proxy.observations import endpoint_of
from trimtab.proxy.origin import origin_of
from trimtab.proxy.services import Services

logger = logging.getLogger("trimtab")


class Parser:
    """Any thread may call it, as it may the readers."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._readers = {name: BodyReader(dialect, services.tokenizer.count) for name, dialect in DIALECTS.items()}

    def parse(self, flight: Flight) -> Parsed | None:
        configuration, dialect, target = self._services.configuration, flight.dialect, flight.target
        context = RequestContext(
            lambda model: configuration.catalog.rules(model, dialect).for_betas(dialect.betas(flight.headers)),
            dialect.model_in(target.address.path),
            announces_compaction(flight.headers),
        )
        try:
            document = self._readers[dialect.name].read(flight.body, context)
        except ValueError:
            return None  # the upstream will say what is wrong with it
        conversation, route, query = document.conversation, target.address.route, target.address.query
        caller = identify(
            flight.headers, configuration.settings, flight.tenant, route, document.options, conversation, query
        )
        if conversation.unknown:
            _say_once(conversation.unknown[:100])
        endpoint = endpoint_of(target.base_url, dialect, conversation.model)
        origin = origin_of(flight.headers, configuration.settings, conversation)
        prices = context.rules_for(conversation.model)
        parsed = Parsed(document, caller, document.rules, prices, endpoint, is_subscription(flight.headers), origin)
        share = configuration.settings.holdout
        if share and conversation.items and (flight.mode != OFF or target.address.counts):
            return parsed.with_draw(self._services.holdout.arm_of(flight, parsed, share))
        return parsed


@lru_cache(maxsize=64)
def _say_once(unknown: str) -> None:
    logger.warning(
        "nothing is omitted from requests that have %a, which may change what their history means. "
        "If it does not, add it to the model's `harmless_fields`",
        unknown,
    )
