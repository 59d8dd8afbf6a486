"""One conversation of 2,000 steps and over 2M tokens against a 128k window.

`python -m scripts.bench_long [MODE]`
"""

import sys
import tempfile
from contextlib import closing
from statistics import mean

from tests.support.agent import Agent, output
from tests.support.gateway import GatewayProcess
from tests.support.tasks import request_for
from tests.support.upstream import Upstream, error
from tests.support.wire import Say
from trimtab.policies.markers import RECALL_TOOL

STEPS, STEPS_PER_TASK, WINDOW = 2_000, 10, 128_000
BRIEF = "\n".join(f"{number}. Part {number} keeps its totals in whole cents." for number in range(1, 101))
FACT = "the deploy window closes at 17:45 on Thursdays"


def size(request):
    return sum(len(text) // 4 + 4 for _, text, _ in request.blocks)


def converse(agent, sizes):
    """Gives those of the user's messages and the brief that were missing at the end of some task."""
    needed, missed = [BRIEF], set()

    def within_window(say):
        def answer(request):
            sizes.append(size(request))
            agent.upstream.received.clear()
            agent.upstream.received.append(request)
            return say if sizes[-1] <= WINDOW else error(400, "context_length_exceeded")

        return answer

    def run(command, result):
        agent.send(within_window(Say(calls=[("shell", {"command": command})])))
        agent.results(result)

    for turn in range(1, STEPS // STEPS_PER_TASK + 1):
        needed.append(f"{'Implement SPEC.md. ' * (turn == 1)}{request_for(turn)}")
        agent.user(needed[-1])
        for step in range(STEPS_PER_TASK - 1):
            if (turn, step) == (1, 0):
                run("cat SPEC.md", BRIEF)
            else:
                # Not in the last line, which a note quotes.
                fact = f"note: {FACT}\n" * ((turn, step) == (5, 4))
                run(f"check src/part_{turn}.py {step}", fact + output(turn * STEPS_PER_TASK + step, 95))
        agent.send(within_window(Say(f"Part {turn} is finished.")))
        prompt = agent.upstream.last.text
        missed.update(text for text in needed if text not in prompt)
    return missed


def main(mode="normal"):
    sizes = []
    with tempfile.TemporaryDirectory() as state, closing(Upstream()) as upstream:
        with closing(GatewayProcess(upstream.url, state, "--mode", mode)) as gateway:
            agent = Agent(gateway, upstream, "chat", model="gpt-4o-mini")
            missed = converse(agent, sizes)
            prompt = upstream.last.text
            agent.user("Go on.").send(
                Say(calls=[(RECALL_TOOL, {"query": "when does the deploy window close"})]), Say("Ok.")
            )
            fell_back = "trimtab_fail_opens_total{" in gateway.http.get("/metrics").text
        history = len(str(agent.history)) // 4

    quarters = [sizes[at : at + STEPS // 4] for at in range(0, STEPS, STEPS // 4)]
    print(f"{len(sizes):,} requests; the history reached {history:,} tokens, at four characters each")
    print("prompt by quarter, mean / largest:", ", ".join(f"{mean(part):,.0f} / {max(part):,}" for part in quarters))
    checks = {
        "the prompt stays within the window": max(sizes) <= WINDOW,
        "no invalid request and no fallback": not upstream.faults and not fell_back,
        "every message of the user's stays whole": missed <= {BRIEF},
        "the brief from turn 1 stays whole": BRIEF not in missed,
        "the fact from turn 5 had left the prompt, and recall finds it": FACT not in prompt
        and FACT in upstream.last.blocks[-1][1],
    }
    for name, holds in checks.items():
        print(f"{'ok  ' if holds else 'FAIL'} {name}")
    return not all(checks.values())


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
