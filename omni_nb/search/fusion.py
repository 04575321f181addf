"""Ways to make one score from a keyword score and a vector score.

Each takes the two for the same candidates, scaled so that a good match is about 1 and none is 0.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from omni_nb.search.embedders import Embedder, HashingEmbedder
from omni_nb.search.keywords import Floats

Fusion = Callable[[Floats, Floats], Floats]


def default_fusion(embedder: Embedder | None) -> Fusion:
    if isinstance(embedder, HashingEmbedder):
        # Character n-grams add little to keywords but tolerance of typing errors.
        return partial(weighted_sum, vector_weight=0.3)
    return weighted_sum


def weighted_sum(keyword: Floats, vector: Floats, vector_weight: float = 1.5) -> Floats:
    """Unlike ranks, scores tell a clear winner from the best of a poor lot."""
    return keyword + vector_weight * vector


def reciprocal_rank(keyword: Floats, vector: Floats, k: int = 60) -> Floats:
    """Reciprocal rank fusion, scaled so that a first place is worth 1."""
    fused = np.zeros(len(keyword))
    for scores in (keyword, vector):
        ranks = 1 + np.sort(-scores).searchsorted(-scores)
        fused += np.where(scores > 0, (k + 1) / (k + ranks), 0)
    return fused
