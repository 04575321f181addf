"""The loop: ponder, gate, execute, update. Every way of running an agent drives this one."""

from __future__ import annotations

import asyncio

from omni_nb.core.errors import OmniError
from omni_nb.core.events import Status
from omni_nb.core.threads import raise_if_cancelled
from omni_nb.turn.execute import execute
from omni_nb.turn.ponder import OutOfTokens, ponder
from omni_nb.turn.state import Turn


async def take_turn(turn: Turn) -> None:
    """Run a new or resumed turn until it ends or waits. However it ends, its history is valid."""
    try:
        await turn.prepare()
        turn.writer.finish(*await _steps(turn))
    except asyncio.CancelledError:
        turn.writer.finish("stopped")
        raise
    except OutOfTokens as spent:
        turn.writer.finish("limit", str(spent))
    except Exception as error:
        turn.writer.finish("failed", str(error) if isinstance(error, OmniError) else repr(error))
        raise


async def _steps(turn: Turn) -> tuple[Status, str]:
    max_steps = turn.settings.max_steps
    while True:
        # Calls come first, because a resumed turn has some left over.
        if not await execute(turn):
            return "waiting", ""
        raise_if_cancelled()
        turn.deliver_messages()

        last = len(turn.record.steps) + 1 >= max_steps
        stuck = turn.repetition.is_stuck
        reply = await ponder(turn, must_answer=last or stuck)

        if last and (reply.message.calls or len(turn.record.steps) > 1):
            return "limit", f"Reached max_steps={max_steps}, so the model had to answer."
        if stuck:
            status: Status = "limit" if reply.message.calls else "done"
            return status, "The model kept repeating itself, so it had to answer."
        if reply.message.calls or (turn.mailbox and not last):
            continue
        if reply.stop == "length":
            return "limit", "The reply was cut off. Connect with a larger max_tokens=."
        return "done", ""
