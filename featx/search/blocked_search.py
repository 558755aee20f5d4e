"""Nearest neighbours among a set of points, from NumPy's matrix products on every core.

FAISS scans inverted lists one query at a time, and its wheel's BLAS has no kernels for recent
processors. Either is several times slower than these products.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import faiss
import numpy as np

from featx.arrays import Floats, Ints
from featx.images.threads import limit_blas_threads, map_batches

_MAX_BLOCK_VALUES = 2**19
_PROBE_COUNT = 8

Block = tuple[Ints, Ints]
"""The indices of some queries, and of the candidates that each of them is compared with."""


def search_exhaustively(queries: Floats, candidates: Floats, k: int) -> tuple[Floats, Ints]:
    """Return the squared distances to, and the indices of, each query's `k` nearest candidates."""
    block = np.arange(len(queries)), np.arange(len(candidates))
    return _search_blocks(queries, candidates, [block], k)


def search_inverted_lists(points: Floats, k: int) -> tuple[Floats, Ints]:
    """Search `points` among themselves, as FAISS's `IVF,Flat` does. A missing index is -1."""
    list_count = int(np.sqrt(len(points)))
    k_means = faiss.Kmeans(points.shape[1], list_count, niter=6, max_points_per_centroid=64)
    k_means.train(points)
    _, probes = search_exhaustively(points, np.asarray(k_means.centroids), _PROBE_COUNT)
    blocks = (
        (np.flatnonzero(probes == index) // _PROBE_COUNT, np.flatnonzero(probes[:, 0] == index))
        for index in np.unique(probes[:, 0])
    )
    return _search_blocks(points, points, blocks, k)


def _search_blocks(
    queries: Floats, candidates: Floats, blocks: Iterable[Block], k: int
) -> tuple[Floats, Ints]:
    query_norms, candidate_norms = np.vecdot(queries, queries), np.vecdot(candidates, candidates)

    def search_block(batch: list[Block]) -> list[tuple[Any, ...]]:
        [(query_indices, candidate_indices)] = batch
        distances = -2 * queries[query_indices] @ candidates[candidate_indices].T
        distances += candidate_norms[candidate_indices]
        return [(query_indices, distances, candidate_indices)]

    heap, small_blocks = faiss.ResultHeap(len(queries), k), list(_split_blocks(blocks))
    with limit_blas_threads():
        for [result] in map_batches(search_block, small_blocks, len(small_blocks), 1):
            heap.add_result_subset(*result)
    heap.finalize()
    return np.maximum(heap.D + query_norms[:, None], 0), heap.I


def _split_blocks(blocks: Iterable[Block]) -> Iterator[Block]:
    for query_indices, candidate_indices in blocks:
        for start in range(0, len(candidate_indices), 1024):
            part = candidate_indices[start : start + 1024]
            step = _MAX_BLOCK_VALUES // len(part)
            for first in range(0, len(query_indices), step):
                yield query_indices[first : first + step], part
