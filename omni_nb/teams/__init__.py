"""Agents that work together, and a few ready-made ones.

A team is an Agent that follows a plan in place of a model, so it runs, draws, stops, asks for
approval and re-runs as any other does.
"""

from omni_nb.teams.plans import handoff, parallel, router, sequence
from omni_nb.teams.presets import analyst, assistant, researcher

__all__ = ["analyst", "assistant", "handoff", "parallel", "researcher", "router", "sequence"]
