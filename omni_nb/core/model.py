"""What the loop needs from a model, and the ways to use one with no agent."""

from __future__ import annotations

import random
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from omni_nb.core.errors import ModelError, OmniError
from omni_nb.core.messages import Json, Reply, Request, Stop, ToolCall, Usage

if TYPE_CHECKING:
    from omni_nb.core.alone import Alone

LONGEST_WAIT = 120  # seconds; a server that asks for more gets an error shown instead


@dataclass(frozen=True)
class Deltas:
    """Where a model reports a reply while it is being written."""

    text: Callable[[str], None]
    thinking: Callable[[str], None]

    def of_whole(self, reply: Reply) -> Reply:
        """Report a reply that came in one piece."""
        if reply.thinking:
            self.thinking(reply.thinking)
        if reply.text:
            self.text(reply.text)
        return reply


@dataclass(frozen=True)
class Chunk:
    """A piece of a streamed reply. The field named like its kind holds it; thinking is `text`."""

    kind: Literal["text", "thinking", "call", "stop", "usage", "error"]
    text: str = ""
    call: ToolCall | None = None
    stop: Stop | None = None
    usage: Usage | None = None
    error: OmniError | None = None

    def __repr__(self) -> str:
        return f"Chunk({self.kind!r}, {getattr(self, self.kind, self.text)!r})"


# Told what is being prepared, and how much of it is done (0 to 1) where that is known.
ReportProgress = Callable[[str, float | None], None]
Prompt = str | Sequence[str | Reply | Json]


class Model(ABC):
    """A language model. `omni.connect` makes one, and any number of agents can share it."""

    name: str
    note: str = ""  # what a reader should know about this model; drawn with each run
    context_tokens: int | None = None  # the largest request that it takes, if known
    retries: int = 0
    vision: bool = True
    _reads_pdf: bool = True  # as pages, rather than as the text that we take from them
    _writes_code: bool = False  # in place of tool calls, and is small enough to need watching
    _asked_for: str = ""  # what `connect` was given, where that bears on the replies

    def _stand_for(self, name: str) -> None:  # noqa: B027
        """Be the model of this name, if it is one of several that this one could start as."""

    def _could_be(self, name: str) -> bool | None:
        """Whether it could start as the model of this name. None if it needs no starting."""
        return None

    def reply(self, prompt: Prompt, *, instructions: str = "", tools: Sequence[Any] = ()) -> Reply:
        """One reply, with no agent: nothing is remembered, and no tool is run.

        Args:
            prompt: Text, or a conversation: a list of the user's texts, earlier replies, and
                messages such as {"role": "tool", "tool_call_id": ..., "content": ...}.
            tools: Those that the model may ask for, from `omni.tool` or `omni.Tool`.
        """
        return _alone(self, prompt, instructions, tools).reply()

    async def areply(
        self, prompt: Prompt, *, instructions: str = "", tools: Sequence[Any] = ()
    ) -> Reply:
        """`reply`, for async code."""
        return await _alone(self, prompt, instructions, tools).areply()

    def stream(
        self, prompt: Prompt, *, instructions: str = "", tools: Sequence[Any] = ()
    ) -> Iterator[Chunk]:
        """`reply`, in chunks: thinking and text, then calls, stop and usage; or else an error."""
        return _alone(self, prompt, instructions, tools).stream()

    def astream(
        self, prompt: Prompt, *, instructions: str = "", tools: Sequence[Any] = ()
    ) -> AsyncIterator[Chunk]:
        """`stream`, for async code."""
        return _alone(self, prompt, instructions, tools).astream()

    async def prepare(self, progress: ReportProgress) -> None:  # noqa: B027
        """Get ready for a turn. The attributes above are final once this returns."""

    def adapt(self, request: Request) -> Request:
        """Reword a request that this model could not follow. The result is journalled and drawn."""
        return request

    @abstractmethod
    def encode(self, request: Request) -> bytes:
        """The JSON body for an adapted request. The same request always gives the same bytes."""

    @abstractmethod
    async def send(self, request: Request, body: bytes, deltas: Deltas) -> Reply:
        """Make one attempt at a reply, or raise ModelError."""

    def __repr__(self) -> str:
        return f"<Model {self.name}>"


def wait_to_retry(error: ModelError, attempt: int) -> float | None:
    """Seconds until the next attempt, or None if it should not be made."""
    backoff: float = min(0.5 * 2**attempt, 8) * random.uniform(0.75, 1)
    wait = backoff if error.wait is None else error.wait
    return wait if error.retry and 0 <= wait <= LONGEST_WAIT else None


def _alone(model: Model, prompt: Prompt, instructions: str, tools: Sequence[Any]) -> Alone:
    from omni_nb.core.alone import Alone, request_for

    return Alone(model, request_for(prompt, instructions, tools))
