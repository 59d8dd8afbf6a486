"""Agents that hold conversations in every format and mode, and that write and search memory."""

import json
import random
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count

import httpx2

from scripts.fault_bench.provider import FAULTS, HANG_UP, ORDER_HEADER, Order, Provider
from scripts.fault_bench.tally import Broken, Tally
from scripts.fault_bench.target import Target
from scripts.fault_bench.verdicts import Answer, judge
from tests.support import wire
from tests.support.agent import BOUND, Agent, output
from tests.support.wire import Say

CLIENTS = 8
FAULT_SHARE = 0.15
MEMORY_SHARE = 0.1
MODES = ("conservative", "normal", "normal", "aggressive", "aggressive")
OWNER = {"authorization": "Bearer sk-test", "x-trimtab-user": "keeper"}
REQUESTS = "requests"


class Load:
    def __init__(self, target: Target, provider: Provider, tally: Tally, seed: int) -> None:
        self.target, self.provider, self.tally = target, provider, tally
        self.acknowledged: set[str] = set()
        self.store_is_failing = self.spares_memory = False
        self.serial = count(1)
        self._allowed = self._busy = 0
        self._turns = threading.Condition()
        # Without keep-alive, so that a connection left open afterwards is the gateway's doing.
        self.http = httpx2.Client(
            base_url=target.url, timeout=60, trust_env=False, limits=httpx2.Limits(max_keepalive_connections=0)
        )
        for client in range(CLIENTS):
            threading.Thread(target=self._work, args=(random.Random(f"{seed} {client}"),), daemon=True).start()

    def send(self, requests: int) -> None:
        """Returns when the last of them has begun, so that what comes next finds requests in flight."""
        with self._turns:
            self._allowed += requests
            self._turns.notify_all()
            self._turns.wait_for(lambda: not self._allowed)

    def settle(self) -> None:
        with self._turns:
            self._turns.wait_for(lambda: not self._busy)

    def check_memory(self) -> None:
        self.settle()
        exported = self.http.get("/trimtab/memory/export", headers=OWNER).text
        for text in sorted(text for text in self.acknowledged if text not in exported):
            self.tally.fail(Broken.LOST, text)
            self.acknowledged.remove(text)

    def _work(self, dice: random.Random) -> None:
        conversation = Conversation(self, dice)
        while True:
            with self._turn():
                if dice.random() < MEMORY_SHARE and not self.spares_memory:
                    self._use_memory(dice)
                    continue
                conversation.step()
                if conversation.over:
                    conversation = Conversation(self, dice)

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with self._turns:
            self._turns.wait_for(lambda: self._allowed)
            self._allowed, self._busy = self._allowed - 1, self._busy + 1
            self._turns.notify_all()
        self.tally.count(REQUESTS)
        try:
            yield
        except Exception as error:
            self.tally.fail(Broken.WRONG, f"the client could not go on: {error!r}")
        with self._turns:
            self._busy -= 1
            self._turns.notify_all()

    def _use_memory(self, dice: random.Random) -> None:
        text = f"Locker {next(self.serial)} holds the spare {dice.choice(['keys', 'cables', 'fuses'])}."
        adds = dice.random() < 0.7
        path, body = ("add", {"messages": [{"role": "user", "content": text}]}) if adds else ("search", {"query": text})
        stops, failing = len(self.target.stops), self.store_is_failing
        answer = self.post(f"/trimtab/memory/{path}", body, OWNER)
        if not answer.failed and adds:
            self.acknowledged.add(text)
            self.tally.count("memories acknowledged")
        elif answer.status == 503 and (failing or self.store_is_failing):
            self.tally.count("memory requests refused while the store failed")
        elif answer.failed and self.target.stops[stops:]:
            self.tally.count("in flight at a stop")
        elif answer.failed:
            self.tally.fail(Broken.FAILED, f"memory {path}: {answer.status} {answer.broke} {answer.body[:200]}")

    def post(self, path: str, body: dict[str, object], headers: dict[str, str], hang_up: bool = False) -> Answer:
        answer, chunks = Answer(streamed=body.get("stream") is True), []
        headers = headers | {"content-type": "application/json"}
        try:
            with self.http.stream(
                "POST", path, content=json.dumps(body), headers=headers, timeout=0.5 if hang_up else 60
            ) as response:
                answer.status, answer.headers = response.status_code, dict(response.headers)
                for chunk in response.iter_bytes():
                    chunks.append(chunk)
                    if hang_up:
                        break
        except httpx2.HTTPError as error:
            answer.broke = type(error).__name__
        answer.body = b"".join(chunks).decode(errors="replace")
        return answer


class Conversation:
    """After a failure it sends the same history again, as agents do."""

    def __init__(self, load: Load, dice: random.Random) -> None:
        self._load, self._dice = load, dice
        self._agent = Agent(None, load.provider, dice.choice(wire.DIALECTS))
        self._agent.headers |= {"x-trimtab-mode": dice.choice(MODES), "x-trimtab-user": f"user{dice.randrange(5)}"}
        self._thinking = "Let me think." * (dice.random() < 0.3)
        if self._thinking:
            self._agent.fields |= BOUND.get(self._agent.dialect, {})
        self._steps_left = dice.randrange(10, 60)
        self._ask()

    @property
    def over(self) -> bool:
        return self._steps_left <= 0

    def step(self) -> None:
        dice, serial = self._dice, next(self._load.serial)
        calls = [("shell", {"command": f"measure {serial}"})] * (dice.random() < 0.8)
        say = Say(f"Step {serial} went as planned, and the totals are a little closer now.", calls, self._thinking)
        fault = dice.choice(FAULTS) if dice.random() < FAULT_SHARE else None
        order = Order(say, self._latest, fault, recalls=dice.random() < 0.2, cut=dice.random())
        self._steps_left -= 1
        if not self._served(order, str(serial)):
            return
        self._agent.post = lambda: httpx2.Response(200, json=order.reply)
        self._agent.send()
        if calls:
            self._agent.results(output(serial, dice.randrange(20, 160)))
        else:
            self._ask()

    def _ask(self) -> None:
        self._latest = f"Next, find out why the totals of account {next(self._load.serial)} are wrong."
        self._agent.user(self._latest)

    def _served(self, order: Order, name: str) -> bool:
        load, agent = self._load, self._agent
        load.provider.orders[name] = order
        stops = len(load.target.stops)
        body, headers = agent.body(stream=self._dice.random() < 0.7), agent.headers | {ORDER_HEADER: name}
        answer = load.post(wire.PATHS[agent.dialect], body, headers, hang_up=order.fault == HANG_UP)
        del load.provider.orders[name]
        # SIGTERM excuses only a request that the gateway had not taken yet.
        stopped = any(how is signal.SIGKILL or not order.arrived for how in load.target.stops[stops:])
        if stopped and answer.broke:
            load.tally.count("in flight at a stop")
        elif broken := judge(order, answer):
            seen = f"{answer.status} {answer.broke} {answer.body[-200:]!r}"
            load.tally.fail(broken, f"{agent.dialect}, {headers['x-trimtab-mode']}, fault {order.fault}: {seen}")
            self._steps_left = 0
        return answer.finished and not answer.failed and order.fault != HANG_UP
