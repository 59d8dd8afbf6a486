import gzip
import http.client
import json
from itertools import product

import pytest

from tests.support.agent import Agent
from tests.support.upstream import Raw, Upstream
from tests.support.wire import Say
from trimtab.proxy.access import RefusedError
from trimtab.proxy.settings import SettingsError
from trimtab.proxy.shared_key import refuse_references

SHARED = {"upstream_key_variable": "MAIN_KEY"}


@pytest.fixture(autouse=True)
def _provider_keys(monkeypatch):
    for name in ("main", "messages", "route"):
        monkeypatch.setenv(f"{name.upper()}_KEY", f"secret-{name}\n")


@pytest.fixture
def key(keys):
    return keys.add("ada")


@pytest.fixture
def gateway(key, start, upstream):
    upstream.default = Raw([b"{}"], headers={"content-type": "application/json"})
    return start(**SHARED)


def verbatim(gateway, method, target, key):
    """HTTP libraries resolve dot segments before they send."""
    connection = http.client.HTTPConnection(gateway.url.removeprefix("http://"))
    connection.request(method, target, b"{}" if method == "POST" else None, {"x-trimtab-key": key})
    status = connection.getresponse().status
    connection.close()
    return status


def test_a_whole_conversation_runs_on_the_shared_key_which_is_kept_nowhere(
    key, start, upstream, dialect, tmp_path, caplog
):
    agent = Agent(start(**SHARED), upstream, dialect).user("Find out why the totals are wrong.")
    agent.headers = {"authorization": f"Bearer {key}"}

    agent.work_until_rewritten(thinking="Hmm." * (dialect == "responses"))
    agent.send(Say(calls=[("trimtab_recall", {"query": "reading"})]), Say("Found."))

    assert {request.headers["authorization"] for request in upstream.received} == {"Bearer secret-main"}
    stored = b"".join(file.read_bytes() for file in (tmp_path / "state").glob("trimtab.db*"))
    assert b"secret-main" not in stored + caplog.text.encode()


def test_a_callers_own_key_is_used_in_its_place_on_any_route(gateway, key, upstream):
    gateway.http.delete("/v1/files/file-1", headers={"x-trimtab-key": key, "authorization": "Bearer sk-own"})

    assert upstream.last.headers["authorization"] == "Bearer sk-own"


def test_a_caller_without_an_access_key_does_not_get_it(start, upstream):
    upstream.default = Raw([b"{}"])

    start(**SHARED).http.get("/v1/models")

    assert "secret" not in json.dumps(upstream.last.headers)


def test_each_key_reaches_only_its_own_upstream(key, start, upstream):
    others = {name: Upstream() for name in ("messages", "route", "keyless")}
    routes = {
        "route": {"upstream": others["route"].url, "key_variable": "ROUTE_KEY"},
        "keyless": {"upstream": others["keyless"].url},
    }
    messages = {"messages_upstream": others["messages"].url, "messages_upstream_key_variable": "MESSAGES_KEY"}
    gateway = start(**SHARED, **messages, routes=routes)
    for server in (upstream, *others.values()):
        server.default = Raw([b"{}"], headers={"content-type": "application/json"})
    paths = ["/v1/models", "/v1/responses", "/v1/messages", "/messages/count_tokens", "/v1/embeddings"]
    places = ["x-trimtab-key", "authorization", "x-api-key", "api-key"]
    extras = [{}, {"anthropic-version": "1"}, {"x-api-key": "placeholder"}]

    for via, path, place, extra in product(["", "/via/route", "/via/keyless"], paths, places, extras):
        method, body = ("GET", None) if "models" in path else ("POST", b"{}")
        assert gateway.http.request(method, via + path, content=body, headers=extra | {place: key}).is_success

    for name, server in (others | {"main": upstream}).items():
        server.close()
        words = {word for one in server.received for value in one.headers.values() for word in value.split()}
        assert {word for word in words if "secret" in word} == {f"secret-{name}"} - {"secret-keyless"}
        assert key not in words


