"""Every asset that an agent has, and the search that finds them."""

from __future__ import annotations

import asyncio
import difflib
import logging
import numbers
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, get_args

from omni_nb.core.asset import Source
from omni_nb.core.errors import OmniError
from omni_nb.core.threads import engine, on_engine_thread
from omni_nb.registry.entry import Checked, Entry
from omni_nb.registry.index.cards import FusionName
from omni_nb.registry.search import Finder, LazyIndex, Match
from omni_nb.registry.table import Holdings
from omni_nb.search.documents import Notice, Progress, Report
from omni_nb.search.endpoints import embedder as chosen_embedder
from omni_nb.views.drawn import Surface
from omni_nb.views.text import count

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["Entry", "Registry"]


class Registry:
    """Assets that can be searched and changed at any time, and that agents can share.

    Args:
        embedder: As for `Agent`. "none" searches by keyword alone.
        fusion: How keywords and vectors combine: "weighted" by score, or "rrf" by rank.
    """

    def __init__(
        self,
        assets: Iterable[Any] = (),
        *,
        embedder: Any = "local",
        fusion: FusionName = "weighted",
    ) -> None:
        if not isinstance(assets, Iterable) or isinstance(assets, str | dict):
            raise OmniError("assets= takes a list, such as assets=[my_function].")
        if fusion not in get_args(FusionName):
            raise OmniError(f'fusion={fusion!r:.40} is not known. Use "weighted" or "rrf".')
        holdings = assets._holdings.copy() if isinstance(assets, Registry) else Holdings()
        for given in () if isinstance(assets, Registry) else assets:
            holdings.add(Checked.of(given))
        self._finder = Finder(holdings, LazyIndex(chosen_embedder(embedder)), fusion)
        # Those of the agents whose widgets show this registry.
        self._surfaces = weakref.WeakValueDictionary[int, Surface]()

    def search(self, query: str, k: int = 5) -> list[Match]:
        """The best matches, each with `.name`, `.score`, `.keyword_rank` and `.vector_rank`."""
        if not isinstance(query, str) or not isinstance(k, numbers.Integral):
            raise OmniError("search takes some words, and k as a whole number.")
        self._catch_up()
        with _progress_bar() as report:
            found = self._finder.search(query, int(k), None, report)
        label = self._holdings.label
        return [Match(label(entry), x.score, x.keyword_rank, x.vector_rank) for entry, x in found]

    def add(self, *assets: Any) -> None:
        """Each takes the place of any asset with the same name, kind and source."""
        checked = [Checked.of(given) for given in assets]
        with self._changing() as holdings:
            for new in checked:
                holdings.add(new, replacing=True)

    def replace(self, old: Any, new: Any) -> None:
        """Put `new` in the place of `old`, which is given as for `remove`."""
        checked, target = Checked.of(new), self._find(old)
        with self._changing() as holdings:
            if isinstance(target, Source):
                folded_in = holdings.sources[target][0]
                holdings.drop_source(target)
                holdings.add(checked, folded_in)
            else:
                holdings.replace(target, checked)

    def remove(self, asset: Any) -> None:
        """Take out an asset, toolbox or server. Give its name, or the object that was added."""
        target = self._find(asset)
        with self._changing() as holdings:
            holdings.drop_source(target) if isinstance(target, Source) else holdings.remove(target)

    def disable(self, asset: Any) -> None:
        """Keep an asset, but let no model see, find or call it. It is given as for `remove`."""
        self._switch(asset, False)

    def enable(self, asset: Any) -> None:
        self._switch(asset, True)

    def duplicates(self) -> list[tuple[str, str, float]]:
        """Pairs that a model could confuse, with their similarity. The most alike come first."""
        self._catch_up()
        with _progress_bar() as report:
            pairs = self._finder.duplicates(report)
        return [(self._holdings.label(a), self._holdings.label(b), x) for a, b, x in pairs]

    def to_frame(self) -> pd.DataFrame:
        """A row for each asset. `called` is the name that a model is given for it."""
        import pandas as pd

        self._catch_up()
        rows = [
            (
                *(self._holdings.label(x), called, x.asset.kind, x.origin, x.spec.description),
                *(x.spec.parameters, x.asset.unsafe, x.spec.tokens, x.is_on),
            )
            for called, x in list(self._entries.items())
        ]
        columns = "name called kind source description schema unsafe tokens enabled"
        return pd.DataFrame(rows, columns=columns.split())

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and bool(self._holdings.named(name))

    def __iter__(self) -> Iterator[str]:
        return map(self._holdings.label, list(self._entries.values()))

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        return f"Registry: {self._totals()}"

    @property
    def _holdings(self) -> Holdings:
        return self._finder.holdings

    @property
    def _entries(self) -> dict[str, Entry]:
        return self._finder.holdings.entries

    @property
    def _version(self) -> int:
        return self._finder.holdings.version

    @property
    def _embedder(self) -> Any:
        return self._finder.index.embedder

    async def _refresh(self, notice: Callable[[str], None]) -> None:
        """Take in what has changed elsewhere. Called on the engine before each step."""
        await self._holdings.refresh(notice)

    def _search(
        self, query: str, k: int, allowed: Callable[[str], bool], report: Report = lambda news: None
    ) -> list[Match]:
        """`search` by the model's names, for the loop. It blocks, so not for the engine."""
        found = self._finder.search(query, k, allowed, report)
        return [
            Match(entry.spec.name, x.score, x.keyword_rank, x.vector_rank) for entry, x in found
        ]

    def _copy(self, embedder: Any) -> Registry:
        """For a fork: the same assets and index, with changes from here on apart."""
        copied = Registry(embedder=None)
        copied._finder = self._finder.copy(chosen_embedder(embedder))
        return copied

    def _totals(self) -> str:
        off = sum(not entry.is_on for entry in list(self._entries.values()))
        unasked = [x.name for x, (_, has) in list(self._holdings.sources.items()) if has is None]
        facts = [count(len(self), "asset"), f"{off:,} off" if off else ""]
        facts.append(f"not started yet: {', '.join(unasked)}" if unasked else "")
        return " · ".join(filter(None, facts))

    def _catch_up(self, notice: Callable[[str], None] | None = None) -> None:
        """`_refresh` for a user's own thread. It starts any servers."""
        # A new function each time, because a source tries to start once for each that it is given.
        notice = notice or (lambda text: _warn(text))
        if self._holdings.sources and not on_engine_thread():
            asyncio.run_coroutine_threadsafe(self._refresh(notice), engine()).result()
        else:
            with self._holdings.lock:
                self._holdings.follow_definitions(notice)

    @contextmanager
    def _changing(self) -> Iterator[Holdings]:
        with self._holdings.lock:
            yield self._holdings
        for surface in list(self._surfaces.values()):
            surface.redraw()

    def _switch(self, asset: Any, on: bool) -> None:
        if isinstance(target := self._find(asset), Source):
            self._catch_up()
        with self._changing() as holdings:
            for name in holdings.offered_by(target) if isinstance(target, Source) else [target]:
                holdings.switch(name, on)

    def _find(self, wanted: Any) -> str | Source:
        """The entry or source that a user means."""
        if not (found := self._meant_by(wanted)):
            self._catch_up()
            found = self._meant_by(wanted)
        if len(found) > 1:
            names = ", ".join(x if isinstance(x, str) else repr(x) for x in found)
            raise OmniError(f"{wanted!r:.80} could be any of {names}. Give just one.")
        if not found:
            near = difflib.get_close_matches(str(wanted)[:100], list(self))
            advice = f"Did you mean {' or '.join(near)}?" if near else "See .to_frame()."
            raise OmniError(f"The registry has no {wanted!r:.80}. {advice}")
        return found[0]

    def _meant_by(self, wanted: Any) -> list[str | Source]:
        sources = list(self._holdings.sources)
        if isinstance(wanted, str):
            return [*self._holdings.named(wanted)] or [x for x in sources if x.name == wanted]
        return [x for x in sources if x is wanted] + [
            name
            for name, x in list(self._entries.items())
            if wanted in (x.given, getattr(x.asset, "function", x.asset))
        ]


def _warn(text: str) -> None:
    logging.getLogger("omni_nb").warning(text)


@contextmanager
def _progress_bar() -> Iterator[Report]:
    bar: Any = None

    def report(news: Progress | Notice) -> None:
        nonlocal bar
        if isinstance(news, Notice):
            _warn(news.text)
        elif news.stage == "progress" and news.seconds > 2:
            from tqdm import tqdm

            if bar is None:
                bar = tqdm(desc="Indexing", unit=" assets", total=news.total, leave=False)
            bar.update(news.done - bar.n)

    try:
        yield report
    finally:
        if bar is not None:
            bar.close()
