"""Counts, latencies and tokens, from events."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING, get_args

from omni_nb.core import events as e
from omni_nb.core.messages import Usage
from omni_nb.trace.spans import Kind, Span, SpanTree

if TYPE_CHECKING:
    import pandas as pd

_COUNTS = ["count", "errors", "reused"]
_SECONDS = ["total_seconds", "mean_seconds", "p50_seconds", "p95_seconds", "max_seconds"]
_TOKENS = ["input_tokens", "output_tokens", "cached_tokens", "reasoning_tokens"]


def metrics_frame(events: Iterable[e.Event]) -> pd.DataFrame:
    """A row for each name of span. A token is in one row only, so the columns add up."""
    import pandas as pd

    trees: defaultdict[str, SpanTree] = defaultdict(SpanTree)
    for event in events:
        trees[event.trace].apply(event)
    groups: defaultdict[tuple[Kind, str], list[Span]] = defaultdict(list)
    for span in (span for tree in trees.values() for span in tree.spans.values()):
        groups[span.kind, span.name].append(span)
    order = sorted(groups, key=lambda key: (get_args(Kind).index(key[0]), key[1]))
    rows = [(*key, *_figures(groups[key])) for key in order]
    frame = pd.DataFrame(rows, columns=["kind", "name", *_COUNTS, *_SECONDS, *_TOKENS, "cost"])
    return frame.astype(
        dict.fromkeys([*_COUNTS, *_TOKENS], "int64") | dict.fromkeys([*_SECONDS, "cost"], "float64")
    )


def _figures(spans: list[Span]) -> list[float | None]:
    import numpy as np

    live = [span for span in spans if not span.is_reused]
    counts = [len(spans), sum(bool(span.error) for span in spans), len(spans) - len(live)]
    seconds: list[float | None] = [None] * len(_SECONDS)
    if times := [span.seconds for span in live if span.end is not None]:
        seconds = [sum(times), sum(times) / len(times), *np.percentile(times, [50, 95, 100])]
    usage = sum((span.usage for span in spans if span.kind != "agent"), Usage())
    return [*counts, *seconds, *(getattr(usage, name) for name in _TOKENS), usage.cost]
