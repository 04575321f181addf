"""Checks on what a user passes to an Agent, made before anything runs."""

from __future__ import annotations

import inspect
import logging
from difflib import get_close_matches
from typing import get_args

from omni_nb.context.summaries import EXTRACTIVE
from omni_nb.core.errors import OmniError
from omni_nb.core.model import Model
from omni_nb.journal.replay import Mode, read_recording
from omni_nb.memory.archive import Archive, EmbeddedArchive
from omni_nb.models.connect import connect
from omni_nb.registry.selection import Discovery
from omni_nb.search.embedders import Embedder
from omni_nb.turn.state import Settings


def checked_mode(mode: Mode) -> Mode:
    if mode not in get_args(Mode):
        raise OmniError(
            f'replay={mode!r} is not a mode. Use "auto", "frozen" or "off"; or give the Agent the '
            "Path of a recording."
        )
    return mode


def checked_prompt(prompt: str) -> str:
    if not isinstance(prompt, str):
        raise OmniError(
            f"The prompt must be text, not {type(prompt).__name__}. To let the model work on an "
            "object, use agent.share(name=value)."
        )
    if not prompt.strip():
        raise OmniError("The prompt is empty. Say what the agent should do.")
    return prompt


def chosen_distiller(distiller: str | Model | None, own: Model) -> Model | None:
    if distiller == EXTRACTIVE:
        return None
    return connect(distiller) if isinstance(distiller, str) else distiller or own


def chosen_archive(archive: str | Archive | None, embedder: Embedder | None) -> Archive | None:
    if not isinstance(archive, str | Archive | None):
        raise OmniError("archive= takes a name, or omni.MemOS(url, user_id=...).")
    return EmbeddedArchive(archive, embedder) if isinstance(archive, str) else archive


def warn_of_misspelt_names(settings: Settings) -> None:
    """A typo would leave a tool unguarded. It is no error: such a tool may come later."""
    for name in settings.rules.unsafe_names:
        known = settings.kit.registry._entries
        if name not in known and (meant := get_close_matches(name, known, n=1, cutoff=0.8)):
            message = "policies.unsafe(%r) matches no tool so far. Did you mean %r?"
            logging.getLogger("omni_nb").warning(message, name, meant[0])


def check_settings(settings: Settings) -> None:
    if not (isinstance(settings.instructions, str) and isinstance(settings.name, str)):
        raise OmniError("name= and instructions= take text.")
    if not (callable(settings.approver) or settings.approver in ("ask", "defer")):
        raise OmniError('approver= takes "ask", "defer", or a function that is given the call.')
    if not all(callable(h) and not inspect.iscoroutinefunction(h) for h in settings.hooks):
        raise OmniError("hooks= takes plain functions of one event. For async code, use astream.")
    if not isinstance(settings.distiller, Model | None):
        raise OmniError('distiller= takes a model, the name of one, or "extractive".')
    if settings.discovery not in get_args(Discovery):
        raise OmniError(f'discovery={settings.discovery!r}? Use "auto", "static" or "search".')
    if settings.recording:
        read_recording(settings.recording)
    budget = 1 if settings.context_tokens is None else settings.context_tokens
    for option, value in (("max_steps", settings.max_steps), ("context_tokens", budget)):
        if not isinstance(value, int) or value < 1:
            raise OmniError(f"{option}= takes a whole number of 1 or more, not {value!r}.")
