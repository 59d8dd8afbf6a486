"""A made-up coding session, the same on every run. It shows the product at work and measures nothing real."""

import json
from random import Random

from trimtab.policies.conversation import Item, Kind, Tools, estimate_tokens
from trimtab.policies.replay.recording import Message, RecordedReply, Setup

MODEL = "gpt-5.4"
HEAD_TOKENS = 9_000  # about what a coding agent's tools and instructions take
AREAS = ("invoice", "stock", "refund", "shipment", "coupon", "account", "basket", "export", "tariff", "review")
LAYERS = ("models", "rules", "views", "storage")
VERBS = ("load", "check", "merge", "round", "split", "render", "sync", "settle", "expire", "audit")
FIELDS = ("total", "currency", "owner", "status", "region", "weight", "deadline", "discount", "batch", "note")


def sample_session() -> list[Message]:
    session = _Session()
    for number, area in enumerate(AREAS):
        session.task(area, AREAS[:number])
    return session.messages


class _Session:
    def __init__(self) -> None:
        self.messages: list[Message] = []
        self._random = Random(1)
        self._time = 0.0
        self._files = {_path(area, layer): self._source(area) for area in AREAS for layer in LAYERS}
        self._setup = Setup(Tools("[]", b"sample", tokens=HEAD_TOKENS))

    def task(self, area: str, done: tuple[str, ...]) -> None:
        """Look around, read, edit and test. Now and then an edit relies on a file read in an earlier task."""
        pick = self._random.choice
        field = pick(FIELDS)
        self._add([_item(Kind.USER, f"Next job: the {field} of each {area} is wrong after an update. Fix it.")], 180)
        paths = [_path(area, layer) for layer in LAYERS]
        self._step("shell", {"command": f"grep -rn {field} shop/{area}"}, self._search(paths, field))
        for path in paths:
            self._step("read", {"path": path}, "\n".join(self._files[path]))
        self._step("shell", {"command": f"curl -s localhost/{area}"}, self._rows(area))
        self._step("shell", {"command": f"pytest -v tests/{area}"}, self._tests(area, failing=True))
        edited = [pick(paths), pick(paths)]
        if len(done) % 3 == 2:
            edited.append(_path(pick(done), pick(LAYERS)))
        for path in edited:
            line = pick([line for line in self._files[path] if " = " in line])
            self._step("edit", {"path": path, "old": line, "new": f"{line} or None"}, "Edited.")
            self._step("shell", {"command": f"pytest -v tests/{area}"}, self._tests(area, failing=False))
        self._add([], 10, [_item(Kind.ASSISTANT, f"Fixed in {edited[0]}: an empty {field} was kept. Tests pass.")])

    def _step(self, tool: str, arguments: dict[str, str], output: str) -> None:
        call_id = f"call_{len(self.messages)}"
        self._add([], 8, [_item(Kind.CALL, json.dumps(arguments), call_id, tool)])
        self._add([_item(Kind.RESULT, output, call_id)], 4)

    def _add(self, items: list[Item], seconds: float, reply: list[Item] | None = None) -> None:
        self._time += seconds
        parent = self.messages[-1] if self.messages else None
        self.messages.append(
            Message(parent, items, self._time, RecordedReply(reply, MODEL, self._setup) if reply else None)
        )

    def _source(self, area: str) -> list[str]:
        lines = []
        for _ in range(self._random.randint(15, 40)):
            verb, fields = self._random.choice(VERBS), self._random.sample(FIELDS, 3)
            lines.append(f"def {verb}_{area}_{fields[0]}({area}, context):")
            for field in fields:
                limit = self._random.randint(2, 900)
                lines.append(f"    {field} = context.{self._random.choice(VERBS)}({area}.{field}, limit={limit})")
            lines += [f"    return {', '.join(fields)}", ""]
        return lines

    def _search(self, paths: list[str], word: str) -> str:
        numbered = ((path, at, line) for path in paths for at, line in enumerate(self._files[path], 1))
        return "\n".join(f"{path}:{at}:{line}" for path, at, line in numbered if word in line)

    def _rows(self, area: str) -> str:
        rows = [{"id": f"{area}-{at}"} | {name: self._random.randint(0, 999) for name in FIELDS} for at in range(25)]
        return json.dumps(rows, indent=2)

    def _tests(self, area: str, failing: bool) -> str:
        names = [f"tests/{area}/test_{layer}.py::test_{verb}" for layer in LAYERS for verb in VERBS]
        failed = self._random.choice(names) if failing else None
        lines = [f"{name} {'FAILED' if name == failed else 'PASSED'}" for name in names]
        return "\n".join([*lines, f"{int(failing)} failed, {len(names) - failing} passed"])


def _path(area: str, layer: str) -> str:
    return f"shop/{area}/{area}_{layer}.py"


def _item(kind: Kind, text: str, call_id: str = "", name: str = "") -> Item:
    return Item(kind, text, call_id, name, tokens=estimate_tokens(text))
