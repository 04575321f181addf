"""Agents on other servers, reached over the Agent2Agent (A2A) protocol."""

from omni_nb.assets.remote.source import RemoteAgent

__all__ = ["RemoteAgent"]
