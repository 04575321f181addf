"""Noticing a model that goes round in circles."""

from __future__ import annotations

from dataclasses import dataclass, field

from omni_nb.core.messages import Result
from omni_nb.journal.record import CallRecord, Step

REMARK = (
    "You have repeated this call and got the same result each time. Do not make it again: "
    "answer, or do something different."
)


@dataclass
class Repetition:
    """A step is stale when each of its calls was made before, with the same result.

    One stale step may be a fair second look. The second is remarked on, and the third ends it.
    """

    _seen: set[int] = field(default_factory=set)
    _stale_steps: int = 0
    _steps_read: int = 0

    def read(self, steps: list[Step]) -> None:
        """Take in the steps since last time. All of their calls must have results."""
        for step in steps[self._steps_read :]:
            marks = {_mark(call, call.finished.result) for call in step.calls if call.finished}
            self._stale_steps = self._stale_steps + 1 if marks and marks <= self._seen else 0
            self._seen |= marks
        self._steps_read = max(self._steps_read, len(steps))

    def remark(self, call: CallRecord, result: Result) -> str:
        return REMARK if self._stale_steps and _mark(call, result) in self._seen else ""

    @property
    def is_stuck(self) -> bool:
        return self._stale_steps >= 3


def _mark(call: CallRecord, result: Result) -> int:
    return hash((call.call.name, repr(sorted(call.proposed.items())), result.text, result.images))
