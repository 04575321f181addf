"""MCP servers as assets. Only `connection` imports the SDK, when a server is first needed."""

from omni_nb.assets.mcp.saved import load_mcp
from omni_nb.assets.mcp.source import MCP

__all__ = ["MCP", "load_mcp"]
