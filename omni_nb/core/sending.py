"""Sending one request to a model: how its reply is reported, and when it is sent again."""

from __future__ import annotations

import asyncio
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from omni_nb.core.errors import ModelError
from omni_nb.core.messages import Reply, Request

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


# Told what is being prepared, and how much of it is done (0 to 1) where that is known.
ReportProgress = Callable[[str, float | None], None]


class Sender(Protocol):
    """The half of a Model that makes requests."""

    retries: int

    async def prepare(self, progress: ReportProgress) -> None: ...

    def adapt(self, request: Request) -> Request: ...

    def encode(self, request: Request) -> bytes: ...

    async def send(self, request: Request, body: bytes, deltas: Deltas) -> Reply: ...


async def send_with_retries(
    model: Sender,
    request: Request,
    body: bytes,
    deltas: Deltas,
    may_retry: Callable[[ModelError, float], bool],
) -> Reply:
    """Send, and again after a failure that may pass. `may_retry` is told of it, and of the wait."""
    for attempt in range(model.retries):
        try:
            return await model.send(request, body, deltas)
        except ModelError as error:
            backoff = min(0.5 * 2**attempt, 8) * random.uniform(0.75, 1)
            wait = backoff if error.wait is None else error.wait
            if not (error.retry and 0 <= wait <= LONGEST_WAIT and may_retry(error, wait)):
                raise
            await asyncio.sleep(wait)
    return await model.send(request, body, deltas)
