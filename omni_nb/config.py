"""Agents by name."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from omni_nb.agent import Agent
from omni_nb.models.connect import connect


@dataclass(frozen=True)
class Maker:
    agent: str | None = None
    config: Path | None = None
    model: str | None = None
    base_url: str | None = None
    reasoning: str | None = None

    def __call__(self, **changes: Any) -> Agent:
        model = connect(self.model, base_url=self.base_url, reasoning=self.reasoning)
        return Agent(**{"model": model} | changes)
