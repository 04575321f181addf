"""LLM agents that behave like a notebook cell, and that you can see into."""

from importlib import import_module

__version__ = "0.1.0"

TYPE_CHECKING = False  # type checkers take this name as true, and `typing` is slow to import
if TYPE_CHECKING:
    from typing import Any

    from omni_nb.agent import Agent, ask
    from omni_nb.assets.command import Command
    from omni_nb.assets.function import Tool, tool
    from omni_nb.assets.mcp import MCP, load_mcp
    from omni_nb.assets.remote import RemoteAgent
    from omni_nb.assets.skills import Skill, load_skills
    from omni_nb.assets.toolbox import Toolbox
    from omni_nb.core.calls import Call, Decision
    from omni_nb.core.errors import ModelError, OmniError
    from omni_nb.core.messages import Message, Reply, Request, ToolCall, ToolSpec, Usage
    from omni_nb.core.model import Model
    from omni_nb.core.sending import Deltas
    from omni_nb.goals import research
    from omni_nb.memory.archive import MemOS
    from omni_nb.models.connect import connect, register_provider
    from omni_nb.registry.registry import Registry
    from omni_nb.runs.run import Run
    from omni_nb.search.endpoints import EndpointEmbedder
    from omni_nb.trace.export import trace_to

__all__ = [
    "MCP",
    "Agent",
    "Call",
    "Command",
    "Decision",
    "Deltas",
    "EndpointEmbedder",
    "MemOS",
    "Message",
    "Model",
    "ModelError",
    "OmniError",
    "Registry",
    "RemoteAgent",
    "Reply",
    "Request",
    "Run",
    "Skill",
    "Tool",
    "ToolCall",
    "ToolSpec",
    "Toolbox",
    "Usage",
    "ask",
    "connect",
    "load_mcp",
    "load_skills",
    "register_provider",
    "research",
    "tool",
    "trace_to",
]

_HOMES = {
    "Agent": "agent",
    "Call": "core.calls",
    "Command": "assets.command",
    "Decision": "core.calls",
    "Deltas": "core.sending",
    "EndpointEmbedder": "search.endpoints",
    "MCP": "assets.mcp",
    "MemOS": "memory.archive",
    "Message": "core.messages",
    "Model": "core.model",
    "ModelError": "core.errors",
    "OmniError": "core.errors",
    "Registry": "registry.registry",
    "RemoteAgent": "assets.remote",
    "Reply": "core.messages",
    "Request": "core.messages",
    "Run": "runs.run",
    "Skill": "assets.skills",
    "Tool": "assets.function",
    "ToolCall": "core.messages",
    "ToolSpec": "core.messages",
    "Toolbox": "assets.toolbox",
    "Usage": "core.messages",
    "ask": "agent",
    "connect": "models.connect",
    "load_mcp": "assets.mcp",
    "load_skills": "assets.skills",
    "register_provider": "models.connect",
    "research": "goals",
    "tool": "assets.function",
    "trace_to": "trace.export",
}
_MODULES = ("evals", "events", "policies", "serve", "teams", "testing", "toolkit")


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
