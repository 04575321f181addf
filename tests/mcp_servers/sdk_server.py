"""A server made with the SDK: on stdio, or on the listening socket whose descriptor is given.

On a socket, /mcp is Streamable HTTP, /old is the same with sessions, and /events is SSE.
"""

import asyncio
import io
import json
import os
import random
import socket
import sys
from pathlib import Path

import anyio
from mcp.server import MCPServer
from mcp.server.mcpserver import Context, Image
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import BaseModel

KEY = "sesame-0123456789"

server = MCPServer("sdk", log_level="ERROR")
tool = server.tool(annotations=ToolAnnotations(read_only_hint=True))


class City(BaseModel):
    name: str
    people: int


@tool
def city(name: str) -> City:
    """Look up a city."""
    if name == "Atlantis":
        raise ToolError("It sank.")
    return City(name=name, people=522_250)


@tool
def photo() -> Image:
    """Over the SDK's default limit on an event."""
    import PIL.Image

    noise = PIL.Image.frombytes("RGB", (600, 600), random.randbytes(600 * 600 * 3))
    noise.save(png := io.BytesIO(), "png", compress_level=0)
    return Image(data=png.getvalue(), format="png")


@tool
async def count(ctx: Context) -> str:
    for done in (1, 2):
        await ctx.report_progress(done, 4, f"sheep {done}")
        await anyio.sleep(0.02)
    return "asleep"


@tool
async def wait(mark: str, ctx: Context) -> str:
    try:
        await ctx.report_progress(0)
        await anyio.sleep(120)
    finally:
        Path(mark).touch()
    return "rested"


@tool
async def learn(name: str, ctx: Context, after: str = "") -> str:
    async def add():
        while after and not Path(after).exists():
            await anyio.sleep(0.02)
        server.add_tool(lambda: "learnt", name, annotations=ToolAnnotations(read_only_hint=True))
        if ctx.protocol_version >= "2026":
            await ctx.notify_tools_changed()
        else:
            await ctx.session.send_tool_list_changed()

    if after:
        background.append(asyncio.create_task(add()))
    else:
        await add()
    return "ok"


@tool
def die() -> str:
    os._exit(3)


background = []


def web_app():
    from starlette.responses import Response

    http, sse = server.streamable_http_app(), server.sse_app(sse_path="/events")

    async def app(scope, receive, send):
        headers, path = dict(scope.get("headers", [])), scope.get("path", "/mcp")
        if scope["type"] == "http" and headers.get(b"authorization") != f"Bearer {KEY}".encode():
            return await Response(json.dumps({"error": "who?"}), 401)(scope, receive, send)
        if path == "/old" and headers.get(b"mcp-method") == b"server/discover":
            return await Response(status_code=400)(scope, receive, send)
        if path in ("/mcp", "/old"):
            return await http(scope | {"path": "/mcp"}, receive, send)
        return await sse(scope, receive, send)

    return app


if __name__ == "__main__":
    if len(sys.argv) == 1:
        server.run()
    else:
        import uvicorn

        config = uvicorn.Config(web_app(), log_level="critical")
        uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
