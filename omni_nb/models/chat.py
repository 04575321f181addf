"""Chat Completions, as OpenAI-compatible servers really speak it."""

from __future__ import annotations

import json
from collections.abc import AsyncIterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from omni_nb.core.messages import Json, Message, Reply, Request, Stop, ToolCall, Usage
from omni_nb.core.model import Deltas
from omni_nb.core.tokens import to_json
from omni_nb.models.openai_api import NO_VISION, OpenAIModel, replayable_arguments

_STOPS: dict[str, Stop] = {"length": "length", "content_filter": "filtered"}
# Gemini refuses calls that carry no signature, and takes this one for those it did not make.
_FOREIGN_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class ChatModel(OpenAIModel):
    path = "/chat/completions"

    def encode(self, request: Request) -> bytes:
        options: Json = {
            "stream_options": {"include_usage": True} if self.stream else None,
            "reasoning_effort": self.reasoning,
            "max_completion_tokens": self.max_tokens,
            "tool_choice": "none" if request.must_answer and request.tools else None,
        }
        if request.schema is not None:
            held = {"name": "reply", "schema": request.schema}
            options["response_format"] = {"type": "json_schema", "json_schema": held}
        tools = [b'{"type":"function","function":%s}' % tool.encoded for tool in request.tools]
        return self.body(options, tools=tools, messages=list(self._messages(request)))

    def _messages(self, request: Request) -> Iterator[bytes]:
        if request.system:
            yield to_json({"role": "system", "content": request.system}).encode()
        # Results hold text only and must follow their calls directly, so images come after them.
        pictured: list[Message] = []
        for message in request.messages:
            if pictured and message.role != "tool":
                yield self._images_of(pictured)
                pictured = []
            yield self.encoded(message, self._write)
            if message.images and message.role == "tool" and self.vision:
                pictured.append(message)
        if pictured:
            yield self._images_of(pictured)

    def _images_of(self, results: list[Message]) -> bytes:
        parts = [
            part
            for result in results
            for part in _parts(f"Images returned by call {result.call_id}:", result)
        ]
        return to_json({"role": "user", "content": parts}).encode()

    def _write(self, message: Message) -> list[Json]:
        if message.role == "assistant":
            return [self._write_assistant(message)]
        wire: Json = {"role": message.role, "content": message.text}
        if message.role == "tool":
            wire["tool_call_id"] = message.call_id
        if message.images and not self.vision:
            wire["content"] = f"{message.text}\n{NO_VISION}"
        elif message.images and message.role == "user":
            wire["content"] = _parts(message.text, message)
        return [wire]

    def _write_assistant(self, message: Message) -> Json:
        native = self.native(message)
        wire: Json = {"role": "assistant", "content": message.text}
        if thinking_field := native.get("thinking_field"):
            wire[thinking_field] = message.thinking
        if "deepseek" in self.id.lower():  # it wants the field on every message, even empty
            wire.setdefault("reasoning_content", "")
        if details := native.get("reasoning_details"):
            wire["reasoning_details"] = details
        if message.calls:
            foreign = _FOREIGN_SIGNATURE if "gemini" in self.id.lower() and not native else None
            extras = native.get("extra_content") or [foreign] * len(message.calls)
            wire["content"] = message.text or None
            wire["tool_calls"] = list(map(_write_call, message.calls, extras))
        return wire

    async def read_stream(self, events: AsyncIterable[Any], deltas: Deltas) -> Reply:
        draft = _Draft(deltas)
        async for chunk in events:
            draft.add(chunk, "delta")
        if not draft.finish:
            raise self.cut_short()
        return self._reply(draft)

    def read_whole(self, body: Json, deltas: Deltas) -> Reply:
        if not body.get("choices"):
            raise self.unreadable(to_json(body)[:200])
        draft = _Draft(deltas)
        draft.add(body, "message")
        return self._reply(draft)

    def _reply(self, draft: _Draft) -> Reply:
        if draft.error or draft.finish == "error":
            raise self.failure(draft.error)
        native = {
            "thinking_field": draft.thinking_field,
            "reasoning_details": draft.details,
            "extra_content": any(c.extra for c in draft.calls) and [c.extra for c in draft.calls],
        }
        message = Message(
            "assistant",
            "".join(draft.text),
            thinking="".join(draft.thinking),
            calls=tuple(ToolCall(c.id, c.name, c.arguments.strip() or "{}") for c in draft.calls),
            native={"model": self.name} | {name: kept for name, kept in native.items() if kept},
        )
        # Gemini says "stop" beside its calls, so only these reasons mean anything.
        return Reply(message, _usage(draft.usage), _STOPS.get(draft.finish, "end"))


