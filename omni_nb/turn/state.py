"""What a turn in progress holds."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field

from omni_nb.assets.registry import Registry
from omni_nb.context.window import Window
from omni_nb.core import events as e
from omni_nb.core import secrets
from omni_nb.core.errors import OmniError
from omni_nb.core.messages import Message, ToolSpec
from omni_nb.core.model import Model
from omni_nb.core.threads import Caller, to_the_end
from omni_nb.gate.approval import Approver, Gate
from omni_nb.gate.policies import Rules
from omni_nb.journal.record import TurnRecord
from omni_nb.journal.replay import Replay
from omni_nb.turn.repetition import Repetition
from omni_nb.turn.writer import Listener, TurnWriter

DEFAULT_CONTEXT_TOKENS = 32_000


@dataclass(frozen=True)
class Settings:
    """An agent's options, as a turn sees them."""

    name: str
    model: Model
    instructions: str
    registry: Registry
    rules: Rules
    approver: Approver
    hooks: tuple[Listener, ...]
    max_steps: int
    context_tokens: int | None

    @property
    def budget(self) -> int:
        limits = filter(None, (self.context_tokens, self.model.context_tokens))
        return min(limits, default=DEFAULT_CONTEXT_TOKENS)

    @property
    def tools(self) -> tuple[ToolSpec, ...]:
        find = self.registry.find
        return tuple(t for t in self.registry.specs if self.rules.offers(t.name, find(t.name).name))


@dataclass
class Turn:
    settings: Settings
    writer: TurnWriter
    replay: Replay
    gate: Gate
    caller: Caller
    mailbox: deque[str]  # what the user has sent since the last step
    repetition: Repetition = field(default_factory=Repetition)

    @property
    def record(self) -> TurnRecord:
        return self.writer.record

    @property
    def window(self) -> Window:
        return self.writer.window

    async def prepare(self) -> None:
        loop = asyncio.get_running_loop()
        emit: Callable[[e.Event], object] = self.writer.emit

        def report(text: str, fraction: float | None) -> None:
            loop.call_soon_threadsafe(emit, e.Progress(text=text, fraction=fraction))

        await self.settings.model.prepare(report)
        instructions, tools = secrets.redact(self.settings.instructions), self.settings.tools
        epoch = self.window.epoch
        if (epoch.system_instructions, epoch.tools) != (instructions, tools):
            self.writer.emit(e.EpochStarted(system_instructions=instructions, tools=tools))

    def deliver_messages(self) -> None:
        while self.mailbox:
            self.writer.emit(e.MessageSent(message=Message("user", self.mailbox.popleft())))


@dataclass
class Scope:
    """A call in progress. A run that starts inside it belongs to it, and ends with it."""

    turn: Turn
    span: str
    children: set[asyncio.Task[None]] = field(default_factory=set)
    is_open: bool = True
    returned: bool = False  # not if the call was given up on, and its code may still be running

    def check_open(self) -> None:
        if not self.is_open:
            raise OmniError("The call that asked for this run has ended, so it was not begun.")

    async def close(self) -> None:
        self.is_open = False
        for child in self.children:
            child.cancel()
        if self.children:
            await to_the_end(asyncio.wait(self.children))


current_scope: ContextVar[Scope | None] = ContextVar("omni_nb_scope", default=None)


def enclosing_scope() -> Scope | None:
    """The call that this code runs inside. Work that a finished call left behind is inside none."""
    scope = current_scope.get()
    if scope is None or scope.returned:
        return None
    scope.check_open()
    return scope
