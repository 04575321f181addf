"""An agent's assets, under names that every provider accepts."""

from __future__ import annotations

import difflib
import itertools
import re
from collections.abc import Iterable
from typing import Any

from omni_nb.assets.function import tool
from omni_nb.core.asset import Asset
from omni_nb.core.errors import OmniError, ToolError
from omni_nb.core.messages import ToolSpec

NAME_LENGTH = 64


class Registry:
    def __init__(self, assets: Iterable[Any] = ()) -> None:
        if not isinstance(assets, Iterable) or isinstance(assets, str | dict):
            raise OmniError("assets= takes a list, such as assets=[my_function].")
        self._assets: dict[str, Asset] = {}
        self.specs: tuple[ToolSpec, ...] = ()
        for asset in assets:
            self.add(asset)

    def add(self, given: Any) -> None:
        if not isinstance(given, Asset) and not callable(given):
            raise OmniError(
                f"{given!r:.80} is not an asset. Pass a function itself, without calling it."
            )
        asset = given if isinstance(given, Asset) else tool(given)
        name = self._free_name(asset.name)
        self._assets[name] = asset
        self.specs += (ToolSpec(name, asset.description, asset.parameters, asset.examples),)

    def _free_name(self, name: str) -> str:
        allowed = re.sub(r"[^A-Za-z0-9_-]", "_", name)
        suffixes = itertools.chain([""], (f"_{number}" for number in itertools.count(2)))
        names = (allowed[: NAME_LENGTH - len(suffix)] + suffix for suffix in suffixes)
        return next(name for name in names if name not in self._assets)

    @property
    def assets(self) -> list[Asset]:
        return list(self._assets.values())

    def __contains__(self, name: str) -> bool:
        return name in self._assets

    def find(self, name: str) -> Asset:
        if name not in self._assets:
            nearest = difflib.get_close_matches(name[:100], self._assets, n=20, cutoff=0)
            offer = f"Use one of: {', '.join(nearest)}." if nearest else "Answer without tools."
            raise ToolError(f"There is no tool named {name!r:.100}. {offer}")
        return self._assets[name]