def test_it_serves_no_route_to_stored_objects_or_the_account(gateway, key, upstream):
    for request in [
        "GET /v1/files",
        "GET /v1/responses/resp_1",
        "DELETE /v1/responses/resp_1",
        "GET /v1/chat/completions",
        "POST /v1/chat/completions/chatcmpl-1",
        "DELETE /v1/models/ft:mine",
        "POST /v1/messages/batches",
        "POST /v1/organization/admin_api_keys",
        "GET /v1/models/../files",
        "GET /v1/models/..",
        "GET /v1/models/%2e%2e",
        "GET /v1/models/x%2F..%2F..%2Ffiles",
        "GET /v1/models/..;/files",
        "GET /v1/models/a/../../files",
        "GET /v1/models/a%252F%252e%252e",
        "HEAD /v1/files",
        "GET /openai/v1/files",
        "GET /openai/responses/resp_1",
        "POST /openai/deployments/mine",
        "POST /openai/deployments/a%2Fb/chat/completions",
        "POST /v1/responses/./resp_1/cancel",
        "POST /v1/chat/completions?_method=GET",
        "POST /v1/chat/completions?beta=true;_method=GET",
    ]:
        assert verbatim(gateway, *request.split(), key) in (400, 403), request
    assert upstream.received == []
    for request in [
        "GET /v1/models/gpt-5.4",
        "GET /v1/models/openai/gpt-5.5",
        "GET /v1/models/%40cf%2Fmeta%2Fllama%3Afree",
        "POST /v1/messages/count_tokens?beta=true",
        "POST /openai/deployments/my-gpt.5/chat/completions?api-version=2024-10-21",
        "POST /openai/deployments/mine/embeddings?api-version=2024-10-21",
        "POST /openai/v1/responses",
        "POST /openai/responses?api-version=preview",
        "GET /openai/v1/models",
    ]:
        assert verbatim(gateway, *request.split(), key) == 200, request
        assert "secret-main" in json.dumps(upstream.last.headers)


@pytest.mark.parametrize("greeting", ["HEAD /", "GET /api/hello"])
def test_a_test_of_the_connection_goes_up_without_it(gateway, key, upstream, greeting, monkeypatch):
    monkeypatch.setattr(handler := upstream._server.RequestHandlerClass, "do_HEAD", handler.do_GET, raising=False)

    assert verbatim(gateway, *greeting.split(), key) == 200
    assert "secret" not in json.dumps(upstream.last.headers) and key not in json.dumps(upstream.last.headers)


def test_a_websocket_is_still_told_to_fall_back(gateway, key, upstream):
    headers = {"authorization": f"Bearer {key}", "connection": "upgrade", "upgrade": "websocket"}

    assert gateway.http.get("/v1/responses", headers=headers).status_code == 426
    assert upstream.received == []


@pytest.mark.parametrize(
    ("user", "query", "status"), [("team:password@", "", 403), ("", "?api-key=1", 403), ("", "?api-version=1", 200)]
)
def test_a_credential_in_the_upstreams_url_is_confined_too(key, start, upstream, user, query, status):
    upstream.default = Raw([b"{}"])
    gateway = start(upstream=upstream.url.replace("//", f"//{user}") + query)

    assert verbatim(gateway, "GET", "/v1/files", key) == status
    assert verbatim(gateway, "GET", "/v1/models", key) == 200


def test_headers_that_could_steer_the_key_are_dropped(gateway, key, upstream):
    steering = dict.fromkeys(["x-http-method-override", "openai-organization", "x-custom-host", "cookie"], "1")

    gateway.http.post("/v1/responses", json={}, headers=steering | {"x-trimtab-key": key, "anthropic-beta": "1"})

    assert upstream.last.headers.keys() & {*steering, "anthropic-beta"} == {"anthropic-beta"}


def test_compression_hides_no_reference(gateway, key, upstream):
    def post(body, encoding="gzip"):
        headers = {"x-trimtab-key": key, "content-encoding": encoding}
        return gateway.http.post("/v1/embeddings", content=gzip.compress(body), headers=headers).status_code

    assert post(b'{"previous_response_id": "resp_1"}') == 403
    assert post(b"{}", "br") == 400
    assert post(b'{"input": "a"}') == 200
    assert [request.raw for request in upstream.received] == [b'{"input": "a"}']


