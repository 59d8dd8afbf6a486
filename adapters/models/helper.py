"""The helper model, behind any OpenAI-compatible chat endpoint."""

import json
import re
from collections.abc import Callable
from typing import Any

import httpx2

from trimtab.adapters.models import endpoint
from trimtab.policies.helper import HelperError

MAX_ANSWER_TOKENS = 4_096

OnUsage = Callable[[str, dict[str, Any]], None]


class OpenAIHelper:
    """`on_usage(purpose, usage)` hears of each billed call, also when its answer is of no use.

    Any thread may ask, and `on_usage` runs in that thread. They all write `_takes_schemas` without a lock, since a
    stale value costs only one refused call.
    """

    def __init__(self, base_url: str, model: str, key: str | None, timeout: float, on_usage: OnUsage) -> None:
        headers = {"content-type": "application/json"} | ({"authorization": f"Bearer {key}"} if key else {})
        self._client = httpx2.Client(headers=headers, timeout=timeout)
        self._url = endpoint(base_url, "chat/completions")
        self._model = model
        self._on_usage = on_usage
        self._takes_schemas = True

    def ask(self, purpose: str, instructions: str, material: str, schema: dict[str, Any]) -> Any:
        # The schema is in the prompt too, because some servers accept `response_format` and ignore it.
        system = f"{instructions}\n\nAnswer with JSON alone, to this schema: {json.dumps(schema)}"
        plain = {
            "model": self._model,
            "messages": [{"role": "system", "content": system}, {"role": "user", "content": material}],
        }
        constraints = {
            "response_format": {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}},
            "max_completion_tokens": MAX_ANSWER_TOKENS,
        }
        constrained = self._takes_schemas
        response = self._post(plain | constraints if constrained else plain)
        if constrained and response.status_code in (400, 422):
            response = self._post(plain)
            self._takes_schemas = not response.is_success
        if not response.is_success:
            # The body is left out, since it may quote the key or the material.
            raise HelperError(f"the helper model answered HTTP {response.status_code}")
        return self._read(purpose, response)

    def close(self) -> None:
        self._client.close()

    def _post(self, body: dict[str, Any]) -> httpx2.Response:
        try:
            return self._client.post(self._url, content=json.dumps(body))
        except httpx2.HTTPError as error:
            raise HelperError(f"the helper model did not answer: {type(error).__name__}") from error

    def _read(self, purpose: str, response: httpx2.Response) -> Any:
        try:
            body = response.json()
            if isinstance(body.get("usage"), dict):
                self._on_usage(purpose, body["usage"])
            # Local models put their reasoning, a sentence or a code fence around the JSON.
            answer = body["choices"][0]["message"]["content"].rpartition("</think>")[2]
            opening = re.search(r"[{\[]", answer)
            return json.JSONDecoder().raw_decode(answer, opening.start() if opening else 0)[0]
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise HelperError("the helper model did not answer in JSON") from error
