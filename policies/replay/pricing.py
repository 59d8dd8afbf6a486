"""What one recorded request costs, however it is sent. Costs are in ordinary input tokens of its model."""

from dataclasses import dataclass

from trimtab.policies.accounts.charges import Charges, charges
from trimtab.policies.accounts.rethinking import rethinking
from trimtab.policies.provider import Rules
from trimtab.policies.replay.calibration import Calibration
from trimtab.policies.replay.strategies import Sent


@dataclass(slots=True)
class Charge:
    """Extra steps are included. Tokens are the provider's."""

    cost: float = 0.0  # of input, and of any output that the recording does not hold
    output: float = 0.0  # the cost of the recorded reply
    tokens: float = 0
    cached: float = 0
    recalls: int = 0

    def add(self, other: "Charge", price: float = 1.0) -> None:
        self.cost += other.cost * price
        self.output += other.output * price
        self.tokens += other.tokens
        self.cached += other.cached
        self.recalls += other.recalls


@dataclass(frozen=True)
class Billing:
    """The terms on which the provider took the recorded request. Its methods take the gateway's tokens."""

    rules: Rules
    calibration: Calibration
    long_share: float  # of the client's writes, those with the longer lifetime
    output: float  # the provider's tokens in the reply

    def read(self, sent: Sent) -> float:
        """From the cache, where that keeps its rules."""
        return sent.cached and min(max(sent.cached - self.calibration.lag, 0), sent.tokens)

    def charge(self, sent: Sent, cached: float) -> Charge:
        rules, scale = self.rules, self.calibration.scale
        again = rethinking(sent.lost_thinking, scale)
        paid = self._charges(sent, sent.tokens, cached, self.output + again)
        whole = paid.output * rules.output
        reply = whole * self.output / (self.output + again) if again else whole
        cost = paid.cost(rules) - reply
        if own := sent.own_call:
            cost += charges(rules, own.tokens * scale, own.cached * scale, 0, own.output).cost(rules)
        return Charge(cost, reply, sent.tokens * scale, paid.read and cached * scale)

    def extra_step(self, sent: Sent, fetched: int, calls: int) -> Charge:
        """The model writes `calls`, and is asked again with those and what they `fetched`."""
        scale, prompt = self.calibration.scale, sent.tokens + calls + fetched
        paid = self._charges(sent, prompt, sent.tokens, calls * scale)
        return Charge(paid.cost(self.rules), 0, prompt * scale, paid.read and sent.tokens * scale, recalls=1)

    def _charges(self, sent: Sent, prompt: float, cached: float, output: float) -> Charges:
        scale, written = self.calibration.scale, None if self.calibration.writes else 0
        read = cached * scale if cached * scale >= self.rules.minimum else 0
        return charges(self.rules, prompt * scale, read, written, output, sent.decision.longer or self.long_share)
