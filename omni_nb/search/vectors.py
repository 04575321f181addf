"""The vector index: an hnswlib graph of unit vectors under integer labels."""

from __future__ import annotations

import hashlib
import json
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

import hnswlib
import numpy as np
from numpy.typing import NDArray

Vectors = NDArray[np.float32]

_LEAST_BREADTH = 100  # hnswlib's default of 10 loses a tenth of the neighbours
# Vectors that are few, and rare in the graph, are compared one by one: a walk seldom meets one.
_FEW, _RARE = 1000, 10
_MOST_KEPT = 20_000


class VectorIndex:
    """Safe to use from several threads.

    Equal vectors share a node, named by their hash. A thousand copies of "OK" would otherwise
    link only to each other, and trap the searches that pass by.
    """

    def __init__(self, saved: Mapping[str, NDArray[Any]] | None = None) -> None:
        self._lock = threading.RLock()
        self._graph: Any = None  # made when the first vector gives the dimensions
        self._node_of: dict[int, int] = {}
        self._labels_of: dict[int, list[int]] = {}
        self._read: dict[int, Vectors] = {}
        if saved:
            arrays = dict(saved)
            for label, node in zip(*arrays.pop("nodes").tolist(), strict=True):
                self._link(label, node)
            settings = json.loads(arrays.pop("settings").item())
            self._graph = hnswlib.Index(params=settings | arrays)

    def __len__(self) -> int:
        return len(self._node_of)

    def add(self, labels: Iterable[int], vectors: Vectors) -> None:
        """Adding a label again replaces its vector."""
        for label, vector in zip(labels, vectors, strict=True):
            node = int.from_bytes(hashlib.blake2b(vector.tobytes(), digest_size=8).digest()) >> 1
            with self._lock:  # one at a time, so that searches get in between
                self.erase([label])
                if node not in self._labels_of:
                    self._make_room(len(vector))
                    self._graph.add_items(vector, node)  # this also revives a deleted node
                self._link(label, node)

    def erase(self, labels: Iterable[int]) -> None:
        with self._lock:
            for label in labels:
                if (node := self._node_of.pop(label, None)) is None:
                    continue
                self._labels_of[node].remove(label)
                if not self._labels_of[node]:
                    del self._labels_of[node]
                    self._read.pop(node, None)
                    # Deleting only sets a flag, so the vector is overwritten first.
                    self._graph.add_items(np.zeros(self._graph.dim, np.float32), node)
                    self._graph.mark_deleted(node)

    def nearest(
        self, vector: Vectors, k: int, allowed: Callable[[int], bool] | None = None
    ) -> dict[int, float]:
        """The similarities of the k nearest allowed labels, best first."""
        # Most filters pass most labels, and then it is enough to look a little further.
        reach = k * 5 // 4 if allowed else k
        found = self._labels(self._nearest_nodes(vector, reach), k, allowed)
        if allowed is None or len(found) == k or reach >= len(self._labels_of):
            return found
        among = {node for label, node in self._node_of.copy().items() if allowed(label)}
        return self._labels(self._nearest_nodes(vector, k, among), k, allowed)

    def arrays(self) -> dict[str, NDArray[Any]]:
        """The graph as the constructor takes it. hnswlib's own files have no checksum."""
        with self._lock:
            if self._graph is None:
                return {}
            (state,) = self._graph.__getstate__()
            nodes = np.array([list(self._node_of), list(self._node_of.values())], np.int64)
        arrays = {name: value for name, value in state.items() if isinstance(value, np.ndarray)}
        settings = {name: value for name, value in state.items() if name not in arrays}
        return {**arrays, "nodes": nodes, "settings": np.array(json.dumps(settings))}

    def _link(self, label: int, node: int) -> None:
        self._node_of[label] = node
        self._labels_of.setdefault(node, []).append(label)

    def _make_room(self, dimensions: int) -> None:
        if self._graph is None:
            self._graph = hnswlib.Index("ip", dimensions)
            self._graph.init_index(256, M=16, ef_construction=100)
            self._graph.set_ef(_LEAST_BREADTH)
            self._graph.set_num_threads(1)
        if self._graph.element_count == self._graph.max_elements:
            self._graph.resize_index(self._graph.max_elements * 3 // 2)

    def _labels(
        self, nodes: Iterable[tuple[int, float]], k: int, allowed: Callable[[int], bool] | None
    ) -> dict[int, float]:
        hits = (
            (label, similarity)
            for node, similarity in nodes
            for label in reversed(self._labels_of.get(node, ()))
            if allowed is None or allowed(label)
        )
        return dict(islice(hits, k))

    def _nearest_nodes(
        self, vector: Vectors, k: int, among: set[int] | None = None
    ) -> list[tuple[int, float]]:
        with self._lock:
            pool = self._labels_of.keys() if among is None else self._labels_of.keys() & among
            if not (k := min(k, len(pool))):
                return []
            if among is None or len(pool) > min(_FEW, len(self._labels_of) // _RARE):
                accept = None if among is None else pool.__contains__
                with suppress(RuntimeError):  # the walk reached fewer than k
                    found, distances = self._graph.knn_query(vector, k, filter=accept)
                    return list(zip(found[0].tolist(), (1 - distances[0]).tolist(), strict=True))
            nodes = list(pool)
            similarities = self._vectors_of(nodes) @ vector
        return [(nodes[i], float(similarities[i])) for i in np.argsort(-similarities)[:k]]

    def _vectors_of(self, nodes: list[int]) -> Vectors:
        """hnswlib hands vectors out slowly, and texts from a template need them at each search."""
        if unread := [node for node in nodes if node not in self._read]:
            self._read.update(zip(unread, map(np.copy, self._graph.get_items(unread)), strict=True))
        vectors = np.array([self._read[node] for node in nodes])
        if len(self._read) > _MOST_KEPT:
            self._read.clear()
        return vectors
