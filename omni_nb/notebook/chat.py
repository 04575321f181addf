"""`agent.widget()`: a chat, with the agent's views beside it."""

from __future__ import annotations

from typing import Any

from omni_nb.agent import Agent, runner_of
from omni_nb.core.errors import OmniError
from omni_nb.core.events import Event
from omni_nb.core.host import Answer, Screen
from omni_nb.core.threads import read_on_engine
from omni_nb.notebook.kernel import ClickFilter
from omni_nb.notebook.live import Live
from omni_nb.runs.question import Question
from omni_nb.runs.run import Run
from omni_nb.views.drawn import act_on, html_of
from omni_nb.views.render import render

SHOWN_TURNS = 20
TABS = ("context", "memory", "registry", "history", "approvals")


class Chat(Live):
    def __init__(self, clicks: ClickFilter, agent: Agent) -> None:
        self._agent, self._runner = agent, runner_of(agent)
        self._runs: list[Run] = []  # held, so that each is read from the journal only once
        self._state: dict[str, Any] = {}
        self._tab, self._problem = TABS[0], ""
        super().__init__(clicks, lambda: read_on_engine(self._html))

    def _html(self) -> str:
        agent = self._agent
        turns = list(self._runner.conversation.branch.turns)
        self._runs = [self._runner.run_of(turn) for turn in turns[-SHOWN_TURNS:]]
        return render(
            "chat",
            agent=agent,
            runs=self._runs,
            earlier=len(turns) - len(self._runs),
            running=self._runner.conversation.running is not None and self._is_running(),
            queued=list(self._runner.conversation.mailbox),
            tabs=TABS,
            tab=self._tab,
            side=html_of(getattr(agent, self._tab), live=True, **self._state),
            problem=self._problem,
        )

    def _is_running(self) -> bool:
        return bool(self._runs) and self._runs[-1].status == "running"

    def act(self, action: str, fields: dict[str, str]) -> None:
        self._problem = ""
        try:
            self._do(action, fields)
        except OmniError as error:
            self._problem = str(error)
        self.refresh()

    def _do(self, action: str, fields: dict[str, str]) -> None:
        agent, text = self._agent, fields.get("message", "").strip()
        if action == "send" and text and self._runner.conversation.running:
            agent.send(text)
        elif action == "send" and text:
            self._runner.new_driver("start", Question(text), _Asker(self)).start()
        elif action == "stop":
            for run in self._runs[-1:]:
                run.cancel()
        elif action == "resume":
            self._runner.resumed("start", _Asker(self)).start()
        elif action == "tab" and fields["value"] in TABS:
            self._tab, self._state = fields["value"], {}
        elif "form" in fields:
            super().act(action, fields)
        elif action != "send":
            act_on(getattr(agent, self._tab), action, fields, self._state)


class _Asker(Screen):
    """The chat hears every event of its agent already. Its own runs only need it for questions."""

    def __init__(self, chat: Chat) -> None:
        self._chat = chat

    def update(self, event: Event) -> None:
        pass

    async def ask(self, *question: Any) -> Answer | None:
        return await self._chat.ask(*question)
