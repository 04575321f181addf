"""Checks on what a model was sent, and a stand-in for a notebook."""

import asyncio
import itertools
import threading
from contextlib import contextmanager

from omni_nb.core.events import Origin
from omni_nb.core.host import Cell, Host, Screen

PATIENCE = 20  # seconds; reached only when a test is failing


def assert_valid(body):
    """Each call has one result, directly after it and in order, as a provider demands."""
    owed, seen = [], set()
    for message in body["messages"]:
        if message["role"] == "tool":
            assert owed, f"a result with no call: {message}"
            assert message["tool_call_id"] == owed.pop(0)
            continue
        assert not owed, f"calls with no result: {owed}"
        owed = [call["id"] for call in message.get("tool_calls", [])]
        assert message["content"] or owed, "an empty message"
        assert len(seen | set(owed)) == len(seen) + len(owed), "a call id was used twice"
        seen |= set(owed)
    assert not owed, f"calls with no result: {owed}"
    assert body["messages"][-1]["role"] != "assistant", "there is nothing to reply to"


def said(body, role):
    return [message["content"] for message in body["messages"] if message["role"] == role]


class Person(Screen):
    """Gives the answers in turn. After the last, they leave the card open or are not there."""

    def __init__(self, *answers, lingers=False):
        self.answers, self.lingers = list(answers), lingers
        self.asked, self.problems, self.looking = [], [], threading.Event()

    async def ask(self, request, problem, caller):
        self.asked.append(request)
        self.problems.append(problem)
        self.looking.set()
        if not self.answers and self.lingers:
            await asyncio.Future()
        return self.answers.pop(0) if self.answers else None


class Notebook(Host):
    """Says which cell is running, as Jupyter does."""

    def __init__(self):
        self.person = Person()
        self._cell, self._last, self._executions = None, None, itertools.count(1)

    def cell(self):
        return self._cell

    def screen(self, run, manner):
        return self.person

    @contextmanager
    def running(self, id, source=None, attended=True):
        count = next(self._executions)
        origin = Origin(cell=id, source=source or id, count=count, execution=str(count))
        self._cell, self._last = Cell(origin, attended, self._last == id), id
        try:
            yield
        finally:
            self._cell = None

    def run(self, id, agent, prompt, **options):
        with self.running(id):
            return agent.run(prompt, **options)

    def run_another_cell(self):
        self._last = None
