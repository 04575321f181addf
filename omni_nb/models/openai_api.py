"""What Responses and Chat Completions share: the SDK's client, its options and its failures."""

from __future__ import annotations

import asyncio
import json
import re
import time
from abc import abstractmethod
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Mapping
from contextlib import aclosing, suppress
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar
from urllib.parse import urlsplit

from omni_nb.core import secrets
from omni_nb.core.errors import ContextOverflow, ModelError, OmniError
from omni_nb.core.messages import Json, Message, Reply, Request, ToolCall
from omni_nb.core.model import Deltas, Model, ReportProgress
from omni_nb.core.tokens import to_json

if TYPE_CHECKING:
    from httpx2 import Response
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
_USE_RESPONSES = 'Use the "openai:" prefix, which speaks the Responses API.'
_HINTS = {
    "enable-auto-tool-choice": "Start vLLM with --enable-auto-tool-choice and --tool-call-parser.",
    "maximum length 128": "Chat Completions takes 128 tools at most; give the agent fewer.",
    "in v1/responses": _USE_RESPONSES,
    "use /v1/responses": _USE_RESPONSES,
    "insufficient_quota": f"Add credit to the account. {KEYLESS}",
    "reasoning.summary": 'Connect with extra_body={"reasoning": {"effort": ...}} for no summary.',
    "image": "If this model cannot see images, connect with vision=False.",
}


