"""Agent: wires the parts together, and is the way in."""

from __future__ import annotations

import copy
import sys
import weakref
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Never

from omni_nb.context.window import Window
from omni_nb.core import events as e
from omni_nb.core import secrets
from omni_nb.core.calls import Decision
from omni_nb.core.errors import OmniError, ToolError
from omni_nb.core.host import Host, Screen
from omni_nb.core.messages import Json, Message
from omni_nb.core.model import Model
from omni_nb.core.output import Output
from omni_nb.core.threads import read_on_engine
from omni_nb.gate.approval import Approver, checked
from omni_nb.gate.policies import Rules
from omni_nb.journal import queries
from omni_nb.journal.branch import Branch
from omni_nb.journal.replay import Mode
from omni_nb.journal.store import Journal, session_path
from omni_nb.memory.archive import MemOS
from omni_nb.memory.store import Shelf
from omni_nb.models.connect import connect
from omni_nb.panels.context import Context
from omni_nb.registry.available import Kit
from omni_nb.registry.registry import Registry
from omni_nb.registry.selection import Discovery, Offer
from omni_nb.runs.conversation import Conversation, new_id
from omni_nb.runs.driver import astream
from omni_nb.runs.options import (
    check_settings,
    checked_mode,
    checked_prompt,
    chosen_archive,
    chosen_distiller,
    warn_of_misspelt_names,
)
from omni_nb.runs.question import Files, Question
from omni_nb.runs.run import Run
from omni_nb.runs.runner import Launcher
from omni_nb.runs.subagent import Plan, SubAgent
from omni_nb.search.endpoints import embedder as chosen_embedder
from omni_nb.toolkit.data.shared import Shared
from omni_nb.turn.state import Settings
from omni_nb.views.drawn import Surface

if TYPE_CHECKING:
    import pandas as pd

    from omni_nb.panels.approvals import Approvals
    from omni_nb.panels.history import History
    from omni_nb.panels.memory import Memory

    # These load at their first use, so that a script does not wait for them.
    from omni_nb.panels.registry import Catalogue


