"""What Responses and Chat Completions share: the SDK's client, its options and its failures."""

from __future__ import annotations

import asyncio
import json
import re
from abc import abstractmethod
from collections.abc import AsyncIterable, Callable, Iterable
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

from omni_nb.core import secrets
from omni_nb.core.errors import ContextOverflow, ModelError, OmniError
from omni_nb.core.messages import Json, Message, Reply, Request, ToolCall
from omni_nb.core.model import Deltas, Model, ReportProgress
from omni_nb.core.tokens import to_json

if TYPE_CHECKING:
    from openai import AsyncOpenAI

KEYLESS = 'To run with no key, use the local model: omni.Agent("local"), or --model local.'
NO_VISION = "[An image was left out: this model cannot see images.]"
EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")

_OVERFLOW = re.compile(
    "context_length_exceeded|exceed_context_size_error|maximum context length|input token count"
    "|prompt is too long"
)
_LIMIT = re.compile(r'(?:"n_ctx": ?|maximum context length is |tokens allowed \(|tokens > )(\d+)')
_PASSING = re.compile("server_error|rate_limit|overloaded|unavailable|timeout")
_HINTS = {
    "enable-auto-tool-choice": "Start vLLM with --enable-auto-tool-choice and --tool-call-parser.",
    "maximum length 128": "Chat Completions takes 128 tools at most; give the agent fewer.",
    "/v1/responses": 'Use the "openai:" prefix, which speaks the Responses API.',
    "insufficient_quota": f"Add credit to the account. {KEYLESS}",
    "image": "If this model cannot see images, connect with vision=False.",
}


