"""HTTP itself: refusals, JSON bodies, event streams, and clients that leave."""

from __future__ import annotations

import asyncio
import json
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from typing import TypeVar

from pydantic import BaseModel, ValidationError
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from omni_nb.core import secrets
from omni_nb.core.messages import Json

T = TypeVar("T")
Body = TypeVar("Body", bound=BaseModel)

PING_SECONDS = 15  # proxies drop a connection that is silent for long
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache, no-store, no-transform"),
    (b"x-accel-buffering", b"no"),
]


class Refusal(Exception):
    """An error for the client, in OpenAI's form."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(secrets.redact(message))
        self.status, self.code = status, code

    @property
    def body(self) -> Json:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        return {"error": {"message": str(self), "type": kind, "param": None, "code": self.code}}

    def response(self) -> Response:
        # OpenAI's clients would send a failed request again, and its tools would run twice.
        headers = {"retry-after": "1"} if self.status == 429 else {"x-should-retry": "false"}
        if self.status == 401:
            headers["www-authenticate"] = "Bearer"
        return Reply(self.body, self.status, headers)


class Reply(JSONResponse):
    def render(self, content: object) -> bytes:
        return json.dumps(content).encode()  # escaped, as a model may write half a character


async def read_body(request: Request, shape: type[Body], limit: int) -> Body:
    too_large = Refusal(413, "body_too_large", f"The body is over {limit:,} bytes. Send less.")
    stated, body = request.headers.get("content-length", ""), bytearray()
    if stated.isdecimal() and int(stated) > limit:
        raise too_large
    async for piece in request.stream():
        body += piece
        if len(body) > limit:
            raise too_large
    try:
        return shape.model_validate_json(body.removeprefix(b"\xef\xbb\xbf") or b"{}")
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "The body"
        raise Refusal(400, "invalid_body", f"{where:.200}: {first['msg']}.") from None


def frame(data: Json, event: str = "", id: str = "") -> str:
    """One server-sent event. Its JSON is ASCII on one line, so no text can end it early."""
    head = f"id: {id}\nevent: {event}\n" if event else ""
    return f"{head}data: {json.dumps(data)}\n\n"


async def while_connected(receive: Receive, work: Awaitable[T]) -> T:
    """Await the work, or cancel it and raise ClientDisconnect if the client leaves first."""

    async def departure() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass

    working, leaving = asyncio.ensure_future(work), asyncio.create_task(departure())
    try:
        await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        leaving.cancel()


class EventStream(Response):
    """Unlike StreamingResponse, it sees a client leave while there is nothing to send."""

    def __init__(self, frames: AsyncGenerator[str, None], on_end: Callable[[], object]) -> None:
        self._frames, self._on_end = frames, on_end

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def write(text: str) -> None:
            await send({"type": "http.response.body", "body": text.encode(), "more_body": True})

        async def ping() -> None:
            with suppress(OSError):
                while True:
                    await asyncio.sleep(PING_SECONDS)
                    await write(": ping\n\n")

        async def write_all() -> None:
            async with aclosing(self._frames) as frames:
                async for text in frames:
                    await write(text)

        pinging = asyncio.create_task(ping())
        try:
            with suppress(ClientDisconnect, OSError):
                headers = list(_STREAM_HEADERS)
                await send({"type": "http.response.start", "status": 200, "headers": headers})
                await while_connected(receive, write_all())
                pinging.cancel()
                await send({"type": "http.response.body", "body": b""})
        finally:
            pinging.cancel()
            self._on_end()
