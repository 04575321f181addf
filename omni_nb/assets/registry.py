"""An agent's assets, under names that every provider accepts."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from omni_nb.assets.function import tool
from omni_nb.core.asset import Asset, Source
from omni_nb.core.errors import OmniError
from omni_nb.core.messages import ToolSpec

NAME_LENGTH = 64


@dataclass(eq=False)
class Entry:
    asset: Asset
    spec: ToolSpec
    folded_in: str = ""  # the entry that has this one among its members
    is_on: bool = True


@dataclass(frozen=True)
class Match:
    name: str
    score: float


class Registry:
    def __init__(self, assets: Iterable[Any] = (), *, embedder: Any = "local") -> None:
        if not isinstance(assets, Iterable) or isinstance(assets, str | dict):
            raise OmniError("assets= takes a list, such as assets=[my_function].")
        self._entries: dict[str, Entry] = {}
        self._sources: dict[Source, tuple[str, Sequence[Asset]]] = {}
        self._given: list[Any] = []
        self._version = 0  # goes up with every change
        for asset in assets:
            self.add(asset)

    def add(self, given: Any) -> None:
        self._given.append(given)
        self._add(given, "")

    def _add(self, given: Any, folded_in: str) -> None:
        self._version += 1
        if isinstance(given, Source):
            self._sources[given] = folded_in, ()
            return
        if hasattr(given, "_as_asset"):
            given = given._as_asset()
        if not isinstance(given, Asset) and not callable(given):
            raise OmniError(
                f"{given!r:.80} is not an asset. Pass a function itself, without calling it."
            )
        asset = given if isinstance(given, Asset) else tool(given)
        name = self._free_name(asset.name)
        spec = ToolSpec(name, asset.description, asset.parameters, asset.examples)
        self._entries[name] = Entry(asset, spec, folded_in)
        for member in asset.members:
            self._add(member, name)

    def _free_name(self, name: str) -> str:
        allowed = re.sub(r"[^A-Za-z0-9_-]", "_", name)
        suffixes = itertools.chain([""], (f"_{number}" for number in itertools.count(2)))
        names = (allowed[: NAME_LENGTH - len(suffix)] + suffix for suffix in suffixes)
        return next(name for name in names if name not in self._entries)

    async def _refresh(self, notice: Callable[[str], None]) -> None:
        """Take in what the sources offer now. Called on the engine before each step."""
        for source, (folded_in, had) in list(self._sources.items()):
            if (has := await source.assets(notice)) is not had:
                self._entries = {n: x for n, x in self._entries.items() if x.asset not in had}
                self._sources[source] = folded_in, has
                self._version += 1
                for asset in has:
                    self._add(asset, folded_in)

    def _search(self, query: str, k: int, allowed: Callable[[str], bool]) -> list[Match]:
        """The best entries that are on and not folded. It blocks, so not for the engine."""
        words = set(re.findall(r"[a-z0-9]+", query.lower()))
        scores = {
            name: len(words & set(re.findall(r"[a-z0-9]+", f"{name} {x.spec.description}".lower())))
            for name, x in self._entries.items()
            if x.is_on and not x.folded_in and allowed(name)
        }
        best = sorted(scores, key=lambda name: -scores[name])[:k]
        return [Match(name, scores[name]) for name in best if scores[name]]

    def _copy(self, embedder: Any) -> Registry:
        """For a fork: the same assets, with changes from here on apart."""
        return Registry(self._given, embedder=embedder)

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def __len__(self) -> int:
        return len(self._entries)
