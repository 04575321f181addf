"""LLM agents that behave like a notebook cell, and that you can see into."""

from importlib import import_module

__version__ = "0.1.0"

TYPE_CHECKING = False  # type checkers take this name as true, and `typing` is slow to import
if TYPE_CHECKING:
    from typing import Any

    from omni_nb.agent import Agent, ask
    from omni_nb.assets.function import Tool, tool
    from omni_nb.context.archive import MemOS
    from omni_nb.core.calls import Decision
    from omni_nb.core.errors import OmniError
    from omni_nb.models.connect import connect
    from omni_nb.runs.run import Run
    from omni_nb.search.endpoints import EndpointEmbedder

__all__ = [
    "Agent",
    "Decision",
    "EndpointEmbedder",
    "MemOS",
    "OmniError",
    "Run",
    "Tool",
    "ask",
    "connect",
    "tool",
]

_HOMES = {
    "Agent": "agent",
    "Decision": "core.calls",
    "EndpointEmbedder": "search.endpoints",
    "MemOS": "context.archive",
    "OmniError": "core.errors",
    "Run": "runs.run",
    "Tool": "assets.function",
    "ask": "agent",
    "connect": "models.connect",
    "tool": "assets.function",
}
_MODULES = ("events", "policies", "testing", "toolkit")


def __getattr__(name: str) -> "Any":
    if name in _MODULES:
        return import_module(f"omni_nb.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'omni_nb' has no attribute {name!r}")
    return getattr(import_module(f"omni_nb.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, *_MODULES]


def load_ipython_extension(shell: "Any") -> None:
    """`%load_ext omni_nb` adds the `%%agent` magic."""
    import_module("omni_nb.notebook.magic").register(shell)
