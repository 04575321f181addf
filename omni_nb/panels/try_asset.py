"""Trying one asset by hand. It is a turn with no model, so it meets the gate like any other."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Callable
from contextlib import suppress

from omni_nb.core import events as e
from omni_nb.core.calls import Call, Decision, parse_arguments
from omni_nb.core.errors import OmniError, ToolError
from omni_nb.core.host import Answer, Screen
from omni_nb.core.messages import Json, Result
from omni_nb.core.threads import Caller
from omni_nb.runs.question import Question
from omni_nb.runs.run import Run, record_of
from omni_nb.runs.runner import Runner


class ManualCall(Screen):
    """A call made from the registry's widget, with the approval that it waits for, if any."""

    def __init__(self, name: str, arguments: Json, tell: Callable[[e.Event], None]) -> None:
        self.name, self._arguments, self._tell = name, arguments, tell
        self.run: Run | None = None
        self._questions: dict[str, tuple[e.ApprovalRequested, asyncio.Future[Answer]]] = {}

    def start(self, runner: Runner) -> None:
        # Nothing could resume this turn later, and whoever clicked is here now.
        approver = "ask" if runner.options.approver == "defer" else runner.options.approver
        by_hand = runner.for_one_call("by hand", self.name, self._arguments, approver=approver)
        self.run = by_hand.start(Question(f"Try {self.name}.", replay="off"), self)

    @property
    def question(self) -> e.ApprovalRequested | None:
        return next((request for request, _ in self._questions.values()), None)

    @property
    def call(self) -> Call | None:
        return self.run.calls[0] if self.run and self.run.calls else None

    @property
    def result(self) -> Result | None:
        calls = record_of(self.run).calls.values() if self.run else ()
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
