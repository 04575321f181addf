"""One message to a remote agent, followed until its task ends or asks for something."""

from __future__ import annotations

import asyncio
import json
import time
from collections.abc import Iterable
from contextlib import aclosing, suppress
from itertools import groupby
from typing import Any

from a2a import types as a2a
from a2a.client import A2AClientError, Client
from a2a.helpers import get_text_parts, new_text_message
from a2a.utils.errors import A2AError
from google.protobuf.json_format import MessageToDict

from omni_nb.assets.results import Described, join, to_image, to_result
from omni_nb.core import secrets
from omni_nb.core.errors import ToolError
from omni_nb.core.messages import Result
from omni_nb.core.sending import ReportProgress
from omni_nb.core.threads import to_the_end

CANCEL_SECONDS = 3
POLL_SECONDS = (0.05, 2)  # the first wait, and the longest
FAILED_POLLS = 5  # in a row
LARGEST_ANSWER = 20_000_000  # bytes
PROGRESS_SECONDS = 0.5

_State = a2a.TaskState
_PAUSED = {
    _State.TASK_STATE_INPUT_REQUIRED: "needs more input",
    _State.TASK_STATE_AUTH_REQUIRED: "needs the user to sign in",
}
_FAILED = {
    _State.TASK_STATE_FAILED: "failed",
    _State.TASK_STATE_REJECTED: "rejected the task",
    _State.TASK_STATE_CANCELED: "cancelled the task",
}
_ENDED = {_State.TASK_STATE_COMPLETED, *_FAILED}