class Agent(Launcher):
    """A model with tools and a conversation.

    Args:
        model: "PROVIDER:NAME" or a Model. Omitted: the environment's, else the local model.
        assets: What the model may call: functions, Tools, MCP servers, skills, commands,
            toolboxes and other agents. Or a Registry, which agents can share.
        session: A name to keep the conversation under, in $OMNI_HOME, or the Path of a file.
            Omitted: in memory.
        context_tokens: The budget for one request.
        distiller: The model that summarises what leaves the window, or "extractive" for none.
            Omitted: the agent's own.
        embedder: "local", "sklearn", "none", "openai:NAME", "ollama:NAME" or "compatible:NAME".
        archive: A long-term store to share with other sessions: a name, or `omni.MemOS(...)`.
        memory_tools: True or False. Omitted: they appear once there is something to recall.
        discovery: "static" shows the model every asset, and "search" has it find them. "auto"
            searches from ten assets on.
        max_steps: The most model calls in one turn. The last must answer.
        approver: Who decides on unsafe calls: "ask", "defer", or a function of the call.
        policies: Rules from `omni_nb.policies`, and functions that may refuse a call.
        hooks: Functions that are given every event. They should return quickly.
        replay: "auto" reuses replies when a person runs a cell; "frozen" always; "off" never.
            Or the Path of another session's file: "auto", with its replies used before any model.
    """

    def __init__(
        self,
        model: str | Model | None = None,
        *,
        name: str = "agent",
        description: str = "",
        instructions: str = "",
        assets: Iterable[Any] | Registry = (),
        session: str | Path | None = None,
        context_tokens: int | None = None,
        distiller: str | Model | None = None,
        embedder: Any = "local",
        archive: str | MemOS | None = None,
        memory_tools: bool | None = None,
        discovery: Discovery = "auto",
        max_steps: int = 25,
        approver: Approver = "ask",
        policies: Iterable[Any] = (),
        hooks: Iterable[Callable[[e.Event], object]] = (),
        replay: Mode | Path = "auto",
    ) -> None:
        secrets.remember_environment()
        self.name, self.description = name, description
        self.model = model if isinstance(model, Model) else connect(model)
        self._asked_for = self.model.name  # "local" takes another name once it has started
        recording = replay.expanduser().absolute() if isinstance(replay, Path) else None
        self._replay = "auto" if isinstance(replay, Path) else checked_mode(replay)
        self._base = Settings(
            name,
            self.model,
            instructions,
            Kit(assets if isinstance(assets, Registry) else Registry(assets, embedder=embedder)),
            Rules(policies),
            approver,
            tuple(hooks) if isinstance(hooks, Iterable) else (hooks,),
            max_steps,
            context_tokens,
            chosen_distiller(distiller, self.model),
            memory_tools,
            discovery,
            plan=self.model.next_step if isinstance(self.model, Plan) else None,
            recording=recording,
        )
        check_settings(self._base)
        warn_of_misspelt_names(self._base)
        self._options: dict[str, Any] = {
            "name": name,
            "description": description,
            "instructions": instructions,
            "context_tokens": context_tokens,
            "distiller": distiller,
            "embedder": embedder,
            "archive": archive,
            "memory_tools": memory_tools,
            "discovery": discovery,
            "max_steps": max_steps,
            "approver": approver,
            "policies": self._base.rules.given,
            "hooks": self._base.hooks,
            "replay": recording or replay,
        }
        self._embedder = chosen_embedder(embedder)
        self._archive = chosen_archive(archive, self._embedder)
        self._shared = Shared()
        self._surface = Surface(_host)
        self._runs = weakref.WeakValueDictionary()
        journal = _host_journal() if session is None else Journal(session_path(session))
        kept_as = journal.path.stem if journal.path else new_id()
        self._join(Branch.newest(journal, kept_as), kept_as)

    def _join(
        self, branch: Branch, session: str, line: str = "", shelf: Shelf | None = None
    ) -> None:
        hooks, watchers = self._base.hooks, self._surface.watchers
        shelf = shelf or Shelf(branch.journal, session, self._embedder)
        self._conversation = Conversation(
            branch.journal, session, self.name, hooks, branch, watchers, shelf, self._archive, line
        )

    def run(
        self,
        prompt: str,
        *,
        output: Any = None,
        files: Files = (),
        cells: int = 0,
        key: str | None = None,
        replay: Mode | None = None,
    ) -> Run:
        """Take a turn, and return when it is done, is waiting for approval, or hits a limit.

        Args:
            output: A type or a JSON Schema for the answer, which is then `run.value`.
            files: Images and documents to send with the prompt.
            cells: Also send this many of the last cells run, with their output.
            key: Names the turn. Another with the same key replaces it, wherever it is run.
        """
        return self._block(self._new("run", Question(prompt, output, files, cells, key, replay)))

    async def arun(
        self,
        prompt: str,
        *,
        output: Any = None,
        files: Files = (),
        cells: int = 0,
        key: str | None = None,
        replay: Mode | None = None,
    ) -> Run:
        """`run`, for async code."""
        driver = self._new("arun", Question(prompt, output, files, cells, key, replay))
        async for _ in driver.awaiting():
            pass
        return driver.occasion.run

    def stream(
        self,
        prompt: str,
        *,
        output: Any = None,
        files: Files = (),
        cells: int = 0,
        key: str | None = None,
        replay: Mode | None = None,
    ) -> Iterator[e.Event]:
        """Take a turn, yielding its events. Leaving the loop early stops it."""
        question = Question(prompt, output, files, cells, key, replay)
        yield from self._new("stream", question).blocking()

    def astream(
        self,
        prompt: str,
        *,
        output: Any = None,
        files: Files = (),
        cells: int = 0,
        key: str | None = None,
        replay: Mode | None = None,
    ) -> AsyncIterator[e.Event]:
        """`stream`, for async code."""
        question = Question(prompt, output, files, cells, key, replay)
        return astream(partial(self._new, "astream", question))

    def start(
        self,
        prompt: str,
        *,
        output: Any = None,
        files: Files = (),
        cells: int = 0,
        key: str | None = None,
        replay: Mode | None = None,
    ) -> Run:
        """Begin a turn in the background. See `run.wait`, `run.cancel` and `agent.send`."""
        return self._start(Question(prompt, output, files, cells, key, replay))

    def map(
        self,
        inputs: Iterable[Any],
        *,
        output: Any = None,
        prompt: str = "{}",
        concurrency: int = 4,
        resume: bool = True,
    ) -> pd.DataFrame:
        """Run each input with no history, and give a row for each, failures included.

        Args:
            inputs: A list, or a column of a DataFrame, whose index is kept.
            output: A type or a JSON Schema. Each field of the answers gets a column.
            prompt: The text around an input, which takes the place of {}.
            concurrency: The most runs at once.
            resume: Reuse the answers that this model, instructions, assets and shared data gave.
        """
        from omni_nb.runs.mapping import Mapper, setup_marks

        settings, wanted = self._settings(), None if output is None else Output.of(output)
        marks = setup_marks(self._asked_for, settings, wanted, self._shared.fingerprints())
        # Not "auto", which would replay a failure.
        mode: Mode = "frozen" if self._replay == "frozen" else "off"

        def start(text: str, key: str, screen: Screen) -> Run:
            return self._blank()._start(Question(text, output, key=key, replay=mode), screen)

        journal = self._conversation.journal
        return Mapper(start, journal, marks, wanted, prompt, concurrency, resume).over(inputs)

    def send(self, text: str) -> None:
        """Queue a message. The model gets it at its next step, in this turn or the next."""
        self._conversation.mailbox.append(checked_prompt(text))

    def approve(self, id: str, *, arguments: Json | None = None, again: bool = False) -> None:
        """Let a pending call run, with other `arguments` if given; then `resume`.

        When Run All replays a call that has already run, its recorded result is used instead,
        unless `again` is true.
        """
        decision = checked(Decision(True, arguments=arguments))

        def choose(request: e.ApprovalRequested) -> Decision:
            if arguments is not None:
                self._check_edit(request, arguments)
            was = request.repeat
            done = was and was.reusable and arguments in (None, was.arguments)
            return (
                Decision(True, reuse=True) if done and request.replayed and not again else decision
            )

        read_on_engine(lambda: self._conversation.decide(id, choose))

    def deny(self, id: str, reason: str = "") -> None:
        """Refuse a pending call, telling the model why; then `resume`."""
        decision = checked(Decision(False, reason))
        read_on_engine(lambda: self._conversation.decide(id, lambda request: decision))

    def resume(self) -> Run:
        """Go on with a turn that is waiting, or whose process died. A finished one is returned."""
        return self._block(self._resumed("run"))

    def share(self, *unnamed: Never, **objects: Any) -> None:
        """Let the model see and use live objects, by reference. Nothing is copied."""
        if unnamed:
            raise OmniError("Give each object a name for the model to use: agent.share(df=df).")
        self._shared.add(objects)

    def fork(self, **changes: Any) -> Agent:
        """A new agent with this one's finished turns, and any of its options changed."""
        fork = self._like(**changes)
        branch, own = read_on_engine(self._conversation.finished_turns), fork._conversation
        if changes.get("session") is None:
            shelf = None if "embedder" in changes else self._conversation.shelf
            fork._join(branch, self._conversation.session, new_id(), shelf)
        elif queries.last_event(own.journal):
            raise OmniError(
                f"The session {own.session!r} has turns already, or notes. Fork to a new name, "
                f"or open it with Agent(session={own.session!r})."
            )
        else:
            fork._join(branch.copy_to(own.journal, own.session), own.session)
        return fork

    def _like(self, **changes: Any) -> Agent:
        """A new agent with this one's options and shared objects."""
        options: dict[str, Any] = {**self._options, "model": self.model, **changes}
        if "assets" not in changes:
            registry = self._base.kit.registry  # one that was passed in has its own embedder
            options["assets"] = registry._copy(changes.get("embedder", registry._embedder))
        like = Agent(**options)
        like._shared = self._shared.copy()
        return like

    def _fresh(self, **changes: Any) -> Agent:
        """`_like`, with a journal that nothing else reads, also in a kernel."""
        fresh = self._like(**changes)
        if changes.get("session") is None:
            fresh._join(Branch(Journal(), {}), new_id())
        return fresh

    def _blank(self) -> Agent:
        """This agent with no history, on a line of its own in the same session."""
        blank, own = copy.copy(self), self._conversation
        blank._surface, blank._shared = Surface(_host), self._shared.copy()
        blank._join(Branch(own.journal, {}), own.session, new_id(), own.shelf)
        return blank

    def _aside(self, settings: Settings, prompt: str, screen: Screen) -> Run:
        """Start a turn with other settings, which does not join the history."""
        blank = self._blank()
        blank._base, blank.model = settings, settings.model
        return blank._start(Question(prompt, replay="off"), screen)

    def _call_tool(self, name: str, arguments: Json) -> Any:
        """Call a tool from the model's code. It is a run inside a tool, so it meets the gate."""
        from omni_nb.panels.try_asset import one_call

        blank = self._blank()
        blank._base = one_call(self._base, "code", name, arguments)
        run = blank.run(f"Call {name}.")
        if not run.calls or run.calls[0].status != "ok":
            raise ToolError(f"{name}: {run.calls[0].result if run.calls else run.reason}")
        return run.calls[0].value

    def _seed(self, messages: Sequence[Message]) -> None:
        """Take what a user and an assistant have said elsewhere as the history."""
        read_on_engine(lambda: self._conversation.seed(messages))

    def reset(self) -> None:
        """Set every turn aside. They stay in `history`."""
        read_on_engine(self._conversation.reset)

    @property
    def context(self) -> Context:
        journal = self._conversation.journal
        return Context(self._next_window, self._budget, journal, self._surface)

    @property
    def memory(self) -> Memory:
        from omni_nb.panels.memory import Memory

        return Memory(self._conversation, self.context, self._surface)

    @cached_property
    def registry(self) -> Catalogue:
        from omni_nb.panels.registry import Catalogue

        return Catalogue(self._base, self._conversation, self._surface, self._aside)

    @property
    def history(self) -> History:
        from omni_nb.panels.history import History

        return History(self._conversation, self._run_of, self._surface)

    @property
    def approvals(self) -> Approvals:
        from omni_nb.panels.approvals import Approvals

        return Approvals(self._conversation, self._surface)

    def widget(self) -> Any:
        """A chat with this agent, with its context window and trace beside it."""
        return _host().widget(self)

    def __repr__(self) -> str:
        turns = len(self._conversation.branch.turns)
        return f"<Agent {self.name} on {self.model.name}, turns: {turns}>"

    def _as_asset(self) -> SubAgent:
        return SubAgent(self.name, self.description, self._settings, self._conversation.memory)

    def _budget(self) -> int:
        return self._conversation.window.budget(self.model.name, self._base.budget)

    def _next_window(self) -> Window:
        """The window, with the changes that the next step will make to its fixed part."""
        conversation = self._conversation
        if not conversation.running:
            conversation.heed_forgetting()
        window, edit = conversation.window, conversation.pending_edit()
        epoch = replace(window.epoch, archival_memory_summary=window.summary)
        if not window.queue:
            settings = self._settings()
            tools = Offer(settings.kit, settings.rules, settings.discovery).tools(window, 0)
            epoch = replace(epoch, system_instructions=settings.system, tools=tools)
        if edit or not epoch.working_context.startswith(window.working_context):
            epoch = replace(epoch, working_context=edit.text if edit else window.working_context)
        return replace(window, epoch=epoch)


def ask(prompt: str, *, output: Any = None, files: Files = (), **options: Any) -> Run:
    """One run with no history. The options are those of `Agent`."""
    return Agent(**options)._blank().run(prompt, output=output, files=files)


def _host() -> Host:
    """The one place that reaches up, to whichever host this process is in."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if hasattr(shell, "kernel"):
        from omni_nb.notebook.host import notebook_host

        return notebook_host(shell)
    if sys.stdin and not sys.stdin.closed and sys.stdin.isatty():
        from omni_nb.terminal import TerminalHost

        return TerminalHost()
    return Host()


_kernel_journal = cache(Journal)


def _host_journal() -> Journal:
    # Run All builds each Agent again, so what they did must outlive them to be replayed.
    return _kernel_journal() if _host().cell() else Journal()