@dataclass(eq=False, repr=False)
class OpenAIModel(Model):
    """A model behind the `openai` SDK. Subclasses write the body and read the reply."""

    path: ClassVar[str]

    name: str
    id: str  # the name that the server knows it by
    _: KW_ONLY
    base_url: str
    api_key: str = ""
    key_variable: str = ""  # where the key came from, for the error when it is refused
    stream: bool = True
    reasoning: str | None = None
    temperature: float | None = None
    max_tokens: int | None = None
    timeout: float = 600
    retries: int = 2
    vision: bool = True
    extra_body: Json = field(default_factory=dict)
    context_tokens: int | None = None
    use_proxy: bool = True
    _client: AsyncOpenAI | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        secrets.remember(self.api_key)
        if self.reasoning not in (None, *EFFORTS):
            raise OmniError(
                f"{self.reasoning!r} is not a reasoning effort. Set reasoning= or "
                f"OPENAI_REASONING_EFFORT to one of: {', '.join(EFFORTS)}."
            )

    @abstractmethod
    async def read_stream(self, events: AsyncIterable[Any], deltas: Deltas) -> Reply: ...

    @abstractmethod
    def read_whole(self, body: Json, deltas: Deltas) -> Reply: ...

    async def prepare(self, progress: ReportProgress) -> None:
        if self._client is None:
            # Importing the SDK takes most of a second, and other runs share this loop.
            self._client = await asyncio.to_thread(self._make_client)

    def _make_client(self) -> AsyncOpenAI:
        import httpx2
        import openai

        return openai.AsyncOpenAI(
            base_url=self.base_url,
            api_key=self.api_key or "none",  # the SDK refuses an empty key
            timeout=httpx2.Timeout(self.timeout, connect=min(self.timeout, 10)),
            max_retries=0,  # the loop retries, so that broken streams count and each try is traced
            http_client=openai.DefaultAsyncHttpxClient(trust_env=self.use_proxy),
        )

    def body(self, options: Json, **lists: list[bytes]) -> bytes:
        """Join the options with lists whose items are JSON already."""
        warm = self.temperature if self.reasoning in (None, "none") else None
        common = {"model": self.id, "stream": self.stream, "temperature": warm}
        chosen = {**common, **options, **self.extra_body}
        head = to_json({name: value for name, value in chosen.items() if value is not None})
        parts = [head.encode()[:-1]]
        for name, items in lists.items():
            if items:
                parts += [b',"%s":[' % name.encode(), b",".join(items), b"]"]
        return b"".join([*parts, b"}"])

    def encoded(self, message: Message, write: Callable[[Message], Iterable[Json]]) -> bytes:
        key = (self.path, self.name, self.vision)
        if (cached := message.encodings.get(key)) is None:
            cached = message.encodings[key] = ",".join(map(to_json, write(message))).encode()
        return cached

    def native(self, message: Message) -> Json:
        """Provider data is only valid for the model that produced it."""
        return message.native if message.native.get("model") == self.name else {}

    async def send(self, request: Request, body: bytes, deltas: Deltas) -> Reply:
        import httpx2
        import openai

        try:
            return await self._post(body, deltas)
        except openai.APIStatusError as error:
            wait = _retry_after(error.response.headers.get("retry-after"))
            raise self.failure(error.body, error.status_code, wait) from None
        except (openai.APITimeoutError, httpx2.TimeoutException):
            raise ModelError(
                f"{self.name} sent nothing for {self.timeout:g} s. Try again, or connect with a "
                "longer timeout=.",
                retry=True,
            ) from None
        except (openai.APIConnectionError, httpx2.TransportError) as error:
            cause = error.__cause__ or error
            raise ModelError(
                f"The connection to {self.base_url} failed ({cause or type(cause).__name__}). "
                "Check that the server is running, and base_url= or OPENAI_BASE_URL.",
                retry=True,
            ) from None
        except openai.APIError as error:  # an error chunk inside a 200 stream
            raise self.failure(error.body) from None
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise self.unreadable(f"{type(error).__name__}: {error}") from error

    async def _post(self, body: bytes, deltas: Deltas) -> Reply:
        from openai import AsyncStream

        assert self._client, "prepare() comes first"
        # `create` would walk every message again on each request; `post` takes our bytes as is.
        events = await self._client.post(
            self.path, content=body, cast_to=object, stream=True, stream_cls=AsyncStream[object]
        )
        async with events:
            response = events.response
            if "event-stream" in response.headers.get("content-type", ""):
                return await self.read_stream(events, deltas)
            content = await response.aread()
        try:
            whole = json.loads(content)
        except ValueError:
            raise self.unreadable(repr(response.text[:200])) from None
        if isinstance(whole, list) or whole.get("error"):
            raise self.failure(whole)
        return self.read_whole(whole, deltas)

    def unreadable(self, detail: str) -> ModelError:
        return ModelError(
            f"{self.base_url} sent something that is not a model's reply ({detail}). Check that "
            "base_url= or OPENAI_BASE_URL is the API's address; it usually ends in /v1.",
            retry=True,
        )

    def cut_short(self) -> ModelError:
        return ModelError(f"The reply from {self.name} broke off. Try again.", retry=True)

    def failure(
        self, body: Any, status: int | None = None, wait: float | None = None
    ) -> ModelError:
        """The error for a server's refusal, wherever in the exchange it came."""
        detail = body[0] if isinstance(body, list) and body else body
        if isinstance(detail, dict):
            detail = detail.get("error") or detail
        said = detail
        if isinstance(detail, dict):
            said = detail.get("message") or detail.get("detail") or detail
            if status is None and isinstance(detail.get("code"), int):
                status = detail["code"]
        said = secrets.redact(str(said or "no reason given"))[:600].rstrip(". ")
        message = f"{self.name} failed{f' with HTTP {status}' if status else ''}: {said}."
        raw = json.dumps(detail)
        if _OVERFLOW.search(raw):
            limit = _LIMIT.search(raw)
            return ContextOverflow(
                f"{message} Give the agent a smaller context_tokens=, or send less.",
                limit=int(limit[1]) if limit else None,
            )
        if status in (401, 403):
            return ModelError(f"{message} Check {self.key_variable or 'api_key='}. {KEYLESS}")
        hint = next((hint for sign, hint in _HINTS.items() if sign in raw), "")
        passing = (status in (408, 409, 429) or status >= 500) if status else _PASSING.search(raw)
        retry = bool(passing) and "insufficient_quota" not in raw
        fallback = "Try again later." if retry else "Check the model's name and options."
        return ModelError(f"{message} {hint or fallback}", retry=retry, wait=wait)


def replayable_arguments(call: ToolCall) -> str:
    """Some servers refuse every later request once the history holds broken JSON."""
    with suppress(ValueError, RecursionError):
        if isinstance(json.loads(call.arguments), dict):
            return call.arguments
    return "{}"


def _retry_after(header: str | None) -> float | None:
    try:
        return float(header or "")
    except ValueError:  # absent, or a date: the usual backoff will do
        return None
