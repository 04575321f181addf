"""What the memory inspector's template reads."""

from __future__ import annotations

from dataclasses import dataclass

from omni_nb.context.quotes import Hit
from omni_nb.core import events as e
from omni_nb.memory.store import hit_of
from omni_nb.memory.timeline import Timeline
from omni_nb.panels.context import Context
from omni_nb.runs.conversation import Conversation
from omni_nb.views.drawn import Drawn, Surface
from omni_nb.views.text import count


@dataclass(frozen=True)
class _Distillation:
    number: int
    step: int
    event: e.Distilled
    went_in: list[Hit]


class Inspector(Drawn):
    _template = "memory"

    def __init__(self, conversation: Conversation, context: Context, surface: Surface) -> None:
        self._conversation, self._context, self._surface = conversation, context, surface
        self._recall, self._shelf = conversation.memory, conversation.shelf

    def _timeline(self) -> Timeline:
        return self._read(self._conversation.timeline.read)

    def _totals(self) -> str:
        window, notes = self._context._window, -self._shelf.last_note()[1]
        here = sum(bool(entry.number) for entry in window.queue)
        return f"{count(window.said, 'message')}, {here:,} in the window · {count(notes, 'note')}"

    def _editable(self) -> str:
        edit = self._conversation.pending_edit()
        return edit.text if edit else self._conversation.window.working_context

    def _distillation(self, chosen: str) -> _Distillation | None:
        timeline = self._timeline()
        if not timeline.distillations:
            return None
        number = min(max(int(chosen or 2**31), 1), len(timeline.distillations))
        [event] = self._shelf.journal.at([timeline.distillations[number - 1]])
        assert isinstance(event, e.Distilled)
        went_in = list(filter(None, map(hit_of, self._shelf.journal.at(event.evicted))))
        return _Distillation(number, timeline.step_after(event.seq), event, went_in)
