"""Chat Completions, as OpenAI-compatible servers really speak it."""

from __future__ import annotations

import json
import re
from collections.abc import AsyncIterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from omni_nb.core.messages import Json, Message, Reply, Request, Stop, ToolCall, Usage
from omni_nb.core.model import Deltas
from omni_nb.core.tokens import to_json
from omni_nb.models.openai_api import NO_VISION, OpenAIModel, is_openai, replayable

_STOPS: dict[str, Stop] = {"length": "length", "content_filter": "filtered"}
# Gemini refuses calls that carry no signature, and takes this one for those it did not make.
_FOREIGN_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class ChatModel(OpenAIModel):
    path = "/chat/completions"

    @cached_property
    def _limit_name(self) -> str:
        """OpenAI's reasoning models refuse the old name, and many other servers know no other."""
        new = is_openai(self.base_url) or re.match(r"gpt-[5-9]|o\d", self.id)
        return "max_completion_tokens" if new else "max_tokens"

    def encode(self, request: Request) -> bytes:
        options: Json = {
            "stream_options": {"include_usage": True} if self.stream else None,
            "reasoning_effort": self.reasoning,
            self._limit_name: self.max_tokens,
            "tool_choice": "none" if request.must_answer and request.tools else None,
        }
        if request.schema is not None:
            held = {"name": "reply", "schema": request.schema}
            options["response_format"] = {"type": "json_schema", "json_schema": held}
        tools = [b'{"type":"function","function":%s}' % tool.encoded for tool in request.tools]
        return self.body(options, tools=tools, messages=self._messages(request))

    def _messages(self, request: Request) -> list[bytes]:
        messages, items = request.messages, self.encoded(request.messages)
        # Results hold text only and must follow their calls directly, so images come after them.
        pictured: dict[int, list[Message]] = {}
        for at, message in enumerate(messages):
            if message.images and message.role == "tool" and self.vision:
                last = at
                while last + 1 < len(messages) and messages[last + 1].role == "tool":
                    last += 1
                pictured.setdefault(last, []).append(message)
        for last, results in reversed(pictured.items()):
            items.insert(last + 1, self._images_of(results))
        if request.system:
            items.insert(0, to_json({"role": "system", "content": request.system}).encode())
        return items

    def _images_of(self, results: list[Message]) -> bytes:
        parts = [
            part
            for result in results
            for part in _parts(f"Images returned by call {result.call_id}:", result)
        ]
        return to_json({"role": "user", "content": parts}).encode()

    def write(self, message: Message) -> list[Json]:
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
            raise self.unreadable(body)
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
    wire: Json = {"id": call.id, "type": "function", "function": replayable(call)}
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
    just_named: bool = False  # no arguments have come since its name last did

    def ends_before(self, index: int | None, id: str, name: str, arguments: str) -> bool:
        """Whether a fragment opens another call.

        Servers omit the index, number every call 0, omit ids, repeat them, or make up a new one
        for each fragment, so no single field decides.
        """
        if not (name and self.name):
            return False
        if id and self.id and id != self.id:
            return True
        if not self.arguments.strip():  # another name is the rest of this one, if they are tied
            return name != self.name and index is None and not id
        return (name != self.name or arguments.lstrip().startswith("{")) and self._is_whole()

    def _is_whole(self) -> bool:
        try:
            json.loads(self.arguments)
        except (ValueError, RecursionError):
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
        call = self._latest(index, id)
        if call and call.just_named and not name and arguments.lstrip().startswith("{"):
            # Only now can a repeated name be told from a second call of the same tool.
            name, id = call.name, call.id or id
        if call is None or call.ends_before(index, id, name, arguments):
            self.calls.append(call := _DraftCall(index))
        call.just_named = not arguments and (bool(name) or call.just_named)
        call.id = call.id or id
        if name != call.name:  # servers either repeat the name or send it in pieces
            call.name += name
        call.arguments += arguments
        call.extra = piece.get("extra_content") or call.extra

    def _latest(self, index: int | None, id: str) -> _DraftCall | None:
        """The only call that a fragment could continue."""
        numbered = [call for call in self.calls if index is None or call.index in (index, None)]
        same_id = [call for call in numbered if id and call.id == id]
        return (same_id or numbered)[-1] if numbered else None
