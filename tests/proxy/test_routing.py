import pytest

from trimtab.adapters.dialects.chat import Chat
from trimtab.adapters.dialects.messages import Messages
from trimtab.proxy.routing import join, upstream_for
from trimtab.proxy.settings import load_settings


@pytest.mark.parametrize(
    ("base", "path", "expected"),
    [
        ("http://h", "/v1/responses", "http://h/v1/responses"),
        ("http://h/v1/", "/v1/responses?a=1", "http://h/v1/responses?a=1"),
        ("http://h/v1", "/responses", "http://h/v1/responses"),
        ("http://h/api", "/v1/models", "http://h/api/v1/models"),
        ("http://h/v1beta/openai", "/v1/chat/completions", "http://h/v1beta/openai/chat/completions"),
        ("http://h/backend-api/codex", "/v1/responses", "http://h/backend-api/codex/responses"),
        ("http://h/openai?api-version=1", "/responses?b=2", "http://h/openai/responses?api-version=1&b=2"),
        ("http://h/v1", "/props", "http://h/props"),
    ],
)
def test_join(base, path, expected):
    assert join(base, path, Chat()) == expected


def test_a_messages_base_gets_v1_unless_it_ends_with_it():
    assert join("http://h/v1/acme/anthropic", "/v1/messages", Messages()) == "http://h/v1/acme/anthropic/v1/messages"
    assert join("http://h/v1", "/v1/messages", Messages()) == "http://h/v1/messages"


def test_no_default_sends_one_providers_key_to_another():
    def bases(**flags):
        return [upstream_for(load_settings(**flags), dialect)[0] for dialect in (Chat(), Messages())]

    assert bases() == ["https://api.openai.com/v1", "https://api.anthropic.com"]
    assert bases(messages_upstream="http://m/") == ["https://api.openai.com/v1", "http://m/"]
    assert bases(upstream="http://u/") == ["http://u/", "http://u/"]
