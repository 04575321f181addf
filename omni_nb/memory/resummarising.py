"""Making summaries again after a message has been forgotten."""

from __future__ import annotations

from omni_nb.context import summaries
from omni_nb.context.quotes import StoredHit
from omni_nb.core import events as e
from omni_nb.memory.store import hit_of
from omni_nb.memory.timeline import Timeline

REDONE_SUMMARIES = 10  # the newest; older ones, which only the inspector shows, are removed
MOST_REREAD = 1000  # messages, for one summary


class Resummariser:
    """Summarises again without one message, from the last summary that did not have it."""

    def __init__(self, timeline: Timeline, forgotten: StoredHit, budget: int) -> None:
        self._timeline, self._forgotten = timeline, forgotten
        self._limit = summaries.section_limit(budget)
        self._order = {seq: index for index, seq in enumerate(timeline.distillations)}
        self._summary: str | None = None
        self._unread: list[int] = []

    def __call__(self, event: e.Distilled) -> str | None:
        journal, index = self._timeline.branch.journal, self._order.get(event.seq)
        if index is None:  # it is on another branch
            return None
        if self._summary is None:
            before = journal.at(self._timeline.distillations[:index][-1:])
            self._summary = getattr(before[0], "archival_memory_summary", "") if before else ""
        self._unread += event.evicted
        if index < len(self._order) - REDONE_SUMMARIES:
            return None
        seqs, self._unread = self._unread[:: len(self._unread) // MOST_REREAD + 1], []
        hits = filter(None, map(hit_of, journal.at(seqs)))
        lines = [f"{h.speaker}: {h.text}" for h in hits if self._forgotten.text not in h.text]
        self._summary = summaries.extractive_summary(self._summary, lines, self._limit)
        return self._summary
