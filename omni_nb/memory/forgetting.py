"""Forgetting: the one change that is ever made to the past."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from omni_nb.context.quotes import FORGOTTEN, READING_TOOLS, handle
from omni_nb.context.words import COMMON_WORDS
from omni_nb.core import events as e
from omni_nb.core.messages import Message, Result
from omni_nb.core.tokens import to_json
from omni_nb.journal import codec, queries
from omni_nb.memory.store import MessageStore, hit_of

SHORTEST_SOUGHT = 12  # characters; a shorter text, such as "yes", is also part of other messages
_STRUCTURE = {"session", "trace", "turn", "agent", "span", "parent", "previous", "line", "origin"}

Redo = Callable[[e.Distilled], str | None]


def erase(store: MessageStore, target: e.Said, redo: Redo = lambda distilled: None) -> None:
    """Remove a message from every event that holds or quotes it, then from the index.

    Summaries made from it are emptied, unless `redo` gives a new one.
    """
    hit, journal, session = hit_of(target), store.journal, store.session
    assert hit
    same_place = queries.messages_numbered(journal, session, target.number, target.number)
    copies = [x for x in same_place if (other := hit_of(x)) and other.text == hit.text]  # replays
    eraser = _Eraser(target, hit.text, copies, redo)

    suspects = {event.seq: event for event in copies}
    for needle in (*eraser.mentions, *(text[:200] for text in eraser.sought)):
        suspects |= {
            event.seq: event for event in queries.events_containing(journal, session, needle)
        }
    for copy in copies:
        suspects |= {event.seq: event for event in journal.of_turn(copy.trace) if copy.trace}
    # The last two hold copies that are cut up in ways that cannot be searched for.
    kinds: dict[type[e.Event], str] = {e.Distilled: "", e.EpochStarted: "", e.ContextEdited: ""}
    kinds |= {e.ModelStarted: '"adapted":', e.TurnStarted: '"not_undone":'}
    for kind, having in kinds.items():
        suspects |= {
            x.seq: x for x in queries.events_after(journal, kind, session, eraser.first, having)
        }

    cleaned = ((event, eraser.clean(event)) for _, event in sorted(suspects.items()))
    changed = [new for old, new in cleaned if new != old]
    targets = tuple(event.seq for event in changed if isinstance(event, e.Said))
    journal.rewrite(changed, e.Forgotten(session=session, targets=targets))
    store.index.forget(targets)


class _Eraser:
    def __init__(self, target: e.Said, text: str, copies: list[e.Event], redo: Redo) -> None:
        self.sought = [form for form in _forms(target, text) if len(form) >= SHORTEST_SOUGHT]
        self.mentions = tuple(f"[{handle(target.number)}{end}" for end in " ]")  # a quote's start
        self.first = copies[0].seq
        self._seqs, self._redo = {copy.seq for copy in copies}, redo
        self._replies = {x.span[:12] for x in copies if isinstance(x, e.ModelFinished)}
        self._words = _telling_words(text)
        self._summarised = False

    def clean(self, event: e.Event) -> e.Event:
        """Events must come in order."""
        event = self._emptied(event) if event.seq in self._seqs else self._unquoted(event)
        if not self.sought:
            return event
        data = self._without_text(json.loads(codec.encode(event)[0]))
        return codec.decode(event.seq, type(event).__name__, json.dumps(data))

    def _emptied(self, event: e.Event) -> e.Event:
        match event:
            case e.Remembered():
                return replace(event, text=FORGOTTEN, speaker="", id=None, key="")
            case e.ToolFinished():
                return replace(event, result=Result(FORGOTTEN), remark="", key="")
            case e.ModelFinished():  # its calls stay, so that their results still answer something
                calls = tuple(replace(call, arguments="{}") for call in event.message.calls)
                return replace(event, message=Message("assistant", FORGOTTEN, calls=calls), key="")
            case e.TurnStarted():
                return replace(event, message=Message("user", FORGOTTEN), prompt="")
            case e.MessageSent():
                return replace(event, message=Message("user", FORGOTTEN))
        return event

    def _unquoted(self, event: e.Event) -> e.Event:
        match event:
            case e.Recalled():
                return replace(event, text=self._other_quotes(event.text), key="")
            case e.ToolFinished() if event.name in READING_TOOLS and any(
                mention in event.result.text for mention in self.mentions
            ):
                return replace(event, result=Result(FORGOTTEN), key="")
            case e.ModelStarted() if event.seq > self.first:
                return replace(event, adapted=None)
            case e.ToolStarted() if event.span[:12] in self._replies:
                return replace(event, arguments={})
            case e.Decided() if event.span[:12] in self._replies:
                decision = replace(event.decision, arguments=None)
                return replace(event, arguments={}, decision=decision)
            case e.ApprovalRequested() if event.span[:12] in self._replies:
                return replace(event, arguments={}, repeat=None)
            case e.TurnStarted() if self._replies and event.seq > self.first:
                return replace(event, not_undone=tuple(map(self._other_call, event.not_undone)))
            case e.ContextEdited() if event.seq > self.first:
                return replace(event, text=self._other_lines(event.text))
            case e.Distilled() | e.EpochStarted() if event.seq > self.first:
                return self._without_summary(event)
        return event

    def _without_summary(self, event: e.Distilled | e.EpochStarted) -> e.Event:
        event = replace(event, working_context=self._other_lines(event.working_context))
        if isinstance(event, e.Distilled):
            self._summarised = self._summarised or not self._seqs.isdisjoint(event.evicted)
        if not self._summarised:
            return event
        if isinstance(event, e.EpochStarted):
            return replace(event, archival_memory_summary="")
        summary = self._redo(event)
        why = "a message was forgotten, so the summary was " + ("redone" if summary else "removed")
        return replace(
            event, archival_memory_summary=summary or "", by="extractive", why=why, key=""
        )

    def _other_quotes(self, text: str) -> str:
        return "\n".join(line for line in text.split("\n") if not line.startswith(self.mentions))

    def _other_call(self, call: str) -> str:
        name, _, arguments = call.partition("(")
        return call if self._words.isdisjoint(_telling_words(arguments)) else f"{name}()"

    def _other_lines(self, text: str) -> str:
        """Notes put things in other words, so any line that shares a telling word goes."""
        lines = self._other_quotes(text).split("\n")
        return "\n".join(line for line in lines if self._words.isdisjoint(_telling_words(line)))

    def _without_text(self, value: Any) -> Any:
        if isinstance(value, str):
            for text in self.sought:  # a call's arguments hold it as JSON
                value = value.replace(text, FORGOTTEN).replace(to_json(text)[1:-1], FORGOTTEN)
            return value
        if isinstance(value, list):
            return [self._without_text(each) for each in value]
        if isinstance(value, dict):
            return {k: v if k in _STRUCTURE else self._without_text(v) for k, v in value.items()}
        return value


def _forms(target: e.Said, text: str) -> list[str]:
    """The ways in which other events may hold all of a message."""
    match target:
        case e.ModelFinished():
            return [target.message.text]
        case e.ToolFinished() if target.result.whole:
            return [text, target.result.text]
    return [text]


def _telling_words(text: str) -> set[str]:
    words = re.findall(r"(?=([\u3400-\u9fff]{2}))|\b(\w{3,}|\d+)\b", text.lower())
    return {pair or word for pair, word in words} - COMMON_WORDS - {"user"}
