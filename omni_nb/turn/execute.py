"""The second half of a step: take each call through the gate, run it, and journal its result."""

from __future__ import annotations

import asyncio
import copy
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from omni_nb.assets.results import Described, from_error, to_result
from omni_nb.core import events as e
from omni_nb.core.asset import Asset, CallContext
from omni_nb.core.calls import Decision, Outcome, parse_arguments
from omni_nb.core.errors import ToolError
from omni_nb.core.messages import Json, Result
from omni_nb.core.threads import all_of, in_thread, is_cancelled, raise_if_cancelled, to_the_end
from omni_nb.core.tokens import to_json
from omni_nb.gate.approval import Question
from omni_nb.gate.policies import Verdict
from omni_nb.journal.record import CallRecord
from omni_nb.journal.replay import Earlier, fingerprint, frozen_miss
from omni_nb.turn.discovery import check_unfolded, with_members
from omni_nb.turn.from_code import tools_for_code
from omni_nb.turn.repetition import check_not_failed_before
from omni_nb.turn.state import Paused, Scope, Turn, current_scope

_CUT_OFF = "Not run: your reply was cut off, so this call may be incomplete. Send a shorter one."


@dataclass
class _Ready:
    """A call that names a real asset, with valid arguments, and that no policy refuses."""

    call: CallRecord
    asset: Asset
    verdict: Verdict

    @property
    def is_unsafe(self) -> bool:
        return self.verdict.action != "run" or self.call.requested is not None


async def execute(turn: Turn) -> bool:
    """Answer the last reply's calls. False if one must wait for a decision.

    Neighbouring safe calls run side by side. An unsafe call runs alone, after those before it,
    so a read that follows a write sees it.
    """
    turn.repetition.read(turn.record.steps[:-1])  # a resumed turn has not seen them yet
    ready = [each for call in turn.record.unanswered() if (each := await _admit(turn, call))]
    for unsafe, group in groupby(ready, key=lambda each: each.is_unsafe):
        for batch in [[each] for each in group] if unsafe else [list(group)]:
            await all_of([(_run_alone if unsafe else _run)(turn, each) for each in batch])
            if not all(each.call.finished for each in batch):
                # Show all that is pending, so that one visit can decide it.
                for later in ready:
                    if later.verdict.action == "ask" and not later.call.finished:
                        _request_approval(turn, later)
                return False
    turn.repetition.read(turn.record.steps)
    return True


async def _admit(turn: Turn, call: CallRecord) -> _Ready | None:
    """Answer a call at once if there is nothing to run or to ask about."""
    raise_if_cancelled()
    if _answer_from_record(turn, call):
        return None
    try:
        if call.reply.stop == "length":
            raise ToolError(_CUT_OFF)
        asset = turn.settings.kit.find(call.call.name, turn.window.epoch.tools)
        check_unfolded(turn, call.call.name)
        asset.check(parse_arguments(call.call.arguments))
        if asset._fails_alike:
            check_not_failed_before(turn.record, call)
    except Exception as error:
        _answer(turn, call, "error", from_error(error))
        return None
    verdict = turn.settings.rules.verdict(call.call.name, asset)
    refusal = verdict.why if verdict.action == "deny" else await _refusal(turn, call, call.proposed)
    if refusal:
        turn.writer.decide(call, Decision(False, refusal), "policy")
        _answer_denied(turn, call, refusal)
        return None
    frozen = turn.replay.mode == "frozen" and asset._on_replay != "always run"
    if frozen and (verdict.action == "run" or call.decided):
        raise frozen_miss(f"this call to {call.call.name}")
    return _Ready(call, asset, verdict)


def _answer_from_record(turn: Turn, call: CallRecord) -> bool:
    if not call.reply.replayed and turn.replay.mode != "frozen":
        return False
    entry = turn.settings.kit.entry(call.call.name)
    rule = entry and entry.asset._on_replay
    wanted = rule == "reuse" or (turn.replay.mode == "frozen" and rule != "always run")
    found = turn.replay.result(call) if wanted else None
    if found is None or (found.waited and not call.decided):
        return False
    turn.writer.answer(call, found.outcome, found.result, remark=found.remark, reused=True)
    return True


async def _refusal(turn: Turn, call: CallRecord, arguments: Json) -> str | None:
    rules = turn.settings.rules
    if not rules.functions:
        return None
    proposed = replace(call.public(), arguments=copy.deepcopy(arguments))
    with _inside(turn, call):
        return await in_thread(lambda: rules.objection(proposed))


async def _objection(turn: Turn, ready: _Ready, edited: Json) -> str | None:
    """Edited arguments meet the same checks as the model's own."""
    try:
        ready.asset.check(edited)
    except Exception as error:
        return str(error)
    return await _refusal(turn, ready.call, edited)


def _request_approval(turn: Turn, ready: _Ready) -> Earlier | None:
    call = ready.call
    earlier = turn.replay.earlier(call, turn.writer.session)
    repeat = earlier.repeat if earlier else None
    # The same call may have run since this one was first queued behind it.
    if call.requested is None or (call.is_pending and call.requested.repeat != repeat):
        request = e.ApprovalRequested(
            name=call.call.name,
            arguments=call.proposed,
            why=ready.verdict.why,
            repeat=repeat,
            replayed=call.reply.replayed,
        )
        turn.writer.emit(request, call.span)
    return earlier


