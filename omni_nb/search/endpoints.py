"""Embeddings from a server, and choosing an embedder by name."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from omni_nb.core import secrets
from omni_nb.core.errors import OmniError
from omni_nb.search.embedders import Embedder, HashingEmbedder, LocalEmbedder

if TYPE_CHECKING:
    import openai
    from numpy.typing import ArrayLike


def embedder(spec: str | Embedder | None = "local") -> Embedder | None:
    """The embedder that a spec names, or None for search by keyword alone."""
    if isinstance(spec, Embedder):
        return spec
    match str(spec).split(":", 1):
        case ["none" | "None"]:
            return None
        case ["local"]:
            return LocalEmbedder()
        case ["sklearn"]:
            return HashingEmbedder()
        case ["openai", model] if model:
            url = os.environ.get("OPENAI_BASE_URL") or "https://api.openai.com/v1"
            return EndpointEmbedder(model, base_url=url, key_variable="OPENAI_API_KEY")
        case ["ollama", model] if model:
            return EndpointEmbedder(model, base_url=_ollama_url())
        case ["compatible", model] if model:
            if not (url := os.environ.get("OPENAI_BASE_URL", "")):
                raise OmniError(
                    f"{spec} needs an address. Set OPENAI_BASE_URL, or pass "
                    f"omni.EndpointEmbedder({model!r}, base_url=..., api_key=...)."
                )
            return EndpointEmbedder(model, base_url=url, api_key=os.environ.get("OPENAI_API_KEY"))
    raise OmniError(
        f'{spec!r} is not an embedder. Use "local", "sklearn", "none", "openai:MODEL", '
        '"ollama:MODEL", "compatible:MODEL", or an object with .name and .embed(texts).'
    )


class EndpointEmbedder:
    """Any server with OpenAI's embeddings API. It gets only the key that it is given."""

    def __init__(
        self,
        model: str,
        *,
        base_url: str,
        api_key: str | None = None,
        key_variable: str | None = None,
    ) -> None:
        from urllib.parse import urlsplit

        # Two servers may mean different things by one model name.
        self.name = f"{model}@{urlsplit(base_url).netloc.rpartition('@')[2]}"
        self.model = model
        self.base_url = base_url
        self._api_key = api_key
        secrets.remember(api_key or "")
        self._key_variable = key_variable

    def embed(self, texts: Sequence[str], /) -> ArrayLike:
        import openai

        try:
            reply = self._client.embeddings.create(
                model=self.model,
                input=list(texts),
                encoding_format="float",  # not every server has the SDK's default, base64
                timeout=10 + 2 * len(texts),
            )
        except openai.APIError as error:
            # The server's own words are left out, because some servers quote the key.
            reason = getattr(error, "status_code", None) or type(error).__name__
            raise OmniError(
                f"{self.name} gave no embeddings ({reason}). Check that the server is running, "
                "that it has this model, and that the key is right."
            ) from None
        return [item.embedding for item in sorted(reply.data, key=lambda item: item.index)]

    @cached_property
    def _client(self) -> openai.OpenAI:
        import openai

        key = self._api_key
        if not key and self._key_variable and not (key := os.environ.get(self._key_variable)):
            raise OmniError(f'Set {self._key_variable} for {self.name}, or use embedder="local".')
        # Without a key of some kind, the SDK would send OPENAI_API_KEY to this server.
        return openai.OpenAI(base_url=self.base_url, api_key=key or "none", max_retries=1)


def _ollama_url() -> str:
    """OLLAMA_HOST may leave out the scheme and the port."""
    host = (os.environ.get("OLLAMA_HOST") or "localhost").rstrip("/").removesuffix("/v1")
    if "://" not in host:
        host = f"http://{host}" if ":" in host else f"http://{host}:11434"
    return f"{host}/v1"
