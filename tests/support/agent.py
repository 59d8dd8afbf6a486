"""A small agent that keeps its history in any of the three formats."""

import copy
import json
from itertools import count

from tests.support import wire
from tests.support.wire import Say

MODELS = {"chat": "gpt-5.4-mini", "responses": "gpt-5.4-mini", "messages": "claude-sonnet-4-5"}
# Models that bind their thinking to all that precedes it.
BOUND = {
    "responses": {"model": "gpt-6.3-astra"},
    "messages": {"model": "claude-opus-5-6", "thinking": {"type": "adaptive"}},
}
SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}}
_steps = count(1)


def output(number, lines=120):
    """Tool output of about 1,500 tokens that no pass can shorten."""
    return "\n".join(f"    total = combine(total, reading({number}, {line}))  # go" for line in range(lines))


class Agent:
    def __init__(self, gateway, upstream, dialect, system="You are a careful agent.", **fields):
        self.gateway, self.upstream, self.dialect, self.system = gateway, upstream, dialect, system
        self.fields = {"model": MODELS[dialect]} | ({"store": False} if dialect == "responses" else {}) | fields
        self.headers = {"authorization": "Bearer sk-test"}
        self.tools = ["shell", "browse"]
        self.system_in_history = self.fields["model"] == BOUND["responses"]["model"]  # as Codex does
        self.history = []
        self.pending = []

    def fork(self):
        other = copy.copy(self)
        other.history, other.headers, other.fields = copy.deepcopy((self.history, self.headers, self.fields))
        return other

    def body(self, **fields):
        specs = [{"name": name, "description": f"The {name} tool."} for name in self.tools]
        if self.dialect == "chat":
            tools = [{"type": "function", "function": spec | {"parameters": SCHEMA}} for spec in specs]
            prompt = {"messages": [{"role": "system", "content": self.system}, *self.history]}
        elif self.dialect == "responses":
            tools = [{"type": "function", **spec, "parameters": SCHEMA} for spec in specs]
            prompt = {"instructions": self.system, "input": list(self.history)}
            if self.system_in_history:
                prompt = {"input": [{"role": "developer", "content": self.system}, *self.history]}
        else:
            tools = [spec | {"input_schema": SCHEMA} for spec in specs]
            prompt = {"system": self.system, "messages": list(self.history), "max_tokens": 1_000}
        return prompt | ({"tools": tools} if tools else {}) | self.fields | fields

    def post(self, **fields):
        content = json.dumps(self.body(**fields))
        return self.gateway.http.post(wire.PATHS[self.dialect], content=content, headers=self.headers)

    def user(self, content):
        self.history.append({"role": "user", "content": content})
        return self

    def send(self, *script, sdk=False, stream=False, **fields):
        """One request, whose reply joins the history. Gives the reply as the client has it."""
        self.upstream.script.extend(script)
        if sdk:
            reply = self._through_sdk(self.body(**fields), stream)
        else:
            response = self.post(**fields)
            assert response.status_code == 200, response.text
            reply = response.json()
        sent = len(self.history)
        if self.dialect == "chat":
            message = reply["choices"][0]["message"]
            self.history.append({name: value for name, value in message.items() if name not in ("parsed", "refusal")})
        else:
            self.history += (
                reply["output"] if "output" in reply else [{"role": "assistant", "content": reply["content"]}]
            )
        new = self.history[sent:]
        self.said = [
            block
            for block in wire.blocks(self.dialect, {"input": new, "messages": new})
            if block[0] in ("assistant", "call")
        ]
        self.pending = [call_id for kind, _, call_id in self.said if kind == "call"]
        return reply

    def results(self, *outputs):
        pairs = list(zip(self.pending, outputs, strict=True))
        if self.dialect == "chat":
            self.history += [{"role": "tool", "tool_call_id": call_id, "content": text} for call_id, text in pairs]
        elif self.dialect == "responses":
            self.history += [
                {"type": "function_call_output", "call_id": call_id, "output": text} for call_id, text in pairs
            ]
        else:
            blocks = [{"type": "tool_result", "tool_use_id": call_id, "content": text} for call_id, text in pairs]
            self.user(blocks)
        return self

    def lose_cache(self):
        """With another tool nothing is cached, so the next rewrite is free whatever the prices."""
        self.tools = [*self.tools, f"tool_{len(self.tools)}"]
        return self

    def work(self, steps, thinking="", lines=120):
        """Run this many commands. Gives their outputs."""
        outputs = []
        for _ in range(steps):
            number = next(_steps)
            self.send(Say(calls=[("shell", {"command": f"measure {number}"})], thinking=thinking))
            outputs.append(output(number, lines))
            self.results(outputs[-1])
        return outputs

    def work_until_rewritten(self, **options):
        outputs = self.work(1, **options)
        while "[trimtab omitted" not in self.upstream.last.text:
            outputs += self.work(1, **options)
            assert len(outputs) < 80, "no rewrite came"
        return outputs

    def _through_sdk(self, body, stream):
        """An SDK takes seconds to import, and few tests need one."""
        options = {"api_key": "sk-test", "max_retries": 0}
        if self.dialect == "messages":
            import anthropic

            options = {"auth_token": "sk-test", "max_retries": 0}
            with anthropic.Anthropic(base_url=self.gateway.url, **options) as client:
                if not stream:
                    return client.messages.create(**body).model_dump(exclude_none=True)
                with client.messages.stream(**body) as events:
                    return events.get_final_message().model_dump(exclude_none=True)
        import openai

        with openai.OpenAI(base_url=f"{self.gateway.url}/v1", **options) as client:
            api = client.chat.completions if self.dialect == "chat" else client.responses
            if not stream:
                return api.create(**body).model_dump(exclude_none=True)
            # The stream helper takes only strict tools as arguments.
            extra = {"tools": body.pop("tools")} if "tools" in body else {}
            with api.stream(**body, extra_body=extra) as events:
                final = events.get_final_completion() if self.dialect == "chat" else events.get_final_response()
                return final.model_dump(exclude_none=True, warnings=False)
