"""A turn as nested spans, named as OpenTelemetry's GenAI conventions name them."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from omni_nb.core import events as e
from omni_nb.core.messages import Usage
from omni_nb.journal.record import TurnRecord
from omni_nb.views.drawn import Drawn, Surface

if TYPE_CHECKING:
    import pandas as pd

Kind = Literal["agent", "model", "tool", "approval", "distillation", "embedding"]


@dataclass(eq=False)
class Span:
    id: str
    parent: str
    kind: Kind
    name: str
    start: float
    end: float | None = None
    usage: Usage = field(default_factory=Usage)
    error: str = ""
    note: str = ""
    depth: int = 0
    children: list[Span] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        return (self.end or time.time()) - self.start


class Trace(Drawn):
    """The spans of one run, with those of any runs inside its tools."""

    _template = "trace"

    def __init__(self, record: TurnRecord, surface: Surface) -> None:
        self._record, self._surface = record, surface
        self._spans: dict[str, Span] = {}
        self._events_read = 0

    @property
    def id(self) -> str:
        return self._record.events[0].trace if self._record.events else self._record.id

    @property
    def spans(self) -> list[Span]:
        """Each span, followed by those inside it."""
        return self._read(self._ordered)

    def to_frame(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(
            {
                "trace_id": self.id,
                "span_id": span.id,
                "parent_id": span.parent or None,
                "kind": span.kind,
                "name": span.name,
                "start": pd.Timestamp(span.start, unit="s", tz="UTC"),
                "seconds": span.seconds,
                "input_tokens": span.usage.input_tokens,
                "output_tokens": span.usage.output_tokens,
                "error": span.error or None,
                "note": span.note or None,
            }
            for span in self.spans
        )

    def __repr__(self) -> str:
        lines = (
            f"{'  ' * span.depth}{span.name}  {span.seconds:.2f} s  {span.error}".rstrip()
            for span in self.spans
        )
        return "\n".join([f"Trace {self.id}", *lines])

    def _ordered(self) -> list[Span]:
        for event in self._record.events[self._events_read :]:
            self._events_read += 1
            self._apply(event)
        ordered, stack = [], list(self._spans.values())[:1]
        while stack:
            ordered.append(span := stack.pop())
            stack += reversed(span.children)
        return ordered

    def _open(self, event: e.Event, kind: Kind, name: str, id: str = "") -> Span:
        id = id or event.span
        if id not in self._spans:
            span = self._spans[id] = Span(id, event.parent, kind, name, event.time)
            if parent := self._spans.get(event.parent):
                span.depth = parent.depth + 1
                parent.children.append(span)
        return self._spans[id]

    def _apply(self, event: e.Event) -> None:
        match event:
            case e.TurnStarted():
                self._open(event, "agent", f"invoke_agent {event.agent.rpartition('/')[2]}")
            case e.TurnResumed():
                self._spans[event.span].end = None
            case e.TurnFinished():
                span = self._spans[event.span]
                span.end, span.note = event.time, "" if event.status == "done" else event.status
                span.error = event.reason if event.status == "failed" else ""
            case e.ModelStarted() if event.model:
                self._open(event, "model", f"chat {event.model}")
            case e.ModelRetried():
                self._spans[event.span].note = "retried"
            case e.ModelFinished() if event.span in self._spans:
                self._close_model(event)
            case e.Distilled():
                span = self._over(event, "distillation", f"distil {event.by}", event.seconds)
                span.note = "replayed" if event.replayed else event.why
                self._count(span, Usage() if event.replayed else event.usage)
            case e.Recalled():
                span = self._over(event, "embedding", "recall", event.seconds)
                span.note = "replayed" if event.replayed else ""
            case e.Matched():
                span = self._over(event, "embedding", "search assets", event.seconds)
                span.note = ", ".join(event.names)
            case e.Embedded():
                span = self._over(event, "embedding", f"embeddings {event.model}", event.seconds)
                span.note = f"{event.count:,} in the background"
            case e.ApprovalRequested():
                self._open(event, "approval", f"approve {event.name}", _approval_span(event))
            case e.Decided():
                self._close_approval(event, "approved" if event.decision.approved else "denied")
            case e.ToolStarted():
                self._open(event, "tool", f"execute_tool {event.name}")
            case e.ToolFinished():
                self._close_approval(event, "undecided")
                span = self._open(event, "tool", f"execute_tool {event.name}")
                span.end, span.note = event.time, "recorded result" if event.reused else ""
                span.error = "" if event.outcome == "ok" else event.result.text

    def _over(self, event: e.Event, kind: Kind, name: str, seconds: float) -> Span:
        """A span for work that is journalled when it ends."""
        span = self._open(event, kind, name)
        span.start, span.end = (
            max(event.time - seconds, self._spans[event.parent].start),
            event.time,
        )
        return span

    def _close_model(self, event: e.ModelFinished) -> None:
        span = self._spans[event.span]
        span.end, span.error = event.time, event.error
        if event.replayed:
            span.note = "replayed"
        else:
            self._count(span, event.usage)

    def _count(self, span: Span | None, usage: Usage) -> None:
        while span:
            if span.kind != "tool":
                span.usage += usage
            span = self._spans.get(span.parent)

    def _close_approval(self, event: e.Event, note: str) -> None:
        span = self._spans.get(_approval_span(event))
        if span and span.end is None:
            span.end, span.note = event.time, note


def _approval_span(event: e.Event) -> str:
    """The call's own span with its top bit of numbering set, which no call reaches."""
    return f"{int(event.span, 16) | 0x8000:016x}"
