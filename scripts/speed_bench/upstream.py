"""A provider that does not read its requests. It tells their time and size, and streams as many events as asked.

The tests' provider parses and checks each body, with a thread for each connection, which would swamp what is measured.
"""

import asyncio
import json
import sys
import time

import uvicorn

EVENT_SECONDS = 0.005


def event(**fields):
    head = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "gpt-5.4-mini"}
    return b"data: %b\n\n" % json.dumps(head | fields, separators=(",", ":")).encode()


TOKEN = event(choices=[{"index": 0, "delta": {"content": " token"}, "finish_reason": None}])
FINISH = event(choices=[{"index": 0, "delta": {}, "finish_reason": "stop"}])


async def app(scope, receive, send):
    size, more = 0, True
    while more:
        message = await receive()
        size, more = size + len(message.get("body", b"")), message.get("more_body")
    arrived = [(b"x-arrived", b"%f" % time.monotonic()), (b"x-bytes", b"%d" % size)]
    headers = [(b"content-type", b"text/event-stream"), *arrived]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    for _ in range(int(dict(scope["headers"]).get(b"x-events", 0))):
        await send({"type": "http.response.body", "body": TOKEN, "more_body": True})
        await asyncio.sleep(EVENT_SECONDS)
    usage = event(choices=[], usage={"prompt_tokens": size // 4, "completion_tokens": 1})
    await send({"type": "http.response.body", "body": FINISH + usage + b"data: [DONE]\n\n"})


if __name__ == "__main__":
    uvicorn.run(app, port=int(sys.argv[1]), log_level="warning", lifespan="off", ws="none", timeout_keep_alive=120)
