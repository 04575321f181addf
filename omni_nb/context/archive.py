"""Pickles made with version 0.1.0 look for MemOS here."""

from omni_nb.memory.archive import MemOS

__all__ = ["MemOS"]