@dataclass(eq=False, repr=False)
class OpenAIModel(Model):
    """A model behind the `openai` SDK. Subclasses write the body and read the reply."""

    path: ClassVar[str]
    _reads_pdf = False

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
        secrets.remember(urlsplit(self.base_url).password or "")
        if self.reasoning not in (None, *EFFORTS):
            raise OmniError(
                f"{self.reasoning!r} is not a reasoning effort. Set reasoning= or "
                f"OPENAI_REASONING_EFFORT to one of: {', '.join(EFFORTS)}."
            )
        if not (isinstance(self.timeout, int | float) and self.timeout > 0):
            raise OmniError(f"timeout= takes seconds above 0, not {self.timeout!r}.")
        if not (isinstance(self.retries, int) and self.retries >= 0):
            raise OmniError(f"retries= takes a whole number of 0 or more, not {self.retries!r}.")
        if taken := self.extra_body.keys() & {"messages", "input", "tools"}:
            raise OmniError(f"The agent writes {min(taken)!r} itself. Remove it from extra_body=.")

    @abstractmethod
    def write(self, message: Message) -> list[Json]: ...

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

        try:
            transport = openai.DefaultAsyncHttpxClient(trust_env=self.use_proxy)
        except (ImportError, ValueError, OSError, httpx2.InvalidURL) as error:
            raise OmniError(
                f"The network settings cannot be used ({type(error).__name__}). Check HTTPS_PROXY, "
                "HTTP_PROXY, ALL_PROXY and SSL_CERT_FILE. A SOCKS proxy needs the socksio package."
            ) from None  # the error quotes the proxy's address, which may hold a password
        key = self.api_key or "none"  # the SDK refuses an empty key
        return openai.AsyncOpenAI(
            base_url=self.base_url,
            api_key=key,
            # Otherwise a key in OPENAI_CUSTOM_HEADERS would go to every server, in place of ours.
            default_headers={"Authorization": f"Bearer {key}"},
            timeout=httpx2.Timeout(self.timeout, connect=min(self.timeout, 10)),
            max_retries=0,  # the loop retries, so that broken streams count and each try is traced
            http_client=transport,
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

    def encoded(self, messages: Iterable[Message]) -> list[bytes]:
        """Each message as JSON. Only those that are new since the last step cost anything."""
        key = f"{self.path} {self.name} {self.vision}"

        def encode(message: Message) -> bytes:
            message.encodings[key] = ",".join(map(to_json, self.write(message))).encode()
            return message.encodings[key]

        return [message.encodings.get(key) or encode(message) for message in messages]

    def native(self, message: Message) -> Json:
        """Provider data is only valid for the model that produced it."""
        return message.native if message.native.get("model") == self.name else {}

    async def send(self, request: Request, body: bytes, deltas: Deltas) -> Reply:
        import httpx2
        import openai

        try:
            return await self._post(body, deltas)
        except openai.APIStatusError as error:
            wait = _retry_after(error.response.headers)
            raise self.failure(error.body, error.status_code, wait) from None
        except (openai.APITimeoutError, httpx2.TimeoutException):
            raise ModelError(
                f"{self.name} sent nothing for {self.timeout:g} s. Try again, or connect with a "
                "longer timeout=.",
                retry=True,
            ) from None
        except (openai.APIConnectionError, httpx2.RequestError) as error:
            cause = error.__cause__ or error
            raise ModelError(
                f"The connection to {self._address} failed ({_quote(cause) or repr(cause)}). Check "
                "that the server is running, base_url= or OPENAI_BASE_URL, and any HTTP(S)_PROXY.",
                retry=True,
            ) from None
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise self.unreadable(f"{type(error).__name__}: {error}") from None

    async def _post(self, body: bytes, deltas: Deltas) -> Reply:
        from openai import AsyncStream

        assert self._client, "prepare() comes first"
        # `create` would walk every message again on each request; `post` takes our bytes as is.
        stream = await self._client.post(
            self.path, content=body, cast_to=object, stream=True, stream_cls=AsyncStream[object]
        )
        async with aclosing(stream.response) as response:
            if "event-stream" in response.headers.get("content-type", ""):
                return await self.read_stream(self._events(response), deltas)
            content = await response.aread()
        try:
            whole = json.loads(content)
        except ValueError:
            raise self.unreadable(response.text) from None
        if isinstance(whole, list) or whole.get("error"):
            raise self.failure(whole)
        return self.read_whole(whole, deltas)

    async def _events(self, response: Response) -> AsyncIterator[Json]:
        """The SDK's own reader fails on the empty events that keep a connection alive."""
        import httpx2

        events = aiter(httpx2.EventSource(response, max_event_size=None))
        async for event in events:
            if event.data.startswith("[DONE]"):
                break
            if event.data:
                data = json.loads(event.data)
                if data.get("error"):
                    raise self.failure(data)
                yield data
        # The reply is whole. Reading on to the end only lets the connection be used again.
        with suppress(TimeoutError, httpx2.RequestError):
            async with asyncio.timeout(0.5):
                await anext(events, None)

    @property
    def _address(self) -> str:
        return re.sub("//[^/]*@", "//", secrets.redact(self.base_url))

    def unreadable(self, detail: object) -> ModelError:
        return ModelError(
            f"{self._address} sent something that is not a model's reply ({_quote(detail, 200)}). "
            "Check that base_url= or OPENAI_BASE_URL is the API's address; it usually ends in /v1.",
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
        said = _quote(said or "no reason given").rstrip(". ")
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
        if status == 404 and not hint:
            hint = "Check the model's name, and base_url=, which usually ends in /v1."
            if self.path == "/responses" and not is_openai(self.base_url):
                hint += ' A server without the Responses API needs the "compatible:" prefix.'
        passing = (status in (408, 409, 429) or status >= 500) if status else _PASSING.search(raw)
        retry = bool(passing) and "insufficient_quota" not in raw
        fallback = "Try again later." if retry else "Check the model's name and options."
        if retry and wait and wait >= 1:
            fallback = f"The server asks you to try again in {wait:,.0f} s."
        return ModelError(f"{message} {hint or fallback}", retry=retry, wait=wait)


def is_openai(url: str) -> bool:
    return f".{urlsplit(url).hostname}".endswith(".api.openai.com")


def replayable(call: ToolCall) -> Json:
    """A call as it goes back. A model can make up a name that its own server refuses."""
    name = re.sub("[^A-Za-z0-9_-]", "_", call.name)[:64] or "_"
    return {"name": name, "arguments": replayable_arguments(call)}


def replayable_arguments(call: ToolCall) -> str:
    """Some servers refuse every later request once the history holds broken JSON."""
    with suppress(ValueError, RecursionError):
        if isinstance(json.loads(call.arguments, parse_constant=int), dict):  # `int` refuses NaN
            return call.arguments
    return "{}"


def _quote(said: object, length: int = 600) -> str:
    # Keys are hidden first, because the cut could leave half of one.
    return " ".join(secrets.redact(str(said))[:length].split())


def _retry_after(headers: Mapping[str, str]) -> float | None:
    from email.utils import parsedate_to_datetime

    with suppress(KeyError, ValueError):
        return max(0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError):
        return max(0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None
