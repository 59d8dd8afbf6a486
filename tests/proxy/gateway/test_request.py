import gc
import gzip
import json
import socket
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
import zstandard

from tests.support import wire
from tests.support.agent import Agent
from tests.support.gateway import eventually
from tests.support.upstream import RESET, UNTIL_HANG_UP, Raw, Upstream, error
from tests.support.wire import Say

CHAT = wire.PATHS["chat"]
HELLO = {"model": "m", "messages": [{"role": "user", "content": "Hello"}]}
JSON = {"content-type": "application/json"}


def events_of(dialect, text="Hello there"):
    return wire.events(dialect, wire.reply(dialect, Say(text), [], 10, 0))


def stream(agent):
    return agent.gateway.http.stream("POST", wire.PATHS[agent.dialect], json=agent.body(stream=True))


@pytest.mark.parametrize("streamed", [False, True])
def test_the_official_sdks_get_the_reply(agent, streamed):
    agent.send(Say("Looking.", [("shell", {"command": "ls"})]), sdk=True, stream=streamed)
    assert [text for _, text, _ in agent.said] == ["Looking.", 'shell {"command": "ls"}']


def test_an_unedited_request_goes_up_as_its_bytes_with_its_headers(gateway, upstream):
    body = b'{ "model":"m",\n"messages":[{"role":"user","content":"\\u00e9"}], "n":%d,"x":1.10}' % 2**80
    headers = {"authorization": "Bearer sk-1", "x-unknown": "kept", "x-trimtab-user": "ada"}

    gateway.http.post(f"{CHAT}?api-version=1", content=body, headers=headers)

    assert (upstream.last.raw, upstream.last.path) == (body, f"{CHAT}?api-version=1")
    assert (upstream.last.headers["authorization"], upstream.last.headers["x-unknown"]) == ("Bearer sk-1", "kept")
    assert "x-trimtab-user" not in upstream.last.headers


def test_other_routes_pass_through_with_their_encoding(gateway, upstream):
    upstream.script.append(Raw([gzip.compress(b"listed")], 203, {"content-encoding": "gzip", "x-own": "1"}))
    response = gateway.http.post("/v1/files/a%2Fb?limit=2", content=b"\x00\xff")
    assert (response.status_code, response.content, response.headers["x-own"]) == (203, b"listed", "1")
    assert response.headers["content-security-policy"] == "sandbox"
    assert (upstream.last.path, upstream.last.raw) == ("/v1/files/a%2Fb?limit=2", b"\x00\xff")


def test_messages_and_anthropic_keys_go_to_their_own_upstream(start, upstream):
    other = Upstream()
    other.default = Raw([b"{}"], headers=JSON)
    gateway = start(messages_upstream=other.url)
    gateway.http.post("/v1/messages", json=HELLO)
    gateway.http.post("/v1/messages/count_tokens", json=HELLO)
    gateway.http.get("/v1/models", headers={"x-api-key": "sk-ant-1"})
    other.close()
    assert (len(other.received), upstream.received) == (3, [])


def test_a_named_route_has_its_own_upstream(start, upstream):
    gateway = start(routes={"work": {"upstream": f"{upstream.url}/team/v1"}})
    gateway.http.post(f"/via/work{CHAT}", json=HELLO)
    assert upstream.last.path == "/team/v1/chat/completions"
    assert "'play'" in gateway.http.post(f"/via/play{CHAT}", json=HELLO).text


def test_a_websocket_upgrade_is_answered_426(gateway, upstream):
    response = gateway.http.get("/v1/responses", headers={"connection": "Upgrade", "upgrade": "websocket"})
    assert (response.status_code, upstream.received) == (426, [])


def test_a_crlf_stream_arriving_byte_by_byte_is_relayed_exactly(agent, upstream, gateway):
    sent = b"".join(events_of(agent.dialect, "你好\u2028世界")).replace(b"\n", b"\r\n").replace(b"data: ", b"data:")
    upstream.script.append(Raw([sent[at : at + 1] for at in range(len(sent))]))

    response = agent.post(stream=True, **{"stream_options": {"include_usage": True}} if agent.dialect == "chat" else {})

    assert response.content == sent
    assert gateway.rows(1)[0].output == 7


def test_tokens_reach_the_client_as_they_arrive(agent, upstream):
    *early, last = events_of(agent.dialect)
    upstream.script.append(Raw([*early, got_text := threading.Event(), last]))
    with stream(agent) as response:
        chunks = response.iter_bytes()
        while b"Hello" not in next(chunks):
            pass
        got_text.set()
        assert b"".join(chunks).endswith(last)


