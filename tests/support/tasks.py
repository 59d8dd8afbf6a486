"""Unrelated tasks for an agent to do one after another."""

from random import Random
from string import ascii_lowercase

from tests.support.agent import output
from tests.support.wire import Say


def request_for(number):
    letters = Random(number)
    return f"Please handle {' '.join(''.join(letters.choices(ascii_lowercase, k=7)) for _ in range(8))}."


def do_task(agent, number, request=None, steps=4, lines=120, answer=None):
    agent.user(request or request_for(number))
    for step in range(steps):
        agent.send(Say(calls=[("shell", {"command": f"check src/part_{number}.py --stage {step}"})]))
        agent.results(output(100 * number + step + 1, lines))
    agent.send(Say(answer or f"Part {number} is finished and its checks pass."))
