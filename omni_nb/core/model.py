"""What the loop needs from a model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from omni_nb.core.messages import Reply, Request


@dataclass(frozen=True)
class Deltas:
    """Where a model reports a reply while it is being written."""

    text: Callable[[str], None]
    thinking: Callable[[str], None]


# Told what is being prepared, and how much of it is done (0 to 1) where that is known.
ReportProgress = Callable[[str, float | None], None]


class Model(ABC):
    """A language model. `omni.connect` makes one, and any number of agents can share it."""

    name: str
    note: str = ""  # what a reader should know about this model; drawn with each run
    context_tokens: int | None = None  # the largest request that it takes, if known
    retries: int = 0
    vision: bool = True
    _reads_pdf: bool = True  # as pages, rather than as the text that we take from them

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
