"""A provider and two models on loopback that misbehave on order."""

import json
import random
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from scripts.fault_bench.tally import Broken, Tally
from tests.support import validity
from tests.support.upstream import RESET, UNTIL_HANG_UP, Raw, Received, Upstream, as_json, encoded, error
from tests.support.wire import Say

ORDER_HEADER = "x-order"
STATUSES = {"429": 429, "500": 500, "503": 503}
NO_ANSWER = ("reset", "stall")
TORN = ("reset in the answer", "stall in the answer", "early end", "cut in an event")
HANG_UP = "client hang-up"
FAULTS = (*STATUSES, *NO_ANSWER, *TORN, HANG_UP, "slow answer")
MODEL_FAULTS = ("error", "nonsense", "reset", "stall")
HANG_UP_SECONDS = 15
JSON = {"content-type": "application/json"}


@dataclass
class Order:
    """One request of a client: what the provider is to do with it, and what it did."""

    say: Say
    latest: str  # the user's latest message, which must arrive whole
    fault: str | None = None
    recalls: bool = False  # first recall something, if anything is omitted; the fault then hits the second round
    cut: float = 0.5
    arrived: bool = False
    recalled: bool = False
    reply: dict[str, Any] = field(default_factory=dict)


class _Server(Upstream):
    def __init__(self, tally: Tally) -> None:
        super().__init__()
        self.tally = tally
        # A killed gateway leaves half a request behind.
        self._server.handle_error = lambda request, address: None


class Provider(_Server):
    def __init__(self, tally: Tally) -> None:
        super().__init__(tally)
        self.orders: dict[str, Order] = {}

    def answer(self, request: Received) -> Raw:
        order = self.orders.get(request.headers[ORDER_HEADER])
        if order is None or len(request.raw) < int(request.headers["content-length"]):
            return Raw([], before=RESET)  # its sender was killed
        order.arrived = True
        if problem := invalidity(request, order):
            self.tally.fail(Broken.INVALID, f"{request.dialect}: {problem}")
            return self.refuse(problem)
        omits = "[trimtab omitted" in request.text
        if omits:
            self.tally.count("upstream requests with omissions")
        if omits and order.recalls and not order.recalled:
            order.recalled = True
            self.tally.count("recalls")
            return self._reply(request, order, Say(calls=[("trimtab_recall", {"query": "reading"})]))
        return self._spoiled(self._reply(request, order, order.say), order)

    def _reply(self, request: Received, order: Order, say: Say) -> Raw:
        order.reply = self.reply(request, say)
        return encoded(request, order.reply)

    def _spoiled(self, answer: Raw, order: Order) -> Raw:
        if order.fault is None:
            return answer
        self.tally.count(order.fault)
        if order.fault in STATUSES:
            return error(STATUSES[order.fault], "try later", retry_after="7")
        if order.fault in NO_ANSWER:
            return Raw([], before=RESET if order.fault == "reset" else UNTIL_HANG_UP)
        # A stream is cut before the last three events, among which every format says that it has finished.
        whole = answer.chunks
        at = 1 + int(order.cut * max(len(whole) - 4, 0))
        begun = whole[:at] if len(whole) > 1 else [whole[0][:100]]
        answer.chunks = {
            "reset in the answer": [*begun, RESET],
            "stall in the answer": [*begun, UNTIL_HANG_UP],
            "early end": begun,
            "cut in an event": [*begun[:-1], begun[-1][:-20]],
            HANG_UP: self._endless(begun),
            "slow answer": _slowly(whole),
        }[order.fault]
        return answer

    def _endless(self, begun: list[bytes]) -> Iterator[bytes]:
        """It never falls silent, so no timeout ends it: only the gateway's closing the connection does."""
        yield from begun
        for _ in range(HANG_UP_SECONDS * 10):
            time.sleep(0.1)
            yield b"\n"
        self.tally.fail(Broken.LEAKED, f"the upstream was still read {HANG_UP_SECONDS} s after the client left")


class Models(_Server):
    """The embedder and the helper model. While healthy, the helper finds nothing to extract."""

    failing = False

    def answer(self, request: Received) -> Raw:
        embeds = request.path.endswith("embeddings")
        if self.failing:
            self.tally.count("embedder faults" if embeds else "helper model faults")
            return {
                "error": error(500, "out of order"),
                "nonsense": Raw([b'{"data": [{"index": 0, "embedding": "none"}], "choices": [7]}'], headers=JSON),
                "reset": Raw([b'{"data": [', RESET], headers=JSON),
                "stall": Raw(_slowly([b" "] * 2, seconds=8), headers=JSON),
            }[random.choice(MODEL_FAULTS)]
        if embeds:
            vectors = [random.Random(text).choices(range(1, 99), k=16) for text in request.body["input"]]
            body = {"data": [{"index": at, "embedding": vector} for at, vector in enumerate(vectors)]}
        else:
            schema = request.body["response_format"]["json_schema"]["schema"]
            body = {"choices": [{"message": {"content": json.dumps({name: [] for name in schema["properties"]})}}]}
        return as_json(body)


def invalidity(request: Received, order: Order) -> str | None:
    try:
        if problem := validity.fault(request):
            return str(problem)
    except (ValueError, LookupError, TypeError) as failure:
        return f"unreadable: {failure!r}"
    if order.latest not in request.text:
        return "the user's latest message is missing"
    return (
        "an omission that cannot be recalled"
        if "[trimtab omitted" in request.text and not request.offers_recall
        else None
    )


def _slowly(chunks: list[bytes], seconds: float = 1) -> Iterator[bytes]:
    for chunk in chunks:
        time.sleep(seconds / len(chunks))
        yield chunk
