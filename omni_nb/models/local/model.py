"""The Model for "local": Chat Completions against a llama.cpp server of our own."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

from omni_nb.core.errors import ModelError, OmniError
from omni_nb.core.messages import Json, Reply, Request
from omni_nb.core.model import Deltas, Model, ReportProgress
from omni_nb.models import constrained
from omni_nb.models.chat import ChatModel
from omni_nb.models.local.engines import Engine, Weights, engine_for, find_weights

REPLY_TOKENS = 512  # a small model can repeat itself until the context is full


class _LlamaChat(ChatModel):
    def _make_client(self) -> Any:
        # llama.cpp drops a connection after a stream, and the next request could race with that.
        return super()._make_client().with_options(default_headers={"Connection": "close"})

    async def send(self, request: Request, body: bytes, deltas: Deltas) -> Reply:
        reply = await super().send(request, body, deltas)
        # Its ids are random, and would make the same conversation differ from run to run.
        calls = tuple(replace(call, id="") for call in reply.message.calls)
        return replace(reply, message=replace(reply.message, calls=calls))


class LocalModel(Model):
    """`source` is a GGUF path or a hub name; empty, it is the default model."""

    vision = _reads_pdf = False
    _weights: Weights
    _chat: ChatModel

    def __init__(self, source: str, **options: Any) -> None:
        if options.keys() & {"base_url", "api_key"} and "key_variable" not in options:
            raise OmniError(
                "The local model starts its own server, so it takes no base_url= or api_key=. "
                'Remove them, or use "compatible:NAME" for a server of your own.'
            )
        self.name = f"local:{Path(source).name.removesuffix('.gguf')}" if source else "local"
        self.retries = options.get("retries", 2)
        self._source = source
        options["streams"] = options.pop("stream", True)
        self._options = {"temperature": 0, "max_tokens": REPLY_TOKENS, **options}
        self._engine: Engine | None = None

    def __getstate__(self) -> Json:
        """A server belongs to the process that started it."""
        return {name: x for name, x in vars(self).items() if name != "_chat"} | {"_engine": None}

    async def prepare(self, progress: ReportProgress) -> None:
        if self._engine is None or not self._engine.alive:
            self._weights = await find_weights(self._source, progress)
            await self._connect(await engine_for(self._weights.path, progress), progress)

    async def _connect(self, engine: Engine, progress: ReportProgress) -> None:
        title = self._weights.path.stem
        thinking = self._options.get("reasoning") not in (None, "none")
        extra_body = {
            "chat_template_kwargs": {"enable_thinking": thinking},
            "parallel_tool_calls": False,  # allowed several, a small model repeats its call
            **self._options.get("extra_body", {}),
        }
        ours = {"base_url": f"{engine.url}/v1", "api_key": engine.key, "extra_body": extra_body}
        options: Json = self._options | ours | {"vision": False, "use_proxy": False}
        chat = _LlamaChat(f"local:{title}", title, **options)
        await chat.prepare(progress)

        self._engine, self._chat, self.name = engine, chat, chat.name
        room = engine.context - min(options["max_tokens"], engine.context // 2)
        self.context_tokens = min(room, chat.context_tokens or room)
        notes = (
            "A small model is running on this computer, and it makes mistakes.",
            self._weights.note,
            "Set OPENAI_API_KEY for a stronger one.",
        )
        self.note = " ".join(filter(None, notes))

    def adapt(self, request: Request) -> Request:
        assert self._engine, "prepare() comes first"
        return request if self._engine.native_calls else constrained.adapt(request)

    def encode(self, request: Request) -> bytes:
        return self._chat.encode(request)

    async def send(self, request: Request, body: bytes, deltas: Deltas) -> Reply:
        await self.prepare(lambda text, fraction: None)  # the server may have died within the turn
        try:
            return await constrained.send(self._chat, request, body, deltas)
        except ModelError as error:
            if self._engine and self._engine.alive:
                raise
            raise ModelError(
                f"The server for {self.name} ended. It may have run out of memory: free some, or "
                "use a smaller model, and try again.",
                retry=True,
            ) from error
