"""The loop: prepare, ponder, gate, execute. Every way of running an agent drives this one."""

from __future__ import annotations

import asyncio

from omni_nb.core.errors import OmniError
from omni_nb.core.events import Status
from omni_nb.core.looping import is_looping
from omni_nb.core.threads import all_of, raise_if_cancelled
from omni_nb.turn.discovery import discover
from omni_nb.turn.execute import Admitted, alone_if_unsafe, execute, in_batches
from omni_nb.turn.fit import fit
from omni_nb.turn.gating import admit, may_run, request_approvals
from omni_nb.turn.memory_tools import add_memory_tools
from omni_nb.turn.ponder import find_recorded_step, ponder, replay_step, take_planned_step
from omni_nb.turn.repetition import TRIES, failures_in_a_row
from omni_nb.turn.send_back import sent_back
from omni_nb.turn.state import LimitReached, Turn


async def take_turn(turn: Turn) -> None:
    """Run a new or resumed turn until it ends or waits. However it ends, its history is valid."""
    try:
        await turn.prepare()
        await discover(turn)
        add_memory_tools(turn)
        turn.writer.finish(*await _steps(turn))
    except (asyncio.CancelledError, KeyboardInterrupt):  # Ctrl-C can land in an async tool
        turn.writer.finish("stopped")
        raise
    except LimitReached as limit:
        turn.writer.finish("limit", str(limit))
    except Exception as error:
        turn.writer.finish("failed", str(error) if isinstance(error, OmniError) else repr(error))
        raise


async def _steps(turn: Turn) -> tuple[Status, str]:
    # A resumed turn may have calls left over, or its answer already, so pondering comes last.
    while not (ending := _ending(turn)) or (ending[0] == "done" and sent_back(turn)):
        if not await _gate_and_execute(turn):
            return "waiting", ""
        raise_if_cancelled()
        if turn.record.handed_over:
            return "done", ""
        _check_not_failing(turn)
        await _prepare_and_ponder(turn)
    return ending


async def _prepare_and_ponder(turn: Turn) -> None:
    turn.deliver_messages()
    if turn.settings.plan:
        return await take_planned_step(turn)
    is_last = len(turn.record.steps) + 1 >= turn.settings.max_steps
    must_answer = is_last or turn.repetition.is_stuck

    await discover(turn)  # which tools the model is shown
    recorded = await find_recorded_step(turn, must_answer)
    await fit(turn)  # clip, distil and recall, until the window is within its budget
    return replay_step(turn, recorded) if recorded else await ponder(turn, must_answer)


async def _gate_and_execute(turn: Turn) -> bool:
    """Answer the last reply's calls. False if one must wait for a decision."""

    async def take(call: Admitted) -> None:
        async with alone_if_unsafe(turn, call):
            if await may_run(turn, call):  # the gate's second half: a person, or the approver
                await execute(turn, call)

    turn.repetition.read(turn.record.steps[:-1])  # a resumed turn has not seen them yet
    admitted = await admit(turn)  # the gate's first half: the policies
    for batch in in_batches(admitted):
        await all_of([take(call) for call in batch])
        if not all(each.call.finished for each in batch):
            request_approvals(turn, admitted)
            return False
    turn.repetition.read(turn.record.steps)
    return True


def _check_not_failing(turn: Turn) -> None:
    if turn.writes_code and len(failures_in_a_row(turn.record)) >= TRIES:
        raise LimitReached(
            f"The model's code failed {TRIES} times in a row, so there is no answer. Say more of "
            "how to do it, or use a stronger model."
        )


def _ending(turn: Turn) -> tuple[Status, str] | None:
    """How the latest reply ends the turn, if it does."""
    steps, max_steps = turn.record.steps, turn.settings.max_steps
    reply = steps[-1].finished if steps else None
    if reply is None or reply.error or turn.record.heard:
        return None
    calls, had_to_answer = reply.message.calls, steps[-1].started.must_answer
    if had_to_answer and len(steps) < max_steps:
        status: Status = "limit" if calls else "done"
        return status, "The model kept repeating itself, so it had to answer."
    if had_to_answer and (calls or len(steps) > 1):
        return "limit", f"Reached max_steps={max_steps}, so the model had to answer."
    if calls or (turn.has_mail and not had_to_answer):
        return None
    if reply.stop == "length" and is_looping(reply.message.text):
        return "limit", "The reply had begun to repeat itself, so it was stopped."
    if reply.stop == "length":
        return "limit", "The reply was cut off. Connect with a larger max_tokens=."
    return "done", ""
