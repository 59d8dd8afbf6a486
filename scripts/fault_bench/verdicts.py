"""Whether what a client received is what it should have."""

import json
import re
from dataclasses import dataclass, field

from scripts.fault_bench.provider import HANG_UP, NO_ANSWER, STATUSES, TORN, Order
from scripts.fault_bench.tally import Broken

_FINISHED = re.compile(r'"finish_reason": ?"|\[DONE\]|response\.completed|message_stop')
_ERROR_EVENT = re.compile(r'^event: (error|response\.failed)|^data: ?\{"error"', re.MULTILINE)


@dataclass
class Answer:
    streamed: bool
    status: int | None = None
    headers: dict[str, str] = field(default_factory=dict)
    body: str = ""
    broke: str = ""  # the error that the HTTP client raised

    @property
    def failed(self) -> bool:
        """As an SDK would see it, which raises on a whole answer that is not JSON."""
        unreadable = _ERROR_EVENT.search(self.body) is not None if self.streamed else not _is_json(self.body)
        return bool(self.broke) or self.status != 200 or unreadable

    @property
    def finished(self) -> bool:
        return _FINISHED.search(self.body) is not None if self.streamed else not self.failed

    @property
    def text(self) -> str:
        """With a stream's fragments joined."""
        if not self.streamed:
            return self.body
        return "".join(re.findall(r'"(?:content|delta|text)": ?"([^"]*)"', self.body))


def judge(order: Order, answer: Answer) -> Broken | None:
    if order.fault == HANG_UP:
        return None
    if order.fault in (*TORN, *NO_ANSWER):
        return Broken.TORN if answer.finished or not answer.failed else None
    if order.fault in STATUSES:
        # After a recall a stream has begun, and only an event can carry the error.
        begun = order.recalled and answer.streamed
        kept = begun or (answer.status, answer.headers.get("retry-after")) == (STATUSES[order.fault], "7")
        return None if kept and answer.failed and "try later" in answer.body else Broken.WRONG
    if answer.failed or not answer.finished:
        return Broken.FAILED
    whole = order.say.text in answer.text and all(name in answer.body for name, _ in order.say.calls)
    return None if whole and "trimtab_recall" not in answer.body else Broken.WRONG


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return False
    return True
