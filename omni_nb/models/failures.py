"""From whatever a server said went wrong to an error that names the next step."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from omni_nb.core import secrets
from omni_nb.core.errors import ContextOverflow, ModelError

KEYLESS = 'To run with no key, use the local model: omni.Agent("local"), or --model local.'

_OVERFLOW = re.compile(
    "context_length_exceeded|exceed_context_size_error|maximum context length|input token count"
    "|prompt is too long|Range of input length should be"
)
_LIMIT = re.compile(
    r'(?:"n_ctx": ?|maximum context length is |tokens allowed \(|tokens > |should be \[1, )(\d+)'
)
_PASSING = re.compile("server_error|api_error|rate_limit|overloaded|unavailable|timeout")
_NO_CREDIT = re.compile("insufficient_quota|credit balance is too low|Arrearage")
_BAD_KEY = re.compile("API key not valid|pass a valid API key")  # Gemini's, with status 400
_HINTS = {
    "HTTP 404": "Check the model's name, and base_url=, which usually ends in /v1.",
    "image": "If this model cannot see images, connect with vision=False.",
}


def refusal(
    body: Any, status: int | None, wait: float | None, *, who: str, key: str, hints: dict[str, str]
) -> ModelError:
    """`key` says where the key came from. `hints` holds advice, by a sign in the server's words."""
    detail = body[0] if isinstance(body, list) and body else body
    if isinstance(detail, dict):
        detail = detail.get("error") or detail
    said = detail
    if isinstance(detail, dict):
        said = detail.get("message") or detail.get("detail") or detail
        if status is None and isinstance(detail.get("code"), int):
            status = detail["code"]
    said = quote(said or "no reason given").rstrip(". ")
    message = f"{who} failed{f' with HTTP {status}' if status else ''}: {said}."
    raw = json.dumps(detail)
    if _OVERFLOW.search(raw):
        limit = _LIMIT.search(raw)
        return too_long(message, int(limit[1]) if limit else None)
    if status in (401, 403) or _BAD_KEY.search(raw):
        return ModelError(f"{message} Check {key}. {KEYLESS}")
    if status == 402 or _NO_CREDIT.search(raw):
        return ModelError(f"{message} Add credit to the account. {KEYLESS}")
    retry = bool((status in (408, 409, 429) or status >= 500) if status else _PASSING.search(raw))
    advice = "Try again later." if retry else "Check the model's name and options."
    if retry and wait and wait >= 1:
        advice = f"The server asks you to try again in {wait:,.0f} s."
    signs, known = f"{raw} HTTP {status}", (*hints.items(), *_HINTS.items())
    advice = next((hint for sign, hint in known if sign in signs), advice)
    return ModelError(f"{message} {advice}", retry=retry, wait=wait)


def too_long(message: str, limit: int | None = None) -> ContextOverflow:
    advice = "Give the agent a smaller context_tokens=, or send less."
    return ContextOverflow(f"{message} {advice}", limit=limit)


def quote(said: object, length: int = 600) -> str:
    # Keys are hidden first, because the cut could leave half of one.
    return " ".join(secrets.redact(str(said))[:length].split())


def retry_after(headers: Mapping[str, str]) -> float | None:
    from email.utils import parsedate_to_datetime

    with suppress(KeyError, ValueError):
        return max(0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError):
        return max(0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None
