"""Rebuilding a window from the journal."""

from __future__ import annotations

from omni_nb.context.window import Window
from omni_nb.journal.branch import Branch


def load_window(branch: Branch, length: int | None = None) -> Window:
    """The window after the branch's turns, or after its first `length`."""
    window = Window()
    for turn in list(branch.turns)[:length]:
        for event in branch.journal.of_turn(turn):
            if event.turn == turn:
                window.apply(event)
    return window