@pytest.mark.parametrize(
    "body",
    [
        rb'{"previous\u005fresponse_id": "resp_1"}',
        b'{"conversation": {"id": "conv_1"}}',
        b'{"thread": {"type": "continue", "previous_message_id": "msg_1"}}',
        b'{"conversation": "conv_1", "conversation": null}',
        b'{"input": [{"type": "item_reference", "id": "msg_1"}]}',
        b'{"input": [{"id": "msg_1"}]}',
        b'{"input": [{"type": "reasoning", "id": "rs_1", "summary": []}]}',
        b'{"input": [{"type": "image_generation_call", "id": "ig_1", "status": "completed", "result": null}]}',
        b'{"input": [{"type": "web_search_call", "id": "ws_1"}]}',
        b'{"prompt": {"id": "pmpt_1", "version": "2"}}',
        b'{"tools": [{"type": "file_search", "vector_store_ids": ["vs_1"]}]}',
        b'{"tools": [{"type": "code_interpreter", "container": "cntr_1"}]}',
        b'{"tools": [{"type": "code_interpreter", "container": {"type": "auto", "file_ids": ["file-1"]}}]}',
        b'{"messages": [{"content": [{"type": "document", "source": {"type": "file", "file_id": "file_1"}}]}]}',
        b'{"type": "reasoning", "id": "x", "content": "x", "previous_response_id": "resp_1"}',
        b'{"type": "tool_use", "input": [{"id": "msg_1"}]}',
        b'{"input": [{"type": "shell_call", "action": {}, "environment": {"container_id": "cntr_1"}}]}',
        b'{"input": [{"type": "function_call_output", "output": [{"type": "input_file", "file_id": "file-1"}]}]}',
        b'{"data_sources": [{"type": "azure_search", "parameters": {"index_name": "theirs"}}]}',
        pytest.param(b"[" * 100_000, id="deep"),
    ],
)
def test_a_body_may_not_name_a_stored_object(body):
    with pytest.raises(RefusedError):
        refuse_references(body)


@pytest.mark.parametrize(
    "body",
    [
        {"previous_response_id": None, "input": 'Explain {"file_id": "file-1"}.'},
        {"tools": [{"name": "read", "parameters": {"properties": {"file_id": {"type": "string"}, "id": {"a": 1}}}}]},
        {"messages": [{"content": [{"type": "tool_use", "id": "toolu_1", "input": {"container": "web"}}]}]},
        {"tools": [{"type": "code_interpreter", "container": {"type": "auto"}}]},
        {"input": [{"type": "local_shell_call", "action": {"type": "exec", "env": {"container": "podman"}}}]},
        {"input": [{"type": "tool_search_call", "arguments": {"id": 7, "conversation": "general"}}]},
        {"input": [{"type": "computer_call", "pending_safety_checks": [{"id": "cu_1", "code": "malicious"}]}]},
        {"messages": [{"tool_calls": [{"id": "call_1", "function": {"arguments": {"file_id": 3}}}]}]},
        {"input": [{"type": "image_generation_call", "id": "ig_1", "result": "aW1hZ2U="}]},
        {"tools": [{"type": "mcp", "headers": {"Conversation": "general"}}]},
    ],
)
def test_the_same_words_in_a_callers_own_data_are_no_reference(body):
    assert refuse_references(json.dumps(body).encode()) is None


@pytest.mark.parametrize(("value", "problem"), [("", "is not set"), ("secret\nmain", "has spaces")])
def test_an_unusable_key_stops_the_start_and_is_not_quoted(start, monkeypatch, value, problem):
    monkeypatch.setenv("MAIN_KEY", value)

    with pytest.raises(SettingsError, match=f"MAIN_KEY.*{problem}") as caught:
        start(**SHARED)

    assert "secret" not in str(caught.value)
