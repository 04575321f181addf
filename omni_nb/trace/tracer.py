"""The hook that turns events into finished spans."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable

from omni_nb.core import events as e
from omni_nb.trace.conventions import Content, clipped, describe, for_cozeloop
from omni_nb.trace.outbox import Finished, Outbox
from omni_nb.trace.spans import Span, SpanTree


class Tracer:
    """A hook that exports spans in the background. Any number of agents can share it."""

    def __init__(
        self, outbox: Outbox, content: bool, url: str = "", cozeloop: bool = False
    ) -> None:
        self._outbox, self._content, self._url, self._cozeloop = outbox, content, url, cozeloop
        self._stretches: dict[str, _Stretch] = {}  # by trace
        self._recent: deque[tuple[str, int]] = deque(maxlen=8)

    def __call__(self, event: e.Event) -> None:
        # An event comes once for each agent around it that has this hook.
        if not (event.journalled and event.trace) or (event.trace, event.seq) in self._recent:
            return
        self._recent.append((event.trace, event.seq))
        stretch = self._stretches.get(event.trace)
        if stretch is None:
            stretch = _Stretch(self._outbox.put, self._content, self._cozeloop)
            self._stretches[event.trace] = stretch
        if not stretch.apply(event):
            del self._stretches[event.trace]

    def flush(self, timeout: float = 10) -> bool:
        """Wait until the finished spans have gone. False if any since the last flush did not."""
        return self._outbox.flush(timeout)

    def __repr__(self) -> str:
        lost = f", {self._outbox.lost:,} spans lost" if self._outbox.lost else ""
        return f"<Tracer to {self._outbox.label}{lost}>"


class _Stretch:
    """A trace from when it starts or resumes until it ends or waits.

    A wait can last for days and end in another process, so all that is open is sent when it
    begins. What goes on afterwards is a new span, inside the one that it continues.
    """

    def __init__(self, send: Callable[[Finished], None], content: bool, cozeloop: bool) -> None:
        self._send, self._cozeloop = send, cozeloop
        self._tree, self._content = SpanTree(self._finish), Content() if content else None
        self._running: set[str] = set()  # turns
        self._new_ids: dict[str, str] = {}
        self._delegations: set[str] = set()

    def apply(self, event: e.Event) -> bool:
        """False once it is over."""
        if isinstance(event, e.TurnStarted | e.TurnResumed):
            self._running.add(event.turn)
        if isinstance(event, e.TurnResumed):
            self._new_ids[event.span] = _new_id()
        if isinstance(event, e.TurnFinished):
            self._running.discard(event.turn)
            self._delegations.add(event.parent)
        if self._content:
            self._content.apply(event)
        self._tree.apply(event)
        # A sub-agent that is closed while it waits is followed by its call's result.
        closing = isinstance(event, e.TurnFinished) and event.parent and self._is_closing(event)
        if self._running or closing:
            return True
        for span in self._tree.spans.values():
            if span.end is None:
                self._tree.end(span, event, "waiting")
        return False

    def _is_closing(self, event: e.TurnFinished) -> bool:
        return self._tree.spans[event.span].opened_by is event

    def _finish(self, span: Span) -> None:
        assert span.end
        name, attributes = describe(span)
        error = attributes.get("error.type", "")
        if self._content:
            attributes |= self._content.take(span)
            error = error and clipped(span.error)
        if self._cozeloop:
            attributes |= for_cozeloop(span, attributes)
        id, parent = span.id, self._new_ids.get(span.parent, span.parent)
        if self._is_continued(span):
            id, parent = self._new_ids.get(span.id) or _new_id(), span.id
        trace = span.opened_by.trace
        self._send(Finished(trace, id, parent, name, span.start, span.end, attributes, error))

    def _is_continued(self, span: Span) -> bool:
        if isinstance(span.opened_by, e.ToolFinished):  # else it is a call that never started
            return span.id in self._delegations
        return isinstance(span.opened_by, e.TurnResumed | e.TurnFinished | e.Decided)


def _new_id() -> str:
    return os.urandom(8).hex()
