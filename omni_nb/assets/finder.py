"""Pickles made with version 0.1.0 look for Match here."""

from omni_nb.registry.search import Match

__all__ = ["Match"]