def test_usage_that_the_client_did_not_ask_for_is_booked_and_hidden(gateway, upstream):
    agent = Agent(gateway, upstream, "chat").user("Go.")
    agent.work(2)

    response = agent.post(stream=True)

    assert upstream.last.body["stream_options"] == {"include_usage": True}
    assert b'"choices": []' not in response.content and response.content.endswith(b"[DONE]\n\n")
    assert gateway.rows(3)[-1].measured


@pytest.mark.parametrize("mode", ["off", "normal"])
def test_usage_that_an_upstream_sends_unasked_reaches_the_client(gateway, upstream, mode):
    sent = b"".join(events_of("chat"))
    upstream.script.append(Raw([sent]))

    response = gateway.http.post(CHAT, json=HELLO | {"stream": True}, headers={"x-trimtab-mode": mode})

    assert "stream_options" not in upstream.last.body
    assert b'"choices": []' in sent and response.content == sent


@pytest.mark.parametrize(("details", "cached"), [({"prompt_tokens_details": {"cached_tokens": 0}}, 0), ({}, None)])
def test_zero_cached_tokens_stay_distinct_from_no_figure(gateway, upstream, details, cached):
    usage = json.dumps({"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 1, **details}}).encode()
    upstream.script.append(Raw([b"data: %b\n\ndata: [DONE]\n\n" % usage]))
    response = gateway.http.post(CHAT, json=HELLO | {"stream": True, "stream_options": {"include_usage": True}})
    assert usage in response.content
    assert gateway.rows(1)[0].cached == cached


def test_a_late_error_is_relayed_with_its_status_body_and_retry_headers(agent, upstream):
    answer = error(429, "slow down", retry_after="7")
    answer.before = threading.Event()
    threading.Timer(0.1, answer.before.set).start()
    upstream.script.append(answer)

    response = agent.post(stream=True)

    assert (response.status_code, response.headers["retry-after"], response.content) == (429, "7", answer.chunks[0])
    assert len(upstream.received) == 1


def test_an_unreachable_upstream_is_a_502_in_the_apis_own_shape(start, upstream, dialect):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        gateway = start(upstream=f"http://127.0.0.1:{closed.getsockname()[1]}")
        response = Agent(gateway, upstream, dialect).user("Hi").post()
    assert response.status_code == 502
    assert "upstream" in response.json()["error"]["message"]
    assert (response.json().get("type") == "error") == (dialect == "messages")


def test_a_hang_up_during_the_stream_closes_the_upstream_call(agent, upstream):
    upstream.script.append(Raw([events_of(agent.dialect)[0], UNTIL_HANG_UP]))
    with stream(agent) as response:
        next(response.iter_bytes())
    assert upstream.hung_up.acquire(timeout=20)


def test_a_hang_up_before_the_first_byte_closes_the_upstream_call(gateway, upstream):
    asked = threading.Event()
    upstream.script.append(lambda request: asked.set() or Raw([], before=UNTIL_HANG_UP))
    body = json.dumps(HELLO).encode()
    with socket.create_connection(("127.0.0.1", httpx2.URL(gateway.url).port)) as connection:
        connection.sendall(
            b"POST %b HTTP/1.1\r\nhost: localhost\r\ncontent-length: %d\r\n\r\n%b" % (CHAT.encode(), len(body), body)
        )
        assert asked.wait(20)
    assert upstream.hung_up.acquire(timeout=20)
    assert gateway.rows(1)[0].status == 499


def test_silence_longer_than_the_connect_timeout_is_waited_out(start, upstream):
    gateway = start(connect_timeout=0.2)
    upstream.script.append(Raw([b"{}"], headers=JSON, before=(thought := threading.Event())))
    threading.Timer(0.6, thought.set).start()
    assert gateway.http.post(CHAT, json=HELLO).status_code == 200


def test_silence_past_the_idle_timeout_is_a_504(start, upstream):
    upstream.script.append(Raw([], before=UNTIL_HANG_UP))
    response = start(idle_timeout=0.1).http.post(CHAT, json=HELLO)
    assert (response.status_code, "idle_timeout" in response.text) == (504, True)


def test_a_compressed_reply_arrives_readable(gateway, upstream):
    upstream.script.append(Raw([gzip.compress(b'{"choices": []}')], headers=JSON | {"content-encoding": "gzip"}))
    assert gateway.http.post(CHAT, json=HELLO).json() == {"choices": []}


@pytest.mark.parametrize(("encoding", "compress"), [("gzip", gzip.compress), ("zstd", zstandard.compress)])
def test_compressed_requests_are_decoded_under_the_limit(start, upstream, encoding, compress):
    gateway, headers = start(max_body_bytes=100_000), {"content-encoding": encoding}

    assert gateway.http.post(CHAT, content=compress(json.dumps(HELLO).encode()), headers=headers).status_code == 200
    assert upstream.last.body == HELLO and "content-encoding" not in upstream.last.headers

    bomb = gateway.http.post(CHAT, content=compress(b" " * 20_000_000), headers=headers)
    assert (bomb.status_code, "max_body_bytes" in bomb.text) == (413, True)
    assert gateway.http.post(CHAT, content=b"not compressed", headers=headers).status_code == 400
    assert gateway.http.post(CHAT, content=b" " * 100_001).status_code == 413
    assert len(upstream.received) == 1


@pytest.mark.parametrize("depth", [300, 100_000])
def test_nesting_past_the_limit_is_refused(gateway, upstream, depth):
    response = gateway.http.post(CHAT, content=b'{"messages":[{"role":"user","x":%b}]}' % (b"[" * depth + b"]" * depth))
    assert (response.status_code, "200 levels" in response.text, upstream.received) == (400, True, [])


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b'{"messages": 3}', b'{"messages": [3]}', b"\xff\xfe"])
def test_a_body_that_is_no_request_is_the_upstreams_to_refuse(gateway, upstream, body):
    upstream.script.append(error(400, "the upstream's own words"))
    response = gateway.http.post(CHAT, content=body)
    assert (upstream.last.raw, "own words" in response.text) == (body, True)


