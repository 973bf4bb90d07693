"""An OpenAI-compatible server on loopback that answers after a fixed delay, and says how busy it was kept.

python scripted_server.py SECONDS
"""

import asyncio
import socket
import sys
import time

from aiohttp import web

BOXES = [(76, 50, 924, 77)] + [(x, y, x + 400, y + 96) for x in (76, 524) for y in range(91, 950, 109)]
LAYOUT = "\n".join(
    f"<|box_start|>{' '.join(map(str, box))}<|box_end|><|ref_start|>text<|ref_end|><|rotate_up|>" for box in BOXES
)
TEXT = " ".join(f"word{number}" for number in range(60))

spans: list[tuple[float, float]] = []


async def models(_: web.Request) -> web.Response:
    return web.json_response({"data": [{"id": "scripted"}]})


async def complete(request: web.Request) -> web.Response:
    text = LAYOUT if b"Layout Detection" in await request.read() else TEXT
    started = time.monotonic()
    await asyncio.sleep(float(sys.argv[1]))
    spans.append((started, time.monotonic()))
    return web.json_response({"choices": [{"message": {"content": text}, "finish_reason": "stop"}]})


async def busy(_: web.Request) -> web.Response:
    """The mean number of requests being answered, from the first one's start to the last one's end."""
    starts, ends = zip(*spans, strict=True)
    return web.json_response((sum(ends) - sum(starts)) / (max(ends) - min(starts)))


if __name__ == "__main__":
    app = web.Application(client_max_size=2**26)
    app.add_routes([web.get("/v1/models", models), web.post("/v1/chat/completions", complete), web.get("/busy", busy)])
    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    print(listener.getsockname()[1], flush=True)
    web.run_app(app, sock=listener, print=None)
