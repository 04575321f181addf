"""An agent as an asset. Its turn is part of the caller's, so it can wait and be resumed with it."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from omni_nb.assets.results import Described
from omni_nb.context.requests import SentLog
from omni_nb.context.window import Window
from omni_nb.core import events as e
from omni_nb.core.asset import Asset, CallContext, Traits
from omni_nb.core.errors import OmniError, ToolError
from omni_nb.core.messages import Json, Message, Reply, Request, Result, ToolCall
from omni_nb.core.model import Model
from omni_nb.core.sending import Deltas
from omni_nb.core.tokens import to_json
from omni_nb.journal.branch import Branch
from omni_nb.journal.record import CallRecord, TurnRecord
from omni_nb.loop import take_turn
from omni_nb.memory.recall import Recall
from omni_nb.runs.conversation import new_id
from omni_nb.turn.state import Paused, Settings, Turn, calling_turn

MOST_NESTED = 8


class SubAgent(Asset):
    kind = "agent"
    # Its own steps are replayed, each by the usual rules.
    _traits = Traits(delegates=True, on_replay="always run")

    def __init__(
        self, name: str, description: str, settings: Callable[[], Settings], memory: Recall
    ) -> None:
        self.name, self.settings = name, settings
        self.description = description or f"Give a task to the agent {name}."
        task = {"type": "string", "description": "The whole task. It sees nothing else."}
        self.parameters = {"type": "object", "properties": {"task": task}, "required": ["task"]}
        # Its notes, and none of the turns that it has taken with the user.
        self._memory = Recall(memory.store, Branch(memory.store.journal, {}), memory.archive)

    def check(self, arguments: Json) -> None:
        if not (isinstance(task := arguments.get("task"), str) and task.strip()):
            raise ToolError('Say what the agent should do: {"task": "..."}.')

    async def call(self, arguments: Json, context: CallContext) -> Any:
        outer = calling_turn()
        if outer.writer.agent.count("/") >= MOST_NESTED:
            raise ToolError(f"Agents may nest only {MOST_NESTED} deep. Do this task yourself.")
        call = outer.record.calls[context.span]
        turn = self._turn(outer, call, arguments)
        if turn.record.started is None:
            turn.writer.emit(self._opening(turn, outer, arguments["task"]))
        elif turn.record.is_open:
            turn.writer.emit(e.TurnResumed())
        if turn.record.is_open:
            with suppress(OmniError):  # the record has it
                await take_turn(turn)
        return self._answer(turn.record)

    def _turn(self, outer: Turn, call: CallRecord, arguments: Json) -> Turn:
        record = call.inner = call.inner or TurnRecord(new_id())
        settings, path = self._settings_in(outer, arguments), f"{outer.writer.agent}/{self.name}"
        window = self._history(outer, call, path)
        record.sent = SentLog(record, window.copy())
        for event in record.own_events:
            window.apply(event)
        writer = outer.writer.within(call, path, window)
        writer.hooks = settings.hooks
        return Turn(
            settings,
            writer,
            outer.replay,
            outer.gate,
            outer.caller,
            self._mailbox(outer),
            self._memory,
            outer=outer,
            one_at_a_time=outer.one_at_a_time,
        )

    def _settings_in(self, outer: Turn, arguments: Json) -> Settings:
        return self.settings().inside(outer.settings)

    def _mailbox(self, outer: Turn) -> deque[str]:
        return deque()

    def _history(self, outer: Turn, call: CallRecord, path: str) -> Window:
        return Window()

    def _opening(self, turn: Turn, outer: Turn, task: str) -> e.TurnStarted:
        return e.TurnStarted(message=Message("user", task), model=turn.settings.model.name)

    def _answer(self, record: TurnRecord) -> Described:
        assert record.finished
        if record.status == "waiting":
            raise Paused
        if record.handed_over:
            return Described(record.text, Result(record.handed_over.public().result))
        if record.status == "done":
            return Described(record.text, Result(record.text or "(empty)"))
        said = f"Error: {self.name} ended with status {record.status}. {record.finished.reason}"
        return Described(record.text, Result(f"{said}\n{record.text}".strip(), is_error=True))


class Plan(Model):
    """Stands where a team's model would be. No request is made: `next_step` gives each reply."""

    def __init__(self, name: str, next_step: Callable[[Turn], Awaitable[Message]]) -> None:
        self.name, self.next_step = name, next_step

    def encode(self, request: Request) -> bytes:
        raise OmniError("A team has no model of its own. Use a member's.")

    async def send(self, request: Request, body: bytes, deltas: Deltas) -> Reply:
        raise OmniError("A team has no model of its own. Use a member's.")


def one_call(by: str, name: str, arguments: Json) -> Plan:
    async def next_step(turn: Turn) -> Message:
        if turn.record.steps:
            return Message("assistant")
        turn.writer.emit(e.Matched(names=(name,)), os.urandom(8).hex())  # out of its toolbox
        return Message("assistant", calls=(ToolCall("", name, to_json(arguments)),))

    return Plan(by, next_step)