async def _run_alone(turn: Turn, ready: _Ready) -> None:
    # A sub-agent needs the lock for its own calls.
    async with nullcontext() if ready.asset._delegates else turn.one_at_a_time:
        await _gate_and_run(turn, ready)


async def _gate_and_run(turn: Turn, ready: _Ready) -> None:
    raise_if_cancelled()
    call = ready.call
    earlier = _request_approval(turn, ready)
    if not call.decided and turn.replay.mode != "frozen":
        await _decide(turn, ready, earlier)
    if not call.decided:
        return
    decision = call.decided.decision
    if not decision.approved:
        _answer_denied(turn, call, decision.reason)
    elif decision.reuse and earlier and earlier.finished and earlier.repeat.reusable:
        was = earlier.finished
        _answer(turn, call, was.outcome, was.result, earlier.repeat.arguments, reused=True)
    elif decision.reuse:
        _answer_denied(turn, call, "There is no recorded result to reuse.")
    elif decision.arguments is not None and (
        problem := await _objection(turn, ready, decision.arguments)
    ):
        _answer_denied(turn, call, f"The edited arguments were refused: {problem}")
    else:
        await _run(turn, ready)


async def _decide(turn: Turn, ready: _Ready, earlier: Earlier | None) -> None:
    call, asset = ready.call, ready.asset
    assert call.requested
    question = Question(
        replace(call.requested, _diff=asset._diff),
        replace(call.public(), replayed=turn.replay.ran_when_recorded(call)),
        tool=to_json([asset.name, asset.description, asset.parameters]),
        waived=ready.verdict.action == "allow",
        waited_before=bool(earlier and earlier.finished and earlier.finished.waited),
        objection=lambda edited: _objection(turn, ready, edited),
    )
    with _inside(turn, call):
        ruling = await turn.gate.decide(question)
    raise_if_cancelled()
    if ruling is None and not turn.writer.can_wait:
        ruling = Decision(False, "It needs approval, and there is nobody to ask."), "policy"
    if ruling and not call.decided:
        turn.writer.decide(call, *ruling)


@contextmanager
def _inside(turn: Turn, call: CallRecord) -> Iterator[Scope]:
    token = current_scope.set(scope := Scope(turn, call.span))
    try:
        yield scope
    finally:
        scope.is_open = False
        current_scope.reset(token)


async def _run(turn: Turn, ready: _Ready) -> None:
    raise_if_cancelled()
    call, asset, unsafe = ready.call, ready.asset, ready.is_unsafe
    started = e.ToolStarted(
        name=call.call.name,
        arguments=call.arguments,
        call_id=call.call.id,
        unsafe=unsafe,
        kernel=turn.replay.origin.kernel if asset._lives_in_kernel else "",
        key=fingerprint(call) if unsafe else "",
        delegates=asset._delegates,
        hands_over=asset._hands_over,
    )
    if not call.started:  # a delegation that is resumed has
        turn.writer.emit(started, call.span)
    try:
        outcome, result = await _attempt(turn, ready)
    except Paused:
        return
    for attempt in range(0 if unsafe or asset._delegates else turn.settings.rules.retries):
        if outcome == "ok" or is_cancelled():
            break
        turn.writer.notice(f"{call.call.name} failed, and was tried again.")
        await asyncio.sleep(min(0.1 * 2**attempt, 5))
        outcome, result = await _attempt(turn, ready)
    if asset.members and outcome == "ok":
        result = with_members(turn, call.call.name, result)
    _answer(turn, call, outcome, result)


async def _attempt(turn: Turn, ready: _Ready) -> tuple[Outcome, Result]:
    call, asset = ready.call, ready.asset
    # A sub-agent's own tools have the time limit, and its wait for a person must not count.
    allowed = None if asset._delegates else turn.settings.rules.tool_seconds
    seconds = min(filter(None, (asset.timeout, allowed)), default=None)
    # A caller that is stuck in a tool could not come back when the time is up.
    on_caller = ready.is_unsafe and seconds is None
    context = CallContext(turn.caller, call.span, turn.report, on_caller, tools_for_code(turn))
    with _inside(turn, call) as scope:
        try:
            async with asyncio.timeout(seconds) as limit:
                value = await asset.call(copy.deepcopy(call.arguments), context)
            scope.returned = True
            call.value = value.value if isinstance(value, Described) else value
            if isinstance(value, str | int | float | Described | None):
                result = to_result(value)
            else:  # drawing a figure or writing out a table takes a while
                result = await to_the_end(in_thread(lambda: to_result(value)))
        except Paused:
            raise
        except Exception as error:
            if limit.expired():
                late = f"Error: timed out after {seconds:g} s. It may have partly taken effect."
                return "interrupted", Result(late, is_error=True)
            scope.returned, result = True, from_error(error)
        finally:
            await scope.close()
    return "error" if result.is_error else "ok", result


def _answer_denied(turn: Turn, call: CallRecord, reason: str) -> None:
    text = f"Denied, and not run. {reason or 'No reason was given.'}"
    _answer(turn, call, "denied", Result(text, is_error=True), call.proposed)


def _answer(
    turn: Turn,
    call: CallRecord,
    outcome: Outcome,
    result: Result,
    arguments: Json | None = None,
    **more: Any,
) -> None:
    arguments = call.arguments if arguments is None else arguments
    edit = "" if arguments == call.proposed else f"The user had it run with: {to_json(arguments)}"
    remarks = filter(None, [edit, turn.repetition.remark(call, result)])
    turn.writer.answer(call, outcome, result, remark=" ".join(remarks), **more)
