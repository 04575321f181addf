"""Which of a search's hits are worth a place beside a question."""

from __future__ import annotations

from collections import Counter

from omni_nb.context.quotes import StoredHit
from omni_nb.search.tokens import query_terms

CANDIDATES = 40
PLACES = 12
BY_RANK = 8  # a fact and its corrections are alike, so the best hits are never passed over
ENOUGH = 3  # hits that share a word; after that, it is more of the same


def varied(hits: list[StoredHit]) -> list[StoredHit]:
    """The best, then the best on other subjects: one that came up often could take every place."""
    chosen, passed_over, times = list[StoredHit](), list[StoredHit](), Counter[str]()
    for hit in hits:
        terms = set(query_terms(hit.passage or hit.text))
        if len(chosen) >= BY_RANK and any(times[term] >= ENOUGH for term in terms):
            passed_over.append(hit)
            continue
        chosen.append(hit)
        times.update(terms)
        if len(chosen) == PLACES:
            break
    return [*chosen, *passed_over][:PLACES]
