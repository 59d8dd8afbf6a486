"""Steps for an agent to take, and rewrites that come whatever the prices are."""

import re

from tests.support.agent import output
from tests.support.wire import Say
from trimtab.policies.markers import refs_in, resolve

# Only free rewrites, and nothing old stays for being in demand.
PATIENT = {"patience": 1e9, "working_tokens": 0}
NO_MEMORIES = {"inject_tokens": 0}


def document(name, lines=60):
    """About 900 tokens that repeat nothing."""
    return "\n".join(f"Clause {line} of {name}: amounts are rounded half to even." for line in range(lines))


def call(agent, tool, arguments, result, **reply):
    agent.send(Say(calls=[(tool, arguments)], **reply))
    return agent.results(result)


def run(agent, command, result):
    return call(agent, "shell", {"command": command}, result)


def after_a_pause(agent, *script, **fields):
    """The cache is gone, which makes a rewrite free. Gives the request that went up."""
    agent.gateway.now += 100_000
    agent.send(*script, **fields)
    return agent.upstream.last


def bury(agent, **options):
    """Enough work to push all before it out of the window, and a rewrite. Gives the request that went up."""
    outputs = [agent.work(1, lines=160, **options)[0] for _ in range(6)]
    sent = after_a_pause(agent)
    assert agent.gateway.outcome.rewrite and outputs[0] not in sent.text
    return sent


def said(request, kind):
    return [text for found, text, _ in request.blocks if found == kind]


def assert_refs_resolve(gateway, request):
    items, refs = gateway.flights[-1].plan.conversation.items, refs_in(request.text)
    assert refs and all(resolve(items, ref) for ref in refs)


def assert_pointers_have_sources(request):
    """By the prompt alone: the result that a pointer names shows the lines around it, and so many between."""
    calls, results = {}, []
    for kind, text, call_id in request.blocks:
        if kind == "call":
            calls[call_id] = text.replace(" ", "")
        elif kind == "result":
            for above, count, name, below in _POINTER.findall(text):
                start = name.replace(" ", "").removesuffix("…")
                source = next(shown for call, shown in reversed(results) if call.startswith(start)).split("\n")
                assert source.index(below) - source.index(above) == int(count) + 1
            results.append((calls[call_id], text))


def overlapping(number):
    """Its second half is the first half of the next one."""
    return f"{output(-number - 1, 60)}\n{output(-number - 2, 60)}"


_POINTER = re.compile(r"(.*)\n\[trimtab: (\d+) lines here .* last earlier result of (.*)\]\n(.*)")
