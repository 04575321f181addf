"""Agents by name: from Python code, from a TOML file, or a preset."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from omni_nb.agent import Agent
from omni_nb.config.building import Builder, Overrides
from omni_nb.config.tables import PRESETS, Table, read_tables
from omni_nb.core.errors import OmniError

__all__ = ["Maker", "Overrides", "read_tables"]


@dataclass(frozen=True)
class Maker:
    """Each call makes an Agent with no history. It holds only names, so it can be pickled."""

    target: str | None = None  # MODULE:NAME, FILE.py:NAME, a preset, or a name in the config
    config: Path | None = None
    overrides: Overrides = field(default_factory=Overrides)
    folder: Path = field(default_factory=Path.cwd)

    def __call__(self, **changes: Any) -> Agent:
        builder, name = _resolved(self)
        return builder.agent(name, changes)


@cache
def _resolved(maker: Maker) -> tuple[Builder, str]:
    """Without a config, it is as if there were one with a single agent."""
    target, config = maker.target, maker.config
    if config is None:
        return Builder({"": _table_for(target)}, maker.folder, maker.overrides), ""
    builder = _builder(config, maker.overrides)
    names = list(builder.tables)
    if target in names or (target is None and len(names) == 1):
        return builder, target or names[0]
    problem = "several agents" if target is None else f"no agent {target!r}"
    raise OmniError(f"{config} has {problem}. Name one, as with --agent: {', '.join(names)}.")


@cache
def _builder(config: Path, overrides: Overrides) -> Builder:
    return Builder(read_tables(config), config.parent, overrides, config)


def _table_for(target: str | None) -> Table:
    if target is None or target in PRESETS:
        return Table.model_validate({"preset": target})
    if ":" not in target and not target.endswith(".py"):
        raise OmniError(
            f"{target!r} does not name an agent. Write MODULE:NAME or FILE.py:NAME, add --config, "
            f"or use a preset: {', '.join(PRESETS)}."
        )
    return Table.model_validate({"from": target})
