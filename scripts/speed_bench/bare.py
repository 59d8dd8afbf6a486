"""The least that a Starlette and httpx relay can do: `python -m scripts.speed_bench.bare PORT UPSTREAM [httpx]`."""

import sys
from importlib import import_module

import uvicorn
from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.responses import StreamingResponse
from starlette.routing import Route


def main(port, upstream, library="httpx2"):
    httpx = import_module(library)
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=256)
    client = httpx.AsyncClient(base_url=upstream, limits=limits, timeout=600, trust_env=False)

    async def relay(request):
        headers = [(name, value) for name, value in request.headers.items() if name != "host"]
        outbound = client.build_request("POST", request.url.path, headers=headers, content=await request.body())
        response = await client.send(outbound, stream=True)
        kept = {name: value for name, value in response.headers.items() if name != "transfer-encoding"}
        return StreamingResponse(
            response.aiter_raw(), response.status_code, kept, background=BackgroundTask(response.aclose)
        )

    app = Starlette(routes=[Route("/{path:path}", relay, methods=["POST"])])
    uvicorn.run(app, port=int(port), log_level="warning", ws="none", timeout_keep_alive=120)


if __name__ == "__main__":
    main(*sys.argv[1:])
