"""The API keys that this process knows, so that none is written down or handed on."""

from __future__ import annotations

import os
import re

MASK = "[key hidden]"
_VARIABLE = re.compile(r"(^|_)(API_?KEY|TOKEN|SECRET(_ACCESS)?(_KEY)?|PASSWORD)$")
_known: frozenset[str] = frozenset()


def remember(key: str) -> None:
    global _known
    # Keyless servers are given words such as "ollama", and hiding those would garble plain text.
    if len(key) >= 16 or (len(key) >= 8 and not key.isalpha() and not key.isdigit()):
        _known = _known | {key}


def remember_environment() -> None:
    for name, value in os.environ.items():
        if name.endswith(("API_KEY", "API_TOKEN")) or name == "HF_TOKEN":
            remember(value.strip())


def redact(text: str) -> str:
    for key in _known:
        text = text.replace(key, MASK)
    return text


class Redactor:
    """Redacts a stream, holding back what could be the start of a key that is split."""

    held = ""

    def feed(self, piece: str) -> str:
        if not _known:
            return piece
        text = redact(self.held + piece)
        end = len(text)
        for key in _known:
            at = text.find(key[0], max(len(text) - len(key), 0))
            while at >= 0 and not key.startswith(text[at:]):
                at = text.find(key[0], at + 1)
            end = min(end, at) if at >= 0 else end
        self.held = text[end:]
        return text[:end]


def child_environment() -> dict[str, str]:
    """This process's environment without its keys."""
    return {
        name: value
        for name, value in os.environ.items()
        if not _VARIABLE.search(name.upper()) and redact(value) == value
    }
