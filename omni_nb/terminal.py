"""The host for a terminal: it prompts for approvals, and prints a run as it happens."""

from __future__ import annotations

import os
import select
import sys
from collections.abc import Iterable
from typing import Any

from omni_nb.core import events as e
from omni_nb.core.host import Answer, Host, Manner, Screen
from omni_nb.core.threads import Caller
from omni_nb.views.question import ask_in_text
from omni_nb.views.text import brief, signature, visible


class TerminalHost(Host):
    def screen(self, run: Any, manner: Manner) -> Screen:
        # A background run would fight the foreground for the keyboard.
        return Screen() if manner == "background" else _Prompter()


class _Prompter(Screen):
    async def ask(
        self, request: e.ApprovalRequested, problem: str, caller: Caller
    ) -> Answer | None:
        return await caller.call(lambda: ask_in_text(request, problem, _read_line))


def _read_line(prompt: str) -> str:
    if sys.platform != "win32":
        import termios

        # What was typed before the question appeared cannot be an answer to it.
        termios.tcflush(sys.stdin, termios.TCIFLUSH)
    print(prompt, end="", file=sys.stderr, flush=True)
    # Short waits, because a thread that is blocked in a read cannot be told that time is up.
    while os.name == "posix" and not select.select([sys.stdin], [], [], 0.1)[0]:
        pass
    return input()


def print_run(events: Iterable[e.Event]) -> None:
    """The answer goes to stdout, and everything else to stderr, so that the answer can be piped."""
    line_is_open, last_aside, model = False, "", ""
    try:
        for event in events:
            if isinstance(event, e.TextDelta):
                line_is_open = True  # first, because Ctrl-C may come straight after the text
                print(visible(event.text), end="", flush=True)
                continue
            if line_is_open and isinstance(event, e.ModelFinished | e.ModelRetried):
                print(flush=True)
                line_is_open = False
            aside = _aside(event)
            if isinstance(event, e.ModelStarted) and event.model != model:
                model, aside = event.model, f"[{event.model}] {event.note}".strip()
            if aside and aside != last_aside:
                print(visible(last_aside := aside), file=sys.stderr, flush=True)
    finally:
        if line_is_open:  # so that an error starts on its own line
            print(flush=True)


def _aside(event: e.Event) -> str:
    match event:
        case e.Progress(fraction=None):
            return event.text
        case e.Progress(fraction=float(done)):
            return f"{event.text} {int(done * 10) * 10}%"
        case e.ToolStarted():
            return f"{event.name}({signature(event.arguments)})"
        case e.ToolFinished():
            return f"  -> {brief(event.result.text)}"
        case e.ModelRetried():
            return f"Trying again after: {event.error}"
        case e.TurnFinished(status="limit" | "done"):
            return event.reason
    return ""