def _parts(text: str, message: Message) -> list[Json]:
    images = [{"type": "image_url", "image_url": {"url": image.url}} for image in message.images]
    return [{"type": "text", "text": text}, *images]


def _write_call(call: ToolCall, extra: Json | None) -> Json:
    function = {"name": call.name, "arguments": replayable_arguments(call)}
    wire: Json = {"id": call.id, "type": "function", "function": function}
    return {**wire, "extra_content": extra} if extra else wire


def _usage(usage: Json) -> Usage:
    return Usage(
        usage.get("prompt_tokens") or 0,
        usage.get("completion_tokens") or 0,
        (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0,
        (usage.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0,
    )


@dataclass
class _DraftCall:
    index: int | None
    id: str = ""
    name: str = ""
    arguments: str = ""
    extra: Json | None = None

    def is_whole(self) -> bool:
        try:
            json.loads(self.arguments or "{}")
        except ValueError:
            return False
        return True


@dataclass
class _Draft:
    """A reply being put together from chunks. A whole reply is read as one chunk."""

    deltas: Deltas
    text: list[str] = field(default_factory=list)
    thinking: list[str] = field(default_factory=list)
    thinking_field: str = ""
    details: list[Json] = field(default_factory=list)
    calls: list[_DraftCall] = field(default_factory=list)
    usage: Json = field(default_factory=dict)
    finish: str = ""
    error: Any = None

    def add(self, chunk: Json, part: str) -> None:
        self.usage = chunk.get("usage") or self.usage
        if not (choices := chunk.get("choices")):
            return
        choice = choices[0]
        self.finish = choice.get("finish_reason") or self.finish
        self.error = choice.get("error") or self.error
        delta = choice.get(part) or {}
        self._add_thinking(delta)
        if text := delta.get("content") or delta.get("refusal"):
            if not isinstance(text, str):
                text = "".join(piece.get("text", "") for piece in text)
            self.text.append(text)
            self.deltas.text(text)
        for position, piece in enumerate(delta.get("tool_calls") or ()):
            # The calls of a whole reply are whole, however the server numbered them.
            self._add_call({**piece, "index": position} if part == "message" else piece)
        if legacy := delta.get("function_call"):
            self._add_call({"function": legacy})

    def _add_thinking(self, delta: Json) -> None:
        for name in ("reasoning_content", "reasoning"):
            if isinstance(thought := delta.get(name), str):
                self.thinking_field = self.thinking_field or name
                if thought:
                    self.thinking.append(thought)
                    self.deltas.thinking(thought)
                    break
        for detail in delta.get("reasoning_details") or ():
            self._add_detail(detail)

    def _add_detail(self, detail: Json) -> None:
        """OpenRouter streams a signed block in pieces, and wants the block back."""
        last = self.details[-1] if self.details else {}
        words = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(
            detail.get("type", "")
        )
        if words and all(last.get(name) == detail.get(name) for name in ("type", "index")):
            joined = (last.get(words) or "") + (detail.get(words) or "")
            last.update({name: value for name, value in detail.items() if value}, **{words: joined})
        else:
            self.details.append(dict(detail))

    def _add_call(self, piece: Json) -> None:
        function = piece.get("function") or {}
        index, id, name = piece.get("index"), piece.get("id") or "", function.get("name") or ""
        arguments = function.get("arguments")
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else to_json(arguments)
        call = self._continued_by(index, id, name, arguments)
        if call is None:
            self.calls.append(call := _DraftCall(index))
        call.id = call.id or id
        if name != call.name:  # servers either repeat the name or send it in pieces
            call.name += name
        call.arguments += arguments
        call.extra = piece.get("extra_content") or call.extra

    def _continued_by(
        self, index: int | None, id: str, name: str, arguments: str
    ) -> _DraftCall | None:
        """The call that a fragment belongs to, or None if it opens one.

        Servers omit the index, number every call 0, omit ids, repeat them, or make up a new one
        for each fragment, so no single field decides.
        """
        numbered = [c for c in self.calls if index is None or c.index in (index, None)]
        same_id = [call for call in numbered if id and call.id == id]
        if not numbered:
            return None
        call = (same_id or numbered)[-1]
        if not name or not call.name:
            return call
        if id and call.id and not same_id:
            return None
        if call.arguments.strip():
            opens = arguments.lstrip().startswith("{") or (not arguments and not same_id)
            return None if call.is_whole() and (opens or name != call.name) else call
        return None if index is None and not same_id and name != call.name else call
