"""OpenClaw's transcripts: entries that name their parent, in one form for every provider."""

from typing import Any

from trimtab.adapters.dialects.jsontext import Json
from trimtab.adapters.dialects.registry import MESSAGES
from trimtab.adapters.logs.base import Log, between, seconds, total
from trimtab.policies.replay.recording import Message, Reply, Setup

BOOKKEEPING = {"session", "model_change", "thinking_level_change", "custom", "label", "session_info"}
ANTHROPIC = "anthropic-messages"
ANTHROPIC_MARKS = 3


class OpenClawLog(Log):
    title = "OpenClaw"
    dialect = MESSAGES

    def __init__(self) -> None:
        super().__init__()
        self._by_id: dict[object, Message | None] = {None: None}
        self._last: Message | None = None

    @staticmethod
    def recognises(record: Json) -> bool:
        return record.get("type") == "session" or (record.get("type") == "message" and "message" in record)

    def take(self, record: Json) -> None:
        # The first version of the format had no ids: each entry follows the one before, and is known by its index.
        parent = self._by_id.get(record.get("parentId", ""), self._last)
        name = record.get("id", len(self._by_id) - 1)
        self._by_id[name] = parent
        self._by_id[name] = self._last = self._entry(record, parent)

    def _entry(self, record: Json, parent: Message | None) -> Message | None:
        kind, time = record["type"], seconds(record.get("timestamp"))
        if kind == "message":
            return self._message(record["message"], parent, time)
        if kind in ("compaction", "reset"):
            first = self._by_id.get(record.get("firstKeptEntryId", record.get("firstKeptEntryIndex")))
            summary = self.items({"role": "user", "content": record["summary"]}) if record.get("summary") else []
            return self.add(None, summary + between(first, parent), time)
        if kind in ("custom_message", "branch_summary"):
            content = record.get("content") or record.get("summary")
            return self.add(parent, self.items({"role": "user", "content": content}), time)
        if kind == "leaf":
            return self._by_id.get(record["targetId"], parent)
        if kind not in BOOKKEEPING:
            raise ValueError(kind)
        return self.add(parent, [], time=parent.time if parent else None)  # a compaction may keep from here on

    def _message(self, sent: Json, parent: Message | None, time: float | None) -> Message | None:
        role, content = sent["role"], sent.get("content")
        if role == "assistant":
            return self._reply(sent, parent, time)
        if role == "toolResult":
            content = [{"type": "tool_result", "tool_use_id": sent["toolCallId"], "content": content}]
        elif role == "bashExecution":
            content = None if sent.get("excludeFromContext") else f"{sent['command']}\n{sent['output']}"
        return self.add(parent, self.items({"role": "user", "content": content}) if content else [], time)

    def _reply(self, sent: Json, parent: Message | None, time: float | None) -> Message | None:
        # Failed replies are not sent again, and what OpenClaw writes in its own name cost no request.
        if not sent["content"] or sent.get("stopReason") in ("error", "aborted") or sent.get("provider") == "openclaw":
            return parent
        anthropic, content, usage = sent.get("api") == ANTHROPIC, sent["content"], sent.get("usage")
        blocks = content if isinstance(content, str) else [_block(block, anthropic) for block in content]
        reply = Reply(
            self.items({"role": "assistant", "content": blocks}),
            str(sent.get("model") or ""),
            Setup(client_marks=ANTHROPIC_MARKS if anthropic else 0),
            total(usage, "input", "cacheRead", "cacheWrite"),
            total(usage, "output"),
            name=str(time),
        )
        return self.add(parent, [], time, reply)


def _block(block: Json, signs: bool) -> Any:
    if block["type"] == "toolCall":
        return {"type": "tool_use", "id": block["id"], "name": block["name"], "input": block.get("arguments")}
    if block["type"] == "thinking" and signs:
        return block | {"signature": block.get("thinkingSignature")}
    return block
