from contextlib import closing

import pytest

from tests.support.memory import ModelServer, reply
from trimtab.adapters.models.helper import OpenAIHelper
from trimtab.policies.helper import HelperError


@pytest.fixture
def server():
    with closing(ModelServer()) as server:
        yield server


@pytest.fixture
def billed():
    return []


@pytest.fixture
def ask(server, billed):
    with closing(OpenAIHelper(server.url, "small", "key", 5, lambda *call: billed.append(call))) as helper:
        yield lambda: helper.ask("summary", "Count.", "half an emoji \ud83d", {"type": "object"})


@pytest.mark.parametrize("content", ['{"n": 1}', 'Here:\n```json\n{"n": 1}\n```', '<think>{"n": 2}?</think>{"n": 1}'])
def test_the_answer_is_read_and_billed(server, ask, billed, content):
    server.respond = lambda body: (200, reply(content))
    assert ask() == {"n": 1}
    assert billed == [("summary", {"prompt_tokens": 9, "completion_tokens": 4})]
    ((path, headers, body),) = server.requests
    assert (path, headers["authorization"], body["model"]) == ("/v1/chat/completions", "Bearer key", "small")


@pytest.mark.parametrize("content", ["No.", '{"n": ', None])
def test_a_useless_answer_is_billed_too(server, ask, billed, content):
    server.respond = lambda body: (200, reply(content))
    with pytest.raises(HelperError, match="JSON"):
        ask()
    assert len(billed) == 1


def test_a_server_that_refuses_schemas_is_asked_without_from_then_on(server, ask):
    server.respond = lambda body: (400, {}) if "response_format" in body else (200, reply("{}"))
    assert ask() == ask() == {}
    assert ["response_format" in body for _, _, body in server.requests] == [True, False, False]


def test_failures_are_helper_errors(server, ask, billed):
    server.respond = lambda body: (429, {})
    with pytest.raises(HelperError, match="429"):
        ask()
    server.respond = lambda body: (200, [])
    with pytest.raises(HelperError, match="JSON"):
        ask()
    assert billed == []


def test_a_query_in_the_base_url_stays_a_query(server):
    server.respond = lambda body: (200, reply("{}"))
    with closing(OpenAIHelper(f"{server.url}?api-version=1", "small", None, 5, lambda *call: None)) as helper:
        helper.ask("summary", "Count.", "one", {})
    assert [path for path, _, _ in server.requests] == ["/v1/chat/completions?api-version=1"]
