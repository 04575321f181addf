"""Holding a turn's answer to its `output=`."""

from __future__ import annotations

from omni_nb.core import events as e
from omni_nb.core.errors import OmniError
from omni_nb.core.messages import REPAIR, Message
from omni_nb.core.output import Misfit
from omni_nb.turn.state import Turn

REPAIRS = 2


def sent_back(turn: Turn) -> bool:
    """Whether the model was told to mend its answer. Raises once it has had its chances."""
    output, record = turn.settings.output, turn.record
    if output is None or record.handed_over:
        return False
    try:
        record.value = output.read(record.text)
    except Misfit as misfit:
        tries = sum(any(m.text.startswith(REPAIR) for m in step.heard) for step in record.steps)
        if tries >= REPAIRS or record.steps[-1].started.must_answer or turn.settings.plan:
            raise OmniError(
                f"The answer did not fit output=. {misfit} Simplify the type or use a stronger "
                "model. The last attempt is this error's .run.text."
            ) from None
        text = f"{REPAIR} {misfit} Reply with the corrected JSON alone."
        turn.writer.emit(e.MessageSent(message=Message("user", text)))
        return True
    return False
