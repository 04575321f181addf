"""The server under load: many streams at once, then its memory over many requests.

    python -m evaluation.serving

It runs `omni-nb serve` as a process, with the official OpenAI client in front and a mock model on
loopback behind. Each reply is numbered words that carry the request's own tag, so a word that is
lost, repeated, out of order or another's shows. Exits 1 if a target is missed.
"""

import argparse
import asyncio
import json
import os
import re
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx2
import psutil
import uvicorn
from openai import AsyncOpenAI
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

PATIENCE = 240  # seconds
MOST_GROWTH = 0.03  # of resident memory, over the second half of the requests
CLIENTS = 20


def words(tag: str, count: int) -> list[str]:
    return [f"{tag}-{number} " for number in range(count)]


class MockModel:
    """It answers "TAG COUNT". After its first word, a reply waits until `together` have begun."""

    def __init__(self) -> None:
        self.together: asyncio.Barrier | None = None

    async def reply(self, request: Request) -> Response:
        try:
            messages = (await request.json())["messages"]
        except ClientDisconnect:
            return Response()
        tag, count = messages[-1]["content"].split()
        if any(tag not in message["content"] for message in messages):
            return Response("The request holds another client's message.", 400)
        return StreamingResponse(self._chunks(tag, int(count)), media_type="text/event-stream")

    async def _chunks(self, tag: str, count: int) -> AsyncIterator[str]:
        def chunk(finish: str | None = None, **delta: str) -> str:
            choice = {"index": 0, "delta": delta, "finish_reason": finish}
            return f"data: {json.dumps({'choices': [choice]})}\n\n"

        for number, word in enumerate(words(tag, count)):
            yield chunk(content=word)
            if self.together and not number:
                await self.together.wait()
            await asyncio.sleep(0.02 if self.together else 0)
        yield chunk("stop") + "data: [DONE]\n\n"


@dataclass
class Bench:
    model: MockModel
    server: psutil.Process
    openai: AsyncOpenAI
    http: httpx2.AsyncClient

    async def whole(self, tag: str, count: int) -> bool:
        reply = await self.openai.chat.completions.create(**_asking(tag, count))
        return bool(reply.choices[0].message.content == "".join(words(tag, count)))

    async def streamed(self, tag: str, count: int) -> bool:
        stream = await self.openai.chat.completions.create(**_asking(tag, count), stream=True)
        choices = [chunk.choices[0] async for chunk in stream]
        text = "".join(choice.delta.content or "" for choice in choices)
        return text == "".join(words(tag, count)) and choices[-1].finish_reason == "stop"

    async def abandoned(self, tag: str, count: int) -> bool:
        asking = _asking(tag, count * 10)
        async with await self.openai.chat.completions.create(**asking, stream=True) as stream:
            return bool((await anext(stream)).choices[0].delta.role == "assistant")

    async def in_session(self, tag: str, count: int) -> bool:
        session = (await self.http.post("/v1/sessions")).raise_for_status().json()
        async with self.http.stream("GET", session["events_url"]) as stream:
            path, message = f"/v1/sessions/{session['id']}/messages", {"text": f"{tag} {count}"}
            (await self.http.post(path, json=message)).raise_for_status()
            kind, text = "", ""
            async for line in stream.aiter_lines():
                field, _, value = line.partition(": ")
                if field == "event":
                    kind = value
                elif field == "data" and kind == "delta":
                    text += json.loads(value)["text"]
                elif field == "data" and kind == "message":
                    return bool(text == json.loads(value)["text"] == "".join(words(tag, count)))
        return False


def _asking(tag: str, count: int) -> dict[str, Any]:
    return {"model": "agent", "messages": [{"role": "user", "content": f"{tag} {count}"}]}


