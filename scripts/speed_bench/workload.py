"""Generated conversations of a coding agent, as request bodies."""

import json
from base64 import b64encode
from random import Random

WORDS = ["order", "cart", "price", "user", "total", "item", "stock", "invoice", "batch", "route", "cache", "token"]
TOOLS = [{"type": "function", "function": {"name": "shell", "parameters": {"type": "object"}}}]


def source(random, lines):
    def name():
        return "_".join(random.sample(WORDS, 2))

    return "\n".join(f"    {name()} = self.{name()}({name()}, limit={random.randrange(100)})" for _ in range(lines))


class Conversation:
    """Each step adds a call and about 2 KB of output, and the user speaks after every twelve."""

    def __init__(self, seed):
        self._random = Random(seed)
        self._messages = []
        self._add(role="system", content="You are a careful coding agent.")
        self._add(role="user", content=f"Conversation {seed}: find out why the totals are wrong.")
        self.steps = 0

    def grow(self, steps=1):
        for _ in range(steps):
            self.steps += 1
            arguments = json.dumps({"command": f"cat src/{self._random.choice(WORDS)}_{self.steps // 9}.py"})
            call = {
                "id": f"call_{self.steps}",
                "type": "function",
                "function": {"name": "shell", "arguments": arguments},
            }
            self._add(role="assistant", content=None, tool_calls=[call])
            self._add(role="tool", tool_call_id=call["id"], content=source(self._random, self._random.randrange(5, 65)))
            if self.steps % 12 == 0:
                self._add(role="assistant", content=f"Part {self.steps} is in order.")
                self._add(role="user", content="Good, go on with the next part.")
        return self

    def screenshot(self):
        """A step whose result is a picture of 1 MB, which Chat Completions takes only in a user message."""
        url = f"data:image/png;base64,{b64encode(self._random.randbytes(10**6)).decode()}"
        self.grow()._add(role="user", content=[{"type": "image_url", "image_url": {"url": url}}])
        return self

    def body(self):
        options = {"model": "gpt-5.4-mini", "stream": True, "stream_options": {"include_usage": True}, "tools": TOOLS}
        return b'%b, "messages": [%b]}' % (json.dumps(options).encode()[:-1], b", ".join(self._messages))

    def _add(self, **message):
        self._messages.append(json.dumps(message).encode())
