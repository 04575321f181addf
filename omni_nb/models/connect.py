"""From a name such as "openai:gpt-5", or from the environment, to a Model."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from omni_nb.core.errors import OmniError
from omni_nb.core.messages import Json
from omni_nb.core.model import Model
from omni_nb.models.chat import ChatModel
from omni_nb.models.openai_api import KEYLESS, is_openai
from omni_nb.models.responses import ResponsesModel

OPENAI_URL = "https://api.openai.com/v1"
OPENAI_DEFAULT = "gpt-5.4-mini"

# Whole names, since a prefix misleads: gpt-5.4-mini has a smaller window than gpt-5.4, and
# gpt-5-chat-latest than gpt-5. From gpt-5 on, 128,000 tokens of the window are kept for the reply.
_INPUT_LIMITS = {
    r"gpt-5\.[45](-pro)?|gpt-5\.6(-sol|-terra|-luna)?": 922_000,
    r"gpt-6(\.[1-3])?-(astra|sol|terra|luna)": 922_000,
    r"gpt-5(\.[12])?(-mini|-nano|-codex)?|gpt-5\.3-codex|gpt-5\.4-(mini|nano)": 272_000,
    r"gpt-4\.1(-mini|-nano)?": 1_000_000,
    r"o1|o3(-mini)?|o4-mini": 200_000,
    r"gpt-4o(-mini)?": 128_000,
}


def connect(
    model: str | None = None,
    *,
    base_url: str | None = None,
    api_key: str | None = None,
    stream: bool = True,
    reasoning: str | None = None,
    temperature: float | None = None,
    max_tokens: int | None = None,
    timeout: float = 600,
    retries: int = 2,
    vision: bool | None = None,
    extra_body: Json | None = None,
) -> Model:
    """Make a Model from "openai:NAME", "compatible:NAME", "local" or "local:PATH_OR_HUB_NAME".

    With no name, the environment chooses; with nothing set there, it is the local model.
    Nothing is contacted, downloaded or started before the first run.
    """
    given = {
        "base_url": base_url,
        "api_key": api_key and api_key.strip(),
        "stream": stream,
        "reasoning": reasoning,
        "temperature": temperature,
        "max_tokens": max_tokens,
        "timeout": timeout,
        "retries": retries,
        "vision": vision,
        "extra_body": extra_body,
    }
    options = {name: value for name, value in given.items() if value is not None}
    if model is None:
        model, options = _from_environment(options)
    prefix, _, name = str(model).partition(":")
    if prefix not in PROVIDERS or not (name or prefix == "local"):
        raise OmniError(
            f"{model!r} does not name a model. Write PROVIDER:NAME, such as "
            f'"openai:{OPENAI_DEFAULT}". The providers are {", ".join(PROVIDERS)}.'
        )
    return PROVIDERS[prefix](name, **options)


def _setting(name: str) -> str:
    return os.environ.get(name, "").strip()


def _from_environment(options: Json) -> tuple[str, Json]:
    name, url = _setting("OPENAI_MODEL"), options.get("base_url") or _setting("OPENAI_BASE_URL")
    if not (name or url or options.get("api_key") or _setting("OPENAI_API_KEY")):
        # Other programs use these names too, so one or two of them prove nothing.
        if not all(map(_setting, ("API_KEY", "BASE_URL", "MODEL"))):
            return "local", options
        name, url = _setting("MODEL"), _setting("BASE_URL")
        options = options | {"base_url": url} | _key_from("API_KEY")
    if effort := _setting("OPENAI_REASONING_EFFORT"):
        options = {"reasoning": effort.lower()} | options
    if name.partition(":")[0] in PROVIDERS:
        return name, options
    prefix = "openai" if not url or (_is_address(url) and is_openai(url)) else "compatible"
    return f"{prefix}:{name or OPENAI_DEFAULT}", options


def _is_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _key_from(variable: str) -> Json:
    return {"api_key": _setting(variable), "key_variable": variable}


def _endpoint(options: Json, default_url: str) -> Json:
    """The options with an address and a key."""
    usual_url = _setting("OPENAI_BASE_URL") or default_url
    url = options.get("base_url") or usual_url
    if not _is_address(url):
        raise OmniError(
            f"The server's address is {repr(url) if url else 'missing'}. Set base_url= or "
            'OPENAI_BASE_URL to one such as "http://localhost:8000/v1".'
        )
    # The environment's key belongs to the environment's server; another address does not get it.
    theirs = url.rstrip("/") == usual_url.rstrip("/") or is_openai(url)
    key = _key_from("OPENAI_API_KEY") if theirs and "api_key" not in options else {}
    options = options | key | {"base_url": url}
    source = options.get("key_variable", "api_key=")
    if is_openai(url) and not options["api_key"]:
        raise OmniError(f"OpenAI needs a key. Set OPENAI_API_KEY, or pass api_key=. {KEYLESS}")
    if not all("!" <= character <= "~" for character in options.get("api_key", "")):
        raise OmniError(f"{source} holds a space or an unusual character. Copy the key again.")
    return options


def _openai(name: str, **options: Any) -> Model:
    family = re.sub(r"-\d{4}-\d\d-\d\d$", "", name)
    known = (size for names, size in _INPUT_LIMITS.items() if re.fullmatch(names, family))
    options = _endpoint(options, OPENAI_URL) | {"context_tokens": next(known, None)}
    return ResponsesModel(f"openai:{name}", name, **options)


def _compatible(name: str, **options: Any) -> Model:
    return ChatModel(f"compatible:{name}", name, **_endpoint(options, ""))


def _local(name: str, **options: Any) -> Model:
    from omni_nb.models.local.model import LocalModel

    return LocalModel(name, **options)


PROVIDERS: dict[str, Callable[..., Model]] = {
    "openai": _openai,
    "compatible": _compatible,
    "local": _local,
}