@asynccontextmanager
async def bench(folder: Path) -> AsyncIterator[Bench]:
    model, token = MockModel(), secrets.token_urlsafe()
    app = Starlette(routes=[Route("/v1/chat/completions", model.reply, methods=["POST"])])
    config = uvicorn.Config(app, log_level="error", lifespan="off", timeout_keep_alive=PATIENCE)
    upstream = uvicorn.Server(config)
    listener = socket.create_server(("127.0.0.1", 0), backlog=2048)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    serving = asyncio.create_task(upstream.serve([listener]))
    (folder / "agents.toml").write_text("[agents.agent]")
    command = [sys.executable, "-m", "omni_nb", "serve", "--config", str(folder / "agents.toml")]
    command += ["--port", "0", "--model", "compatible:mock"]
    command += ["--base-url", f"http://127.0.0.1:{listener.getsockname()[1]}/v1"]
    env = os.environ | {"OMNI_SERVE_TOKEN": token, "OMNI_HOME": str(folder)}
    log = folder / "log"
    with log.open("w") as file:
        child = subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=file)
    try:
        while not (found := re.search(r"at (http://\S+)/v1", log.read_text())):
            if child.poll() is not None:
                raise RuntimeError(log.read_text())
            await asyncio.sleep(0.05)
        async with httpx2.AsyncClient(
            base_url=found[1],
            headers={"Authorization": f"Bearer {token}"},
            limits=httpx2.Limits(max_connections=None, keepalive_expiry=2),
            timeout=PATIENCE,
            trust_env=False,
        ) as http:
            openai = AsyncOpenAI(
                base_url=f"{found[1]}/v1", api_key=token, max_retries=0, http_client=http
            )
            yield Bench(model, psutil.Process(child.pid), openai, http)
    finally:
        child.terminate()
        await asyncio.to_thread(child.wait)
        upstream.should_exit = upstream.force_exit = True
        await serving
    if "Traceback" in log.read_text():
        raise RuntimeError(f"The server logged an error:\n{log.read_text()}")


async def at_once(
    on: Bench, ask: Callable[[str, int], Awaitable[bool]], streams: int, count: int
) -> int:
    """How many streams arrived intact. None can finish until all are open."""
    on.model.together = asyncio.Barrier(streams)
    try:
        async with asyncio.timeout(PATIENCE):
            return sum(await asyncio.gather(*(ask(f"t{n}x", count) for n in range(streams))))
    finally:
        on.model.together = None


async def one_after_another(on: Bench, requests: int) -> int:
    """How many replies were right. Of ten, one is in a new session and one is abandoned."""
    ways = [*[on.whole, on.streamed] * 4, on.abandoned, on.in_session]
    numbers = iter(range(requests))

    async def client() -> int:
        return sum([await ways[n % len(ways)](f"t{n}x", 10) for n in numbers])

    return sum(await asyncio.gather(*(client() for _ in range(CLIENTS))))


async def measure(streams: int, count: int, requests: int) -> bool:
    met = True
    with tempfile.TemporaryDirectory() as folder:
        async with bench(Path(folder)) as on:
            await on.whole("warm", 1)
            for name, ask in (("chat completion", on.streamed), ("session", on.in_session)):
                began = time.monotonic()
                intact, seconds = await at_once(on, ask, streams, count), time.monotonic() - began
                print(f"{intact} of {streams} {name} streams intact, in {seconds:.1f} s")
                met &= intact == streams
        # A new server, since memory freed after the burst would hide a leak.
        async with bench(Path(folder)) as on:
            sizes, right, began, batch = list[float](), 0, time.monotonic(), requests // 10
            for done in range(batch, batch * 10 + 1, batch):
                right += await one_after_another(on, batch)
                sizes.append(on.server.memory_info().rss / 1e6)
                print(f"{done:>7,} requests: {sizes[-1]:.1f} MB, {on.server.num_threads()} threads")
            rate, growth = batch * 10 / (time.monotonic() - began), sizes[-1] / sizes[4] - 1
    print(f"{right:,} right, {rate:.0f} a second; memory grew {growth:.1%} over the second half")
    with suppress(AttributeError):
        print(f"{os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}")
    return met and right == batch * 10 and growth <= MOST_GROWTH


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--streams", type=int, default=200)
    parser.add_argument("--words", type=int, default=100, help="in each of those streams")
    parser.add_argument("--requests", type=int, default=10_000)
    asked = parser.parse_args()
    sys.exit(0 if asyncio.run(measure(asked.streams, asked.words, asked.requests)) else 1)
