"""Noticing a reply that has begun to repeat itself, as a small model's does until it is cut off."""

from __future__ import annotations

import re

LONGEST_PERIOD, SHORTEST_LOOP = 300, 240  # characters
ROUNDS = 4


def is_looping(text: str) -> bool:
    """Whether the text ends in one stretch, said again and again."""
    tail = text[-2 * ROUNDS * LONGEST_PERIOD :]
    if text.count("```") % 2:  # in code, lines that differ only in their numbers are made-up data
        tail = re.sub(r"\b\d+\b", "0", tail)
    for period in range(1, LONGEST_PERIOD + 1):
        size = max(ROUNDS * period, SHORTEST_LOOP)
        if size <= len(tail) and tail[-size:-period] == tail[period - size :]:
            return True
    return False
