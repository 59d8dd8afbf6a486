"""A state folder made with a helper model and an embedder: evictions, recalls, verdicts, vectors and their index."""

import json
import shutil
import sqlite3
import tarfile
import tempfile
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import httpx2

from tests.support import released, wire
from tests.support.agent import Agent
from tests.support.gateway import Gateway
from tests.support.memory import ModelServer
from tests.support.tasks import do_task
from tests.support.upstream import Upstream, error
from tests.support.wire import Say
from trimtab.policies.markers import RECALL_TOOL, refs_in

PUPPY = "We adopted a puppy."
OBJECTIVE, SUMMARY = "Handle part", "It is all in order."
JUDGED_TURNS = 2


def make(file):
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Upstream()) as upstream,
        closing(Upstream()) as helper,
        closing(ModelServer()) as embedder,
    ):
        state, helper.default, embedder.synonyms = Path(folder, "state"), judge, released.SYNONYMS
        settings = released.with_models(helper.url, embedder.url)
        with closing(Gateway(upstream=upstream.url, state_dir=state, **settings)) as gateway:
            expected = {
                "conversations": [evicted(gateway, upstream, dialect) for dialect in wire.DIALECTS],
                "judged": judged(gateway, upstream),
                "vectors": embedded(gateway, embedder),
                "time": time.time(),
            }
        with closing(sqlite3.connect(state / "trimtab.db")) as connection:
            connection.execute("VACUUM")
        Path(folder, "expected.json").write_text(json.dumps(expected))
        with tarfile.open(Path(folder, "archive"), "w:xz") as archive:
            for part in ("expected.json", "state/trimtab.db", "state/vectors"):
                archive.add(Path(folder, part), part, filter=without_owner)
        shutil.move(Path(folder, "archive"), file)


def without_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def judge(request):
    """The helper model judges turns, and does none of memory's work."""
    if '"starts_task"' not in json.dumps(request.body["response_format"]):
        return error(503, "out of order")
    verdict = {"starts_task": True, "objective": OBJECTIVE, "evidence": "checks pass", "open_question": ""}
    turns = json.loads(request.body["messages"][-1]["content"])["turns"]
    return Say(json.dumps({"turns": [verdict | {"turn": int(turn), "summary": SUMMARY} for turn in turns]}))


def evicted(gateway, upstream, dialect):
    """Its next request, what went upstream for that, and a line that each of its refs brings back."""
    agent = Agent(gateway, upstream, dialect)
    agent.headers |= {"x-trimtab-user": f"user of {dialect}"}
    for number in range(8):
        # A record has to be shorter than the notes and the answer that it replaces.
        do_task(agent, number, answer=f"Its checks pass. {'That went well. ' * 60}")
    do_task(agent.lose_cache(), 8, steps=1)
    ref = refs_in(upstream.last.text)[0]
    agent.user("Look again.").send(Say("One moment. ", [(RECALL_TOOL, {"ref": ref, "end_line": 5})]), Say("Found."))
    request = next_request(agent.user("Thanks."))
    agent.fork().send()
    sent = upstream.last
    assert "this turn's steps" in sent.text and f"{RECALL_TOOL} {{" in sent.text
    refs = {ref: recalled_line(agent.fork(), ref) for ref in refs_in(sent.text)}
    return request | {"sent": [block for block in sent.blocks if block[0] != "tool"], "refs": refs}


def recalled_line(agent, ref):
    agent.send(Say(calls=[(RECALL_TOOL, {"ref": ref, "end_line": 20})]), Say("Found."))
    history = json.dumps(agent.history)
    return max((line for line in agent.upstream.last.blocks[-1][1].split("\n") if line in history), key=len)


def judged(gateway, upstream):
    """A conversation whose first turns are judged but not yet evicted, and which then went on without the gateway."""
    agent = Agent(gateway, upstream, "chat", model="gpt-5.5")
    agent.headers |= {"x-trimtab-user": "grace"}
    for number in range(20, 21 + JUDGED_TURNS):
        do_task(agent, number, steps=2)
        gateway.services.judge.jobs.join()
    assert OBJECTIVE not in upstream.last.text
    with httpx2.Client(base_url=upstream.url, trust_env=False) as direct:
        agent.gateway = SimpleNamespace(http=direct)
        for number in range(30, 39):
            do_task(agent, number)
    return next_request(agent.user("Thanks.")) | {"turns": JUDGED_TURNS, "objective": OBJECTIVE, "summary": SUMMARY}


def embedded(gateway, embedder):
    messages = [{"role": "user", "content": text} for text in ("Taxes are due in April.", PUPPY, "It rains.")]
    added = gateway.http.post("/trimtab/memory/add", json={"messages": messages}, headers=released.OWNER)
    assert added.json()["indexed"]
    return {"url": embedder.url, "query": "dog", "text": PUPPY}


def next_request(agent):
    return {"path": wire.PATHS[agent.dialect], "headers": agent.headers, "body": agent.body()}
