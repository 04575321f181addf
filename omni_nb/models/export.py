"""A conversation in a provider's own format, for use with its SDK."""

from __future__ import annotations

import json
from dataclasses import replace

from omni_nb.core.errors import OmniError
from omni_nb.core.messages import Json, Message, Request
from omni_nb.core.model import Model
from omni_nb.models.providers import PROVIDERS, Provider

_CONVERSATION = ("system", "instructions", "messages", "input", "tools")


def exported(request: Request, to: str | Model) -> Json:
    last = request.messages[-1:]
    # A turn that waits for approval ends in calls, and no provider takes a call with no result.
    owed = [call for message in last for call in message.calls]
    results = (Message("tool", "Not run.", call_id=call.id, is_error=True) for call in owed)
    request = replace(request, messages=(*request.messages, *results))
    body = json.loads((to if isinstance(to, Model) else _writer(to)).encode(request))
    return {name: body[name] for name in _CONVERSATION if name in body}


def _writer(to: str) -> Model:
    """A model that only encodes, and so needs no key."""
    prefix, _, name = str(to).partition(":")
    if not isinstance(provider := PROVIDERS.get(prefix), Provider):
        known = (name for name, each in PROVIDERS.items() if isinstance(each, Provider))
        raise OmniError(f"export() takes a Model, or one of: {', '.join(known)}.")
    name = name or {"anthropic": "claude"}.get(prefix, "")
    vision = provider.defaults.get("vision", True)
    return provider.protocol(f"{prefix}:{name}", name, base_url=provider.url, vision=vision)
