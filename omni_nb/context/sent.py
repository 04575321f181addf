"""What the model was sent at each step of a turn, rebuilt from the events."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

from omni_nb.context.window import Entry, Window, apportion
from omni_nb.core.events import EpochStarted, ModelStarted
from omni_nb.core.messages import Json, Message, Request
from omni_nb.journal.record import Step, TurnRecord

EARLIER_TOKENS = 1000


@dataclass(eq=False)
class Sent:
    """One step's request. It points into a queue that only grows, so it costs nothing to keep."""

    step: Step
    epoch: EpochStarted
    texts: dict[str, str]
    estimates: dict[str, int]
    queue: list[Entry]
    length: int
    carried: int  # how many of the messages the step before had too
    same_epoch: bool  # as the step before
    schema: Json | None = None

    @property
    def messages(self) -> list[Message]:
        return self.messages_from(0)

    def messages_from(self, start: int) -> list[Message]:
        if adapted := self.step.started.adapted:
            return list(adapted.messages[start:])
        return [entry.message for entry in self.queue[start : self.length]]

    @property
    def first_drawn(self) -> int:
        """A saved run shows what each step added, and only so much of the turns before it."""
        if self.carried or self.step.started.adapted:
            return self.carried
        start, room = self.length - 1, EARLIER_TOKENS
        while start and (room := room - self.queue[start - 1].message.tokens) >= 0:
            start -= 1
        return start

    @property
    def request(self) -> Request:
        started, system = self.step.started, "\n\n".join(filter(None, self.texts.values()))
        messages, tools = tuple(self.messages), self.epoch.tools
        return started.adapted or Request(system, messages, tools, started.must_answer, self.schema)

    @property
    def is_counted(self) -> bool:
        """Whether the total is the provider's own, or still our estimate."""
        return bool(self.step.finished and self.step.finished.usage.input_tokens)

    @property
    def tokens(self) -> int:
        counted = self.step.finished.usage.input_tokens if self.step.finished else 0
        return counted or self.step.started.tokens

    @property
    def sizes(self) -> dict[str, int]:
        return apportion(self.estimates, self.tokens)


@dataclass
class SentLog:
    """Follows a turn's record, and is brought up to date when it is read."""

    record: TurnRecord
    before: Window
    _sent: list[Sent] = field(default_factory=list)
    _events_read: int = 0

    @cached_property
    def _window(self) -> Window:
        return self.before.copy()

    def read(self) -> list[Sent]:
        for event in self.record.events[self._events_read :]:
            self._events_read += 1
            if event.turn == self.record.id:
                self._window.apply(event)
                if isinstance(event, ModelStarted) and event.model:
                    self._sent.append(self._snapshot(self.record.steps[len(self._sent)]))
        return self._sent

    def _snapshot(self, step: Step) -> Sent:
        window, last = self._window, self._sent[-1] if self._sent else None
        if adapted := step.started.adapted:
            epoch = EpochStarted(system_instructions=adapted.system, tools=adapted.tools)
            shown = Window(epoch)
            sizes = shown.estimates() | {"message_queue": sum(m.tokens for m in adapted.messages)}
            return Sent(step, epoch, shown.texts(), sizes, [], len(adapted.messages), 0, False)
        extends = last is not None and last.queue is window.queue
        return Sent(
            step,
            window.epoch,
            window.texts(),
            window.estimates(),
            window.queue,
            len(window.queue),
            carried=last.length if last and extends else 0,
            same_epoch=last is not None and last.epoch is window.epoch,
            schema=window.schema,
        )
