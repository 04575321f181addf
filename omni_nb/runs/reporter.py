"""Telling the user what memory is doing in the background, and logs and traces what happens."""

from __future__ import annotations

import logging
import os
import weakref
from typing import Any, Protocol

from omni_nb.core import events as e
from omni_nb.core.threads import engine
from omni_nb.search.documents import IndexNotice, IndexProgress
from omni_nb.trace.export import EnvironmentTracing
from omni_nb.trace.logs import log_event
from omni_nb.turn.state import Turn
from omni_nb.turn.writer import Listener

LONG_WORK = 200  # messages to embed


class _Conversation(Protocol):
    running: Turn | None
    store: Any
    hooks: tuple[Listener, ...]
    watchers: list[Listener]


class Reporter:
    """News goes into the turn that is running, if one is. It is called from any thread."""

    def __init__(self, conversation: _Conversation) -> None:
        self._conversation = weakref.ref(conversation)
        self.bar: Any = None  # set while a user waits for a search
        conversation.store.listeners.add(self)
        # Watchers hear each event once, however deep the agent that it comes from.
        if log_event not in conversation.watchers:  # a fork's are its second conversation's too
            conversation.watchers.extend([log_event, EnvironmentTracing(conversation.hooks)])

    def __call__(self, news: IndexProgress | IndexNotice) -> None:
        if isinstance(news, IndexNotice):
            self.notify(news.text)
        elif (bar := self.bar) is not None:
            bar.total = news.total
            bar.update(news.done - bar.n)
        elif news.stage == "finished" or news.total >= LONG_WORK:
            engine().call_soon_threadsafe(self._show, news)

    def notify(self, text: str) -> None:
        engine().call_soon_threadsafe(self._show, IndexNotice(text))

    def _show(self, news: IndexProgress | IndexNotice) -> None:
        conversation = self._conversation()
        turn = conversation.running if conversation else None
        if isinstance(news, IndexNotice):
            (turn.writer.notice if turn else logging.getLogger("omni_nb").warning)(news.text)
        elif turn and news.stage != "finished":
            turn.report(f"Embedding {news.total:,} messages", news.done / news.total)
        elif turn and news.done:
            embedded = e.Embedded(model=news.model, count=news.done, seconds=news.seconds)
            turn.writer.emit(embedded, os.urandom(8).hex())
