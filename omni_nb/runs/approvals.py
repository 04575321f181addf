"""Pickles made with version 0.1.0 look for Approval here."""

from omni_nb.panels.approvals import Approval

__all__ = ["Approval"]
