"""Brute-force neighbours, a block at a time."""

import numpy as np

from featx.arrays import Floats, Ints, Rows, blocks, lengths, unit_length


class TopRows:
    """The `k` highest-scoring rows for each query. In NumPy, so exact search needs no FAISS."""

    def __init__(self, query_count: int, k: int) -> None:
        self._scores = np.full((query_count, k), -np.inf, np.float32)
        self.names = np.full((query_count, k), -1, np.int64)

    def merge_scores(self, names: Ints, scores: Floats) -> None:
        """Merge `scores`, shaped (queries, len(names)), into the top k. Earlier rows win ties."""
        query_count, k = self._scores.shape
        thresholds = self._scores[:, -1:]
        if len(names) > k:
            thresholds = np.maximum(thresholds, np.partition(scores, -k, axis=1)[:, -k, None])
        query_indices, columns = np.divmod(np.flatnonzero(scores >= thresholds), len(names))
        merged_scores = np.append(self._scores, scores[query_indices, columns])
        merged_names = np.append(self.names, names[columns])
        query_indices = np.append(np.repeat(np.arange(query_count), k), query_indices)
        order = np.lexsort((-merged_scores, query_indices))
        starts = np.searchsorted(query_indices[order], np.arange(query_count))
        top_indices = order[starts[:, None] + np.arange(k)]
        self._scores, self.names = merged_scores[top_indices], merged_names[top_indices]


class Nearest:
    """The best `k` rows for each query, among the blocks shown to it."""

    def __init__(self, queries: Floats, k: int, metric: str = "cosine") -> None:
        self._cosine = metric == "cosine"
        self._queries = unit_length(queries) if self._cosine else queries
        self._top_rows = TopRows(len(queries), k)

    def consider(self, names: Ints, vectors: Floats) -> None:
        scores = np.asarray(self._queries @ vectors.T, np.float32)
        if self._cosine:
            scores /= lengths(vectors)
        else:
            scores -= np.einsum("ij,ij->i", vectors, vectors) / 2
        self._top_rows.merge_scores(names, scores)

    def result(self) -> Ints:
        """(queries, k) names, best first, padded with -1."""
        return self._top_rows.names


def nearest_rows(rows: Rows, queries: Floats, k: int, metric: str = "cosine") -> Ints:
    """(queries, at most k) row positions, best first."""
    nearest = Nearest(queries, min(k, rows.shape[0]), metric)
    for positions, vectors in blocks(rows):
        nearest.consider(positions, vectors)
    return nearest.result()
