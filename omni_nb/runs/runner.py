"""The part of an Agent that turns a question into a run, with a driver for it."""

from __future__ import annotations

import asyncio
import logging
import queue
import weakref
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from omni_nb.core import events as e
from omni_nb.core import secrets
from omni_nb.core.errors import OmniError, ToolError
from omni_nb.core.host import Manner, Screen
from omni_nb.core.messages import Json
from omni_nb.core.model import Model
from omni_nb.core.output import Output
from omni_nb.core.threads import Caller, read_on_engine
from omni_nb.journal.record import TurnRecord
from omni_nb.journal.replay import Mode
from omni_nb.runs.conversation import Conversation, new_id
from omni_nb.runs.driver import Driver, stop_replaced
from omni_nb.runs.opening import Occasion, Opening, inside_tool, new_turn, resumed_turn
from omni_nb.runs.options import checked_mode
from omni_nb.runs.question import Question
from omni_nb.runs.run import Run
from omni_nb.toolkit.data.shared import Shared
from omni_nb.turn.state import Scope, Settings, enclosing_scope
from omni_nb.views.drawn import Surface

Way = Literal["run", "arun", "stream", "astream", "start"]

_PROCESS = new_id()
_NOBODY_THERE = (
    "A call to %s needs approval, and there is nobody to ask. Give an id from run.pending to "
    "agent.approve, then call agent.resume(); or make the Agent with approver=."
)


class Launcher:
    model: Model
    _base: Settings
    _replay: Mode
    _shared: Shared
    _surface: Surface
    _conversation: Conversation
    _runs: weakref.WeakValueDictionary[str, Run]  # so that a turn has one Run while anyone holds it
    _call_tool: Callable[[str, Json], Any]

    def _settings(self) -> Settings:
        """The options for a turn that starts now, when shared objects are as they are now."""
        secrets.remember_environment()  # a cell may have set a key since the agent was made
        return replace(
            self._base,
            shared=self._shared.names,
            briefing=self._shared.briefing(),
            outline=self._shared.outline(),
            call_tool=self._call_tool,
            kit=self._shared.equip(self._base.kit),
        )

    def _run_of(self, turn: str) -> Run:
        def find() -> Run:
            conversation = self._conversation
            conversation.refresh()
            latest, run = conversation.latest, self._runs.get(turn)
            record = latest if latest and latest.id == turn else None
            if run and (record is None or run._record is record):
                return run
            settings = replace(self._base, kit=self._shared.equip(self._base.kit))
            return self._make_run(record or conversation.record_of(turn), settings)

        return read_on_engine(find)

    def _make_run(self, record: TurnRecord, settings: Settings) -> Run:
        run = Run(record, settings, self._surface, self._conversation.sent_log)
        self._runs[record.id] = run
        return run

    def _new(self, way: Way, question: Question, screen: Screen | None = None) -> Driver:
        output = None if question.output is None else Output.of(question.output)
        started = question.started(self.model, output, self._surface.host())
        scope, mode = enclosing_scope(), checked_mode(question.replay or self._replay)
        opening: Opening = partial(new_turn, started)
        if scope:
            opening = partial(inside_tool, scope, started)
        run = self._make_run(TurnRecord(new_id()), replace(self._base, output=output))
        return self._drive(way, opening, run, mode, scope, question.key, screen)

    def _start(self, question: Question, screen: Screen | None = None) -> Run:
        driver = self._new("start", question, screen)
        driver.start()
        return driver.occasion.run

    def _resumed(self, way: Way, screen: Screen | None = None) -> Driver:
        latest = self._conversation.latest
        if latest is None:
            raise OmniError("There is no turn to resume. Use the session= that the run had.")
        run = self._run_of(latest.id)
        if run._settings.output is None and latest.started and latest.started.output is not None:
            # The type stayed in the process that began the turn, but its schema is journalled.
            run._settings = replace(run._settings, output=Output.of(latest.started.output))
        # A frozen run that waited must not go live when it is resumed.
        mode = run._mode or self._replay
        return self._drive(way, resumed_turn, run, mode, enclosing_scope(), screen=screen)

    def _drive(
        self,
        way: Way,
        opening: Opening,
        run: Run,
        mode: Mode,
        scope: Scope | None,
        key: str | None = None,
        screen: Screen | None = None,
    ) -> Driver:
        host, outer = self._surface.host(), scope.turn if scope else None
        cell = host.cell()
        origin = cell.origin if cell else e.Origin(kernel=_PROCESS)
        origin = replace(origin, kernel=_PROCESS, key="" if key is None else str(key))
        if not outer:
            stop_replaced(origin, self._conversation)
        caller = Caller(
            inbox=queue.SimpleQueue() if way in ("run", "stream") else None,
            loop=asyncio.get_running_loop() if way in ("arun", "astream") else None,
            depth=outer.caller.depth + 1 if outer else 0,
        )
        run._settings = settings = replace(self._settings(), output=run._settings.output)
        streamed = way in ("stream", "astream")
        manner: Manner = "streamed" if streamed else "background" if way == "start" else "waited"
        screen = screen or (Screen() if outer else host.screen(run, manner))
        run._mode = mode
        run._drawn_in = None if streamed or outer else cell
        occasion = Occasion(self._conversation, settings, run, mode, cell, origin, caller, screen)
        return Driver(opening, occasion, stream=streamed)

    def _check_edit(self, request: e.ApprovalRequested, arguments: Json) -> None:
        """So that a typo does not spend the decision. A sub-agent checks its own, on resuming."""
        latest = self._conversation.latest
        entry = self._shared.equip(self._base.kit).entry(request.name)
        if latest and entry and request.span in latest.calls:
            try:
                entry.asset.check(arguments)
            except ToolError as error:
                raise OmniError(f"The call is still pending. {error}") from None

    @staticmethod
    def _block(driver: Driver) -> Run:
        try:
            for _ in driver.blocking():
                pass
        except KeyboardInterrupt:
            raise KeyboardInterrupt("Stopped. What had finished is kept.") from None
        run, occasion = driver.occasion.run, driver.occasion
        if run.status == "waiting" and occasion.settings.approver == "ask" and not occasion.cell:
            logging.getLogger("omni_nb").warning(_NOBODY_THERE, run.pending[0].name)
        return run