@pytest.mark.parametrize("ending", [[RESET], []], ids=["reset", "clean close"])
def test_a_torn_stream_reaches_the_client_as_a_failure(agent, upstream, ending):
    first, *more = events_of(agent.dialect)[:3]
    upstream.script.append(Raw([first, *more, more[-1][:20], *ending]))
    received = b""
    with pytest.raises(httpx2.RemoteProtocolError), stream(agent) as response:
        for chunk in response.iter_bytes():
            received += chunk
    assert "error" in json.loads(received.rpartition(b"data: ")[2])
    assert agent.gateway.rows(1)[0].status == 502


def test_a_whole_reply_that_was_cut_short_is_a_502(agent, upstream):
    agent.work_until_rewritten()
    upstream.script.append(Raw([b'{"output": [{"type": "mess'], headers=JSON))
    assert agent.post().status_code == 502


def test_one_reset_leaves_parallel_streams_alone(gateway, upstream):
    events, together = events_of("chat"), threading.Barrier(4)

    def answer(request):
        together.wait(20)
        return Raw([events[0], RESET] if request.body["user"] == "0" else events)

    def finishes(number):
        try:
            return gateway.http.post(CHAT, json=HELLO | {"stream": True, "user": str(number)}).text.endswith(
                "[DONE]\n\n"
            )
        except httpx2.RemoteProtocolError:
            return False

    upstream.default = answer
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(finishes, range(4))) == [False, True, True, True]


def test_a_connection_lost_before_any_answer_is_tried_once_more(gateway, upstream):
    upstream.script.append(Raw([], before=RESET))
    assert gateway.http.post(CHAT, json=HELLO).status_code == 200


def test_the_mode_header_applies_to_one_request(agent, upstream):
    outputs = agent.work_until_rewritten()
    shortened = upstream.last

    agent.headers["x-trimtab-mode"] = "off"
    agent.fork().send()
    assert upstream.last.body == agent.body() and outputs[0] in upstream.last.text

    agent.headers["x-trimtab-mode"] = "conservative"
    agent.work(12)
    assert upstream.last.extends(shortened)

    agent.headers["x-trimtab-mode"] = "turbo"
    assert "conservative, normal, aggressive, off" in agent.post().text


@pytest.mark.parametrize(
    ("dialect", "path", "fields"),
    [
        ("chat", "/openai/deployments/gpt-4o/chat/completions?api-version=1", {"model": None}),
        ("chat", "/openai/deployments/prod/chat/completions", {"model": "gpt-4o"}),
        ("responses", "/openai/responses?api-version=1", {"model": "gpt-4o"}),
        ("responses", "/openai/v1/responses", {"model": "gpt-4o"}),
    ],
)
def test_azures_paths_are_read_and_counted(gateway, upstream, dialect, path, fields):
    body = Agent(gateway, upstream, dialect).user("Go.").body(**fields)
    assert gateway.http.post(path, json=body).status_code == 200
    (row,) = gateway.rows(1)
    assert (upstream.last.path, row.model, row.price, row.measured) == (path, "gpt-4o", 2.5, True)


def test_a_request_is_freed_without_the_garbage_collector(agent, gateway, upstream):
    flights = []
    gateway.services.bookkeeper.observers.append(lambda flight, row: flights.append(weakref.ref(flight)))
    gc.disable()
    try:
        agent.work_until_rewritten()
        agent.post(stream=True)
        eventually(lambda: len(flights) == len(upstream.received) and not any(flight() for flight in flights))
    finally:
        gc.enable()
