"""The errors that users see. Each message names the next step."""

from __future__ import annotations

import importlib.util
from typing import Any


class OmniError(Exception):
    """A model or configuration failure. `run` holds what was done before it, if a run had begun."""

    run: Any = None

    def _render_traceback_(self) -> list[str]:
        # IPython shows this in place of a stack of our own frames.
        return [f"\x1b[31m{type(self).__name__}\x1b[0m: {self}"]


class ModelError(OmniError):
    """The model gave no usable reply."""

    def __init__(self, message: str, *, retry: bool = False, wait: float | None = None) -> None:
        super().__init__(message)
        self.retry = retry
        self.wait = wait  # seconds, when the server said how long


class ContextOverflow(ModelError):
    """A request is larger than the context window. `limit` is the server's, if it gave one."""

    def __init__(self, message: str, *, limit: int | None = None) -> None:
        super().__init__(message)
        self.limit = limit


class ToolError(Exception):
    """A tool's failure, worded for the model, which gets the message and nothing else."""


def require(module: str, extra: str, purpose: str) -> None:
    """Fail with the install command unless an optional dependency is there."""
    if importlib.util.find_spec(module) is None:
        raise OmniError(
            f"{purpose} needs {module}, which is not installed. Install omni-nb again with the "
            f'[{extra}] or [all] extra, for example `pip install ".[all]"` in a checkout.'
        )
