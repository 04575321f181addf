"""Trying one asset by hand. It is a turn with no model, so it meets the gate like any other."""

from __future__ import annotations

import asyncio
import json
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from omni_nb.core import events as e
from omni_nb.core.calls import Call, Decision, parse_arguments
from omni_nb.core.errors import OmniError, ToolError
from omni_nb.core.host import Answer, Screen
from omni_nb.core.messages import Json, Message, Result, ToolCall
from omni_nb.core.threads import Caller
from omni_nb.core.tokens import to_json
from omni_nb.runs.run import Run
from omni_nb.runs.subagent import Plan
from omni_nb.turn.state import Settings, Turn

# Starts a turn with these settings and this prompt, outside the agent's history.
Aside = Callable[[Settings, str, Screen], Run]


class Trial(Screen):
    """One call, and the question that the gate has about it, if any."""

    def __init__(self, name: str, arguments: Json, tell: Callable[[e.Event], None]) -> None:
        self.name, self._arguments, self._tell = name, arguments, tell
        self.run: Run | None = None
        self._questions: dict[str, tuple[e.ApprovalRequested, asyncio.Future[Answer]]] = {}

    def start(self, settings: Settings, aside: Aside) -> None:
        by_hand = one_call(settings, "by hand", self.name, self._arguments)
        # Nothing could resume this turn later, and whoever clicked is here now.
        approver = "ask" if settings.approver == "defer" else settings.approver
        self.run = aside(replace(by_hand, approver=approver), f"Try {self.name}.", self)

    @property
    def question(self) -> e.ApprovalRequested | None:
        return next((request for request, _ in self._questions.values()), None)

    @property
    def call(self) -> Call | None:
        return self.run.calls[0] if self.run and self.run.calls else None

    @property
    def result(self) -> Result | None:
        calls = self.run._record.calls.values() if self.run else ()
        return next((call.finished.result for call in calls if call.finished), None)

    def decide(self, call_id: str, approved: bool) -> None:
        """On the engine. A click on a question that has gone decides nothing."""
        if call_id in self._questions and not (answer := self._questions[call_id][1]).done():
            answer.set_result(Answer(Decision(approved)))

    def cancel(self) -> None:
        if self.run:
            self.run.cancel()

    def update(self, event: e.Event) -> None:
        if event.journalled:
            self._tell(event)

    async def ask(self, request: e.ApprovalRequested, problem: str, caller: Caller) -> Answer:
        answer = asyncio.Future[Answer]()
        self._questions[request.span] = request, answer
        self._tell(request)
        try:
            return await answer
        finally:
            del self._questions[request.span]


def one_call(settings: Settings, by: str, name: str, arguments: Json) -> Settings:
    """The settings for a turn that makes this call, and asks no model."""

    async def next_step(turn: Turn) -> Message:
        if turn.record.steps:
            return Message("assistant")
        turn.writer.emit(e.Matched(names=(name,)), os.urandom(8).hex())  # out of its box
        return Message("assistant", calls=(ToolCall("", name, to_json(arguments)),))

    model, steps = Plan(by, next_step), max(settings.max_steps, 3)
    return replace(settings, model=model, plan=next_step, discovery="static", max_steps=steps)


def typed_arguments(schema: Json, fields: dict[str, str]) -> Json:
    """The arguments in a form. An empty field is left out, and one that is not text is JSON."""
    try:
        arguments = parse_arguments(fields.get("arguments", "").strip())
    except ToolError:
        raise OmniError('Write the arguments as one JSON object, such as {"a": 1}.') from None
    for name, field in form_fields(schema).items():
        if text := fields.get(f"argument:{name}", ""):
            arguments[name] = text
            if "string" not in types_of(field):
                with suppress(ValueError, RecursionError):  # the asset will say what it wants
                    arguments[name] = json.loads(text)
    return arguments


def form_fields(schema: Json) -> dict[str, Json]:
    properties = schema.get("properties")
    given = properties.items() if isinstance(properties, dict) else ()
    return {name: field if isinstance(field, dict) else {} for name, field in given}


def types_of(field: Json) -> list[str]:
    choices = [field, *(x for x in field.get("anyOf") or () if isinstance(x, dict))]
    named = (choice.get("type") or [] for choice in choices)
    return [str(x) for each in named for x in (each if isinstance(each, list) else [each])]
