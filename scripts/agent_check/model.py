"""The scripted model: it reads many files, and then needs a line that was left out, or is asked for a summary."""

import json
import random
import re
from collections.abc import Generator
from pathlib import Path
from typing import Any

from tests.support.wire import Say, ToolCall
from trimtab.policies.markers import RECALL_TOOL, refs_in

FILES = 48
LINES = 120
SUMMARY = "I was reading the parts in order."
WORDS = ["anchor", "ballast", "cleat", "davit", "ensign", "fathom", "galley", "halyard", "jib", "keel", "luff", "oar"]

_PASSPHRASE = re.compile(r"passphrase is (\w+)")
_COMPACTION = re.compile("compaction_trigger|CONTEXT CHECKPOINT COMPACTION|create a detailed summary")
_STATUS_COMMAND = re.compile(r"`([^`]* status --state-dir [^`]*)`")

Json = dict[str, Any]
# Receives each request and yields the reply to it.
Turn = Generator[Say, Json, None]


class ScriptError(Exception):
    """The request is not what the script needs at this point."""


def write_files(folder: Path) -> None:
    chance = random.Random(0)
    for number in range(FILES):
        # Source code, since a document would stay in the prompt as a brief.
        lines = [f"rig_{line} = {' + '.join(chance.choices(WORDS, k=9))}" for line in range(LINES)]
        lines[LINES // 2] = f"# the passphrase is {''.join(chance.choices('bcdfghjklm', k=12))}"
        (folder / f"part_{number}.py").write_text("\n".join(lines) + "\n")


def passphrases(body: Json) -> set[str]:
    return set(_PASSPHRASE.findall(json.dumps(body)))


def declared_tools(body: Json) -> dict[str, str | None]:
    """Each tool's name, with its namespace."""
    listed = [*(body.get("tools") or []), *(tool for item in body.get("input", []) for tool in item.get("tools", []))]
    found: dict[str, str | None] = {}
    for tool in listed:
        found |= {inner["name"]: tool["name"] for inner in tool.get("tools", [])}
        found[tool.get("function", tool).get("name", "")] = None
    return found


def shell_call(body: Json, command: str) -> ToolCall | None:
    """None for side requests, such as for a title, which declare no shell."""
    tools = declared_tools(body)
    if "Bash" in tools:
        return ToolCall("Bash", {"command": command})
    if "exec_command" in tools:
        return ToolCall("exec_command", {"cmd": command})
    if "exec" in tools and "tools" not in body:
        script = f"text(await tools.exec_command({json.dumps({'cmd': command})}));"
        return ToolCall("exec", script, custom=True)
    return ToolCall("exec", {"command": command}) if "exec" in tools else None


def asks_for_summary(body: Json) -> bool:
    ending = json.dumps((body.get("input") or body["messages"])[-2:])
    return _COMPACTION.search(ending) is not None


def reading(body: Json) -> Turn:
    seen: set[str] = set()
    for number in range(FILES):
        body = yield _shell(body, f"cat part_{number}.py")
        seen |= passphrases(body)
    if len(seen) != FILES:
        raise ScriptError(f"only {len(seen)} of {FILES} files reached the model")
    yield Say("I have read every part.")


def working(body: Json) -> Turn:
    for number in range(2):
        body = yield _shell(body, f"cat part_{number}.py")
    if len(passphrases(body)) != 2:
        raise ScriptError("the files did not reach the model")
    yield Say("I have read two parts.")


def recalling(body: Json) -> Turn:
    refs, tools = refs_in(json.dumps(body)), declared_tools(body)
    if "I have read every part." not in json.dumps(body):
        raise ScriptError("the resumed turn does not continue the first")
    if not refs or len(visible := passphrases(body)) == FILES:
        raise ScriptError("nothing was left out: there was no rewrite")
    if RECALL_TOOL not in tools:
        raise ScriptError("text was left out, but the recall tool is not declared")
    arguments = {"ref": refs[0], "query": "passphrase"}
    body = yield Say(calls=[ToolCall(RECALL_TOOL, arguments, tools[RECALL_TOOL])])
    if not (recalled := passphrases(body) - visible):
        raise ScriptError(f"the recall of {refs[0]} brought nothing back")
    body = yield _shell(body, "echo one more step")
    if not recalled <= passphrases(body):
        raise ScriptError("the recalled text was gone again in the next request")
    yield Say("I recalled the passphrase.")


def compacting(body: Json) -> Turn:
    """All within one prompt: a rewrite, more work, the agent's own compaction, and more work."""
    steps_since_omission = 0
    for number in range(FILES):
        body = yield _shell(body, f"cat part_{number}.py")
        if asks_for_summary(body):
            break
        steps_since_omission += bool(refs_in(json.dumps(body)))
    else:
        raise ScriptError("the agent did not compact")
    if steps_since_omission < 2:
        raise ScriptError("the agent compacted before it had worked on from a rewrite")
    remote = body.get("input", [{}])[-1].get("type") == "compaction_trigger"
    body = yield Say(compaction=SUMMARY) if remote else Say(f"<summary>{SUMMARY}</summary>")
    if SUMMARY not in json.dumps(body):
        raise ScriptError("the agent did not go on from the summary")
    body = yield _shell(body, "expr 1234 + 4321")
    if "5555" not in json.dumps(body):
        raise ScriptError("the step after the compaction did not reach the model")
    yield Say("I worked on after the summary.")


def using_skill(body: Json) -> Turn:
    if not _STATUS_COMMAND.search(json.dumps(body)):
        # Some agents send a skill's path, for the model to read.
        paths = re.findall(r"/[^\s\"<>]*/trimtab/SKILL\.md", json.dumps(body))
        if not paths:
            raise ScriptError("the agent did not offer the skill")
        body = yield _shell(body, f"cat {paths[0]}")
    command = _STATUS_COMMAND.search(json.dumps(body))
    if not command:
        raise ScriptError("the skill has no status command")
    body = yield _shell(body, command[1])
    if not re.search(r"running at http://127.0.0.1|takes the key in", json.dumps(body)):
        raise ScriptError("the skill's status command did not find the gateway")
    yield Say("The gateway is up.")


def greeting(body: Json) -> Turn:
    if RECALL_TOOL in json.dumps(body):
        raise ScriptError("the agent's own history mentions the recall tool")
    yield Say("Hello without a gateway.")


def _shell(body: Json, command: str) -> Say:
    call = shell_call(body, command)
    assert call
    return Say(calls=[call])
