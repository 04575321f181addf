"""Noticing a model that goes round in circles."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import takewhile

from omni_nb.core.errors import ToolError
from omni_nb.core.messages import Result
from omni_nb.journal.record import CallRecord, Step, TurnRecord

REMARK = (
    "You have repeated this call and got the same result each time. Do not make it again: "
    "answer, or do something different."
)
TRIES = 4  # failures in a row, after which a model that writes code would only make its answer up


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


def failures_in_a_row(record: TurnRecord) -> list[CallRecord]:
    """The calls that have failed since the last one that did not, newest first."""
    ended = (call for call in reversed(record.calls.values()) if call.finished)
    return list(takewhile(lambda call: call.status == "error", ended))


def check_not_failed_before(record: TurnRecord, call: CallRecord) -> None:
    """So that nobody is asked to approve code that has just been seen to fail."""
    for earlier in failures_in_a_row(record)[::-1]:
        if earlier.started and earlier.finished and earlier.arguments == call.proposed:
            error = "\n".join(earlier.finished.result.text.splitlines()[-2:])
            raise ToolError(f"Not run: this very code has just failed. Change it.\n{error}")


def _mark(call: CallRecord, result: Result) -> int:
    return hash((call.call.name, repr(sorted(call.proposed.items())), result.text, result.images))
