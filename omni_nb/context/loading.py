"""Rebuilding a window from the journal, in time that does not grow with the conversation."""

from __future__ import annotations

from itertools import islice

from omni_nb.context.window import Entry, Window
from omni_nb.core.events import Distilled
from omni_nb.journal.branch import Branch


def load_window(branch: Branch, *, without_last: bool = False) -> Window:
    """The window after the branch's turns. It starts from their last distillation."""
    journal, window = branch.journal, Window()
    turns: list[tuple[str, int]] = []
    for turn in islice(reversed(branch.turns), without_last, None):
        found = journal.select("trace = ? AND +kind = 'Distilled' ORDER BY seq DESC", turn)
        last = next((x for x in found if isinstance(x, Distilled) and x.turn == turn), None)
        turns.append((turn, last.seq if last else 0))
        if last:
            kept = {event.seq: event for event in journal.at(seq for seq, _ in last.kept)}
            window.queue = [Entry.of(kept[seq]) for seq, _ in last.kept]
            window.apply(last)
            break
    for turn, after in reversed(turns):
        for event in journal.of_turn(turn, after):
            if event.turn == turn:
                window.apply(event)
    return window
