"""The fault benchmark's judge must notice each way in which a gateway could fail."""

import pytest

from scripts.fault_bench.provider import Order
from scripts.fault_bench.tally import Broken
from scripts.fault_bench.verdicts import Answer, judge
from tests.support import wire
from tests.support.wire import Say

SAY = Say("The totals are right now.")


def test_the_verdicts_on_a_stream(dialect):
    events = [event.decode() for event in wire.events(dialect, wire.reply(dialect, SAY, [], 10, 0))]
    other = b"".join(wire.events(dialect, wire.reply(dialect, Say("The totals"), [], 10, 0))).decode()
    whole, begun = "".join(events), "".join(events[:2])

    def verdict(fault, body, broke=""):
        return judge(Order(SAY, "", fault), Answer(True, 200, {}, body, broke))

    assert verdict(None, whole) is None
    assert verdict(None, begun) is verdict(None, whole, "ReadError") is Broken.FAILED
    assert verdict(None, other) is verdict(None, whole + "trimtab_recall") is Broken.WRONG
    assert verdict("early end", begun, "RemoteProtocolError") is None
    assert verdict("early end", begun) is verdict("early end", begun + events[-1], "ReadError") is Broken.TORN


@pytest.mark.parametrize(
    ("status", "headers", "expected"),
    [(429, {"retry-after": "7"}, None), (429, {}, Broken.WRONG), (502, {"retry-after": "7"}, Broken.WRONG)],
)
def test_an_upstreams_error_must_arrive_as_it_was(status, headers, expected):
    assert judge(Order(SAY, "", "429"), Answer(False, status, headers, '{"error": "try later"}')) is expected