class Exchange:
    def __init__(self, name: str, client: Client, progress: ReportProgress) -> None:
        self._name, self._client, self._progress = name, client, progress
        self._task = a2a.Task()
        self._reply: a2a.Message | None = None  # an answer with no task
        self._question: a2a.TaskStatus | None = None  # the one that is being answered
        self._received, self._shown, self._shown_at = 0, "", 0.0

    async def run(self, text: str, task_id: str | None, seconds: float) -> Described:
        work = asyncio.create_task(self._follow(text, task_id))
        try:
            await asyncio.wait([work], timeout=seconds)
            problem = work.exception() if work.done() else f"timed out after {seconds:g} s"
        finally:
            fate = "" if self._is_settled and work.done() else await to_the_end(self._abandon(work))
        if isinstance(problem, ToolError):
            raise problem
        if isinstance(problem, A2AError) and not isinstance(problem, A2AClientError):
            fate = ""  # the server itself said that it failed
        if problem and not self._is_settled:
            return self._answer(f"Error: {self._name}: {problem}. {fate}".strip(), is_error=True)
        return self._outcome()

    async def _follow(self, text: str, task_id: str | None) -> None:
        message = new_text_message(text, role=a2a.Role.ROLE_USER)
        if task_id:
            paused = await self._paused(task_id)
            message.task_id, message.context_id = paused.id, paused.context_id
            self._task, self._question = paused, a2a.TaskStatus()
            self._question.CopyFrom(paused.status)
        events: Any = self._client.send_message(a2a.SendMessageRequest(message=message))
        try:
            async with aclosing(events):
                async for event in events:
                    self._take(event)
                    if self._is_settled:
                        return
        except A2AClientError:  # proxies cut quiet streams, and the task goes on without one
            if not self._received:
                raise
        if not self._task.id:
            raise ValueError("it sent no answer")
        await self._poll()

    async def _paused(self, task_id: str) -> a2a.Task:
        try:
            task = await self._get(task_id)
            if task.status.state in _PAUSED:
                return task
        except a2a.TaskNotFoundError:
            pass
        raise ToolError(
            f"{self._name} has no task {task_id!r:.80} that waits for an answer. "
            "Call again with the whole task, and no task_id."
        )

    async def _get(self, task_id: str) -> a2a.Task:
        return await self._client.get_task(a2a.GetTaskRequest(id=task_id))

    async def _poll(self) -> None:
        (wait, longest), failures = POLL_SECONDS, 0
        while not self._is_settled:
            await asyncio.sleep(wait)
            wait = min(wait * 2, longest)
            try:
                self._take(a2a.StreamResponse(task=await self._get(self._task.id)))
                failures = 0
            except A2AClientError:
                if (failures := failures + 1) == FAILED_POLLS:
                    raise

    def _take(self, event: a2a.StreamResponse) -> None:
        kind = event.WhichOneof("payload")
        self._received = event.ByteSize() + (0 if kind == "task" else self._received)
        if self._received > LARGEST_ANSWER:
            self._task.id = self._task.id or event.task.id
            raise ValueError(f"its answer is over {LARGEST_ANSWER // 10**6} MB")
        if kind == "message":
            self._reply = event.message
        elif kind == "task":
            self._task = event.task
            self._show(self._task.status.message.parts)
        elif kind == "status_update":
            self._task.id = event.status_update.task_id
            self._task.status.CopyFrom(event.status_update.status)
            self._show(self._task.status.message.parts)
        elif kind == "artifact_update":
            self._task.id = event.artifact_update.task_id
            self._add(event.artifact_update)

    def _add(self, update: a2a.TaskArtifactUpdateEvent) -> None:
        artifacts, new = self._task.artifacts, update.artifact
        held = next((each for each in artifacts if each.artifact_id == new.artifact_id), None)
        if held is not None and update.append:
            held.parts.extend(new.parts)
        else:
            held = artifacts.add() if held is None else held
            held.CopyFrom(new)
        if time.monotonic() - self._shown_at > PROGRESS_SECONDS:
            self._show(held.parts[-200:])

    def _show(self, parts: Iterable[a2a.Part]) -> None:
        said = " ".join(secrets.redact("".join(get_text_parts(list(parts))))[-200:].split())
        if said and said != self._shown and self._task.status.state not in (*_PAUSED, *_ENDED):
            self._shown, self._shown_at = said, time.monotonic()
            self._progress(f"{self._name}: {said}", None)

    @property
    def _is_settled(self) -> bool:
        status = self._task.status
        # Until it takes up our answer, a server still shows the question.
        asks = status.state in _PAUSED and status != self._question
        return self._reply is not None or asks or status.state in _ENDED

    async def _abandon(self, work: asyncio.Task[None]) -> str:
        """Cancel the remote task, and say what became of it."""
        with suppress(A2AError, TimeoutError):
            try:
                async with asyncio.timeout(CANCEL_SECONDS):
                    while not (self._task.id or work.done()):  # its id may be on the way
                        await asyncio.wait([work], timeout=0.02)
                    work.cancel()
                    if not self._task.id or (self._question and not self._received):
                        return ""  # nothing began, and a question can still be answered
                    await self._client.cancel_task(a2a.CancelTaskRequest(id=self._task.id))
                    return "Its task was cancelled, and may have partly taken effect."
            finally:
                work.cancel()
                await asyncio.gather(work, return_exceptions=True)
        return "Its task could not be cancelled, and may still be running."

    def _outcome(self) -> Described:
        state = self._task.status.state
        if state in _FAILED:
            return self._answer(f"Error: {self._name} {_FAILED[state]}.", is_error=True)
        if state in _PAUSED and self._reply is None:
            return self._answer(
                f"{self._name} {_PAUSED[state]}. To go on, call it again with your answer as "
                f'message, and task_id="{self._task.id}". Ask the user if you do not know.'
            )
        return self._answer()

    def _answer(self, heading: str = "", is_error: bool = False) -> Described:
        last = self._reply or self._task.status.message
        groups = [*(artifact.parts for artifact in self._task.artifacts), last.parts]
        values = [value for parts in groups for value in _values(parts)]
        if not values and self._task.status.state in _ENDED:  # some agents answer in the history
            spoken = [each for each in self._task.history if each.role == a2a.Role.ROLE_AGENT]
            values = _values(spoken[-1].parts) if spoken and not self._question else []
        results = [Result(heading, is_error=is_error)] if heading else []
        result = join([*results, *map(to_result, values)] or [Result("(empty)")])
        return Described(values[0] if len(values) == 1 else values, result)


def _values(parts: Iterable[a2a.Part]) -> list[Any]:
    """Text, data and images. Neighbouring text is one value, because streams cut it anywhere."""
    values: list[Any] = []
    for is_text, group in groupby(parts, key=lambda part: part.HasField("text")):
        run = list(group)
        values += ["".join(part.text for part in run)] if is_text else map(_value, run)
    return [value for value in values if value != ""]


def _value(part: a2a.Part) -> Any:
    if part.HasField("data"):
        # Protobuf has made a float of every number, and an id of 7 must not come back as 7.0.
        # It also orders keys anew in each process, which would defeat replay.
        text = json.dumps(MessageToDict(part.data), sort_keys=True)
        return json.loads(text, parse_float=_number)
    about = " ".join(filter(None, ["A file", part.filename, part.media_type]))
    if part.HasField("url"):
        return f"[{about}, at {part.url}]"
    if part.media_type.startswith(("text/", "application/json")):
        return part.raw.decode(errors="replace")
    return part.raw if to_image(part.raw) else f"[{about}, of {len(part.raw):,} bytes]"


def _number(text: str) -> float:
    return int(text[:-2]) if text.endswith(".0") else float(text)
