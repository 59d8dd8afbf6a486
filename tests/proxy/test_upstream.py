import asyncio
import gc
import tracemalloc

import pytest

from tests.support.upstream import as_json
from trimtab.proxy import upstream as module
from trimtab.proxy.settings import load_settings
from trimtab.proxy.upstream import SLICE_BYTES, UpstreamClient


@pytest.fixture
def run(upstream):
    """Runs a function that gets a way to post to the scripted upstream."""
    upstream.default = as_json({})

    async def main(use):
        client = UpstreamClient(load_settings())
        try:
            return await use(lambda body=b"{}", sent=None: client.open("POST", upstream.url, [], body, sent))
        finally:
            await client.close()

    return lambda use: asyncio.run(main(use))


async def connections(post, count):
    """Of so many requests at once."""
    responses = await asyncio.gather(*(post() for _ in range(count)))
    sockets = {response.extensions["network_stream"].get_extra_info("socket") for response in responses}
    for response in responses:
        await response.aread()
    return sockets


def test_connections_are_used_again_and_the_spare_ones_are_closed(run, monkeypatch):
    async def use(post):
        first = await connections(post, 3)
        assert len(first) == 3 and await connections(post, 3) == first
        monkeypatch.setattr(module, "KEPT_SECONDS", 0)
        await connections(post, 1)
        assert sum(socket.fileno() >= 0 for socket in first) == 1

    run(use)


def test_a_large_body_arrives_whole_and_is_announced_once(run, upstream):
    body, sent = bytes(range(256)) * (SLICE_BYTES // 100), []

    async def use(post):
        await (await post(body, lambda: sent.append(True))).aread()

    run(use)
    assert upstream.last.raw == body and sent == [True]


def test_a_response_does_not_keep_its_requests_body(run, upstream):
    async def use(post):
        response = await post(bytes(8 * SLICE_BYTES))
        await response.aread()
        await connections(post, 1)  # the upstream's thread lets go of its copy
        upstream.received.clear()
        return tracemalloc.get_traced_memory()[0]

    gc.disable()
    tracemalloc.start()
    try:
        assert run(use) < 4 * SLICE_BYTES
    finally:
        tracemalloc.stop()
        gc.enable()
