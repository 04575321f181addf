"""Ranking cards for a query."""

from __future__ import annotations

import numpy as np

from omni_nb.registry.index.card_index import CardIndex
from omni_nb.registry.index.cards import FusionName, Ranked
from omni_nb.search.embedders import Embedder, HashingEmbedder, LocalEmbedder, unit, unit_vectors
from omni_nb.search.fusion import reciprocal_rank, weighted_sum
from omni_nb.search.keywords import Floats, Ints, Mask
from omni_nb.search.vectors import Vectors

_CANDIDATES = 60  # from each index
_PHRASE = 3  # tokens
_VECTOR_WEIGHT = 5.0
_SPELLING_WEIGHT = 0.3  # character n-grams add little to keywords but tolerance of typing errors


def rank(
    index: CardIndex, rows: Ints, allowed: Mask, query: str, k: int, fusion: FusionName
) -> list[Ranked]:
    """The k best of the `allowed` places in `rows`. Each index proposes, and both score all."""
    depth = max(k, _CANDIDATES)
    keyword = index.keyword_scores(query, rows) * allowed
    places, vectors = _best(keyword, depth), _query_vectors(index, rows, query)
    if vectors is None:
        similarity = np.zeros(len(places))
    else:
        near = index.nearest(vectors[0], depth, rows[allowed])
        places = np.union1d(places, np.flatnonzero(np.isin(rows, near) & allowed))
        cosines = index.vectors(rows[places]) @ vectors.T
        # A request often asks for several things, and a tool need only fit one phrase of it.
        similarity = (cosines[:, 0] + cosines.max(axis=1)) / 2
    keyword = keyword[places]
    share = keyword / (keyword.max(initial=0) or 1)
    if fusion == "rrf":
        fused = reciprocal_rank(share, similarity)
    elif isinstance(index.embedder, HashingEmbedder):
        fused = weighted_sum(share, similarity, _SPELLING_WEIGHT)
    else:  # squared, so that sharing a stray word with the query counts for little
        fused = weighted_sum(share**2, similarity, _VECTOR_WEIGHT)
    return [
        Ranked(int(places[at]), float(fused[at]), _rank(keyword, at), _rank(similarity, at))
        for at in _best(fused, k)
    ]


def _query_vectors(index: CardIndex, rows: Ints, query: str) -> Vectors | None:
    """The query's own vector, then any of its phrases'. None if vectors cannot help."""
    if index.embedder is None or not index.has_vectors(rows):
        return None
    try:
        return _embed(index.embedder, query)
    except Exception as error:
        index.pause(error)
        return None


def _embed(model: Embedder, query: str) -> Vectors | None:
    if not isinstance(model, LocalEmbedder):
        return unit_vectors(model, [query])
    if not model.reads(query):
        return None
    # The phrases cost nothing more: they are pooled from the one pass through the model.
    tokens = model.embed_tokens(query.encode(errors="replace").decode())
    starts = range(1, len(tokens) - _PHRASE)
    phrases = (tokens[at : at + _PHRASE].sum(axis=0) for at in starts)
    return unit(np.array([tokens.sum(axis=0), *phrases]))


def _best(scores: Floats, k: int) -> Ints:
    """The places of the k highest scores above zero. Of equals, the earlier comes first."""
    places = np.flatnonzero(scores > 0)
    if len(places) > k:
        places = places[scores[places] >= np.partition(scores[places], -k)[-k]]
    return places[np.argsort(-scores[places], kind="stable")[:k]]


def _rank(scores: Floats, at: int) -> int | None:
    return 1 + int((scores > scores[at]).sum()) if scores[at] > 0 else None
