"""Answer queries: candidates from the index or by brute force, ranked by the stored vectors."""

import math
import threading
from collections import OrderedDict
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from featx.arrays import Floats, Ints, blocks, lengths, unit_length
from featx.files import stamp
from featx.search.exact import TopRows, nearest_rows
from featx.search.index import DamagedIndex, Index, load_index
from featx.search.openmp import can_import_faiss
from featx.store import Store

if TYPE_CHECKING:
    from featx.search.compressed import Compressed, Effort

METRICS = ("cosine", "euclidean")
_MOST_VALUES_IN_MEMORY = 2**27
_MOST_FROM_INDEX = 200
_MAX_SCORES_PER_STEP = 2**22
_SPARE = 4  # so that rounding in the first pass cannot decide the last place

_warm: OrderedDict[Path, "Searcher"] = OrderedDict()
_warm_lock = threading.Lock()


class Hit(NamedTuple):
    path: str
    label: str
    similarity: float
    distance: float


def searcher_for(store: Store, *, repairable: bool = False) -> "Searcher":
    """Call within `store.consistent()`. The last two stores searched stay loaded.

    A damaged index is passed over, unless the caller says that it can repair it.
    """
    index_stamp = stamp(store.index_file.stat()) if store.index_file.exists() else 0
    with _warm_lock:
        searcher = _warm.pop(store.path, None)
        if not searcher or (searcher.revision, searcher.index_stamp) != (
            store.revision,
            index_stamp,
        ):
            try:
                index = load_index(store)
            except DamagedIndex:
                if repairable:
                    raise
                index = None
            searcher = Searcher(store, index, index_stamp)
        _warm[store.path] = searcher
        while len(_warm) > 2:
            _warm.popitem(last=False)
    return searcher


class Searcher:
    """One state of a store. Vectors newer than the index are searched by brute force."""

    def __init__(self, store: Store, index: Index | None, index_stamp: int) -> None:
        self.revision, self.index_stamp = store.revision, index_stamp
        self._compressed = _load_compressed(index)
        covered = int(self._compressed.vector_ids[-1]) if self._compressed else 0
        self._unindexed = store.vector_ids(after=covered)
        # If so, no candidate can be of an image that is gone.
        self._is_current = bool(
            index
            and self._compressed
            and store.complete
            and (index.info.revision, index.info.vectors)
            == (self.revision, len(self._compressed.vector_ids))
        )
        self._flat: Floats | None = None
        self._asked_before = False

    def search(
        self, store: Store, queries: Floats, k: int, metric: str, exact: bool, by_words: bool
    ) -> list[list[Hit]]:
        results, index, effort = [], self._compressed, None
        if index and not exact:
            effort = index.by_words if by_words else index.by_images
            store.expect_scattered_reads()
        for _, batch in blocks(queries):
            found = self._candidates(store, batch, k, metric, effort)
            for query, vector_ids in zip(batch, found, strict=True):
                live = vector_ids[vector_ids >= 0] if self._is_current else store.in_use(vector_ids)
                hits, wanted = _rank(store, query, live, k, metric), k
                # Candidates can be short, where images were removed or the index has few nearby.
                while len(hits) < k and len(hits) < len(store):
                    wanted *= 4
                    vector_ids = self._candidates(store, query[None], wanted, metric, None)[0]
                    hits = _rank(store, query, store.in_use(vector_ids), k, metric)
                results.append(hits)
        return results

    def _candidates(
        self, store: Store, queries: Floats, k: int, metric: str, effort: "Effort | None"
    ) -> Ints:
        """Without `effort`, by brute force."""
        index = self._compressed
        if index is None:
            return self._brute_force(store, self._unindexed, queries, k + _SPARE, metric)
        if not effort or metric != "cosine" or k > _MOST_FROM_INDEX:
            return self._brute_force(store, store.vector_ids(), queries, k + _SPARE, metric)
        found = index.search(queries, math.ceil(effort.candidates * max(1, k / 10)))
        newer = self._brute_force(store, self._unindexed, queries, k + _SPARE, metric)
        return np.hstack([found, newer])

    def _brute_force(
        self, store: Store, vector_ids: Ints, queries: Floats, k: int, metric: str
    ) -> Ints:
        if not len(vector_ids):
            return np.empty((len(queries), 0), np.int64)
        rows = store.vectors(vector_ids)
        fits = vector_ids is self._unindexed and math.prod(rows.shape) <= _MOST_VALUES_IN_MEMORY
        # Loading pays only from the second question on, so a single command streams instead.
        asked_before, self._asked_before = self._asked_before, True
        if not (fits and asked_before and metric == "cosine"):
            return vector_ids[nearest_rows(rows, queries, k, metric)]
        if self._flat is None:
            flat = np.empty(rows.shape, np.float32)
            for positions, block in blocks(rows):
                flat[positions] = unit_length(block)
            self._flat = flat
        top_rows = TopRows(len(queries), min(k, len(vector_ids)))
        step = max(1, _MAX_SCORES_PER_STEP // len(queries))
        for start in range(0, len(vector_ids), step):
            row_slice = slice(start, start + step)
            top_rows.merge_scores(vector_ids[row_slice], queries @ self._flat[row_slice].T)
        return top_rows.names


def _load_compressed(index: Index | None) -> "Compressed | None":
    """Return None, which selects brute force, if `index` is exact or FAISS cannot be imported."""
    if not (index and index.arrays and can_import_faiss()):
        return None
    from featx.search.compressed import Compressed

    return Compressed.from_arrays(index.arrays, index.info)


def _rank(store: Store, query: Floats, vector_ids: Ints, k: int, metric: str) -> list[Hit]:
    similarities, distances = np.zeros((2, len(vector_ids)))
    direction = unit_length(query[None])[0]
    for positions, block in blocks(store.vectors(vector_ids)):
        similarities[positions] = np.vecdot(block, direction) / lengths(block)
        if metric == "euclidean":
            distances[positions] = np.linalg.norm(block - query, axis=1)
    best = np.argsort(-similarities if metric == "cosine" else distances, kind="stable")[:k]
    ids = vector_ids[best].tolist()
    images = store.images_with(ids)
    scores = zip(
        ids, similarities[best].clip(-1, 1).tolist(), distances[best].tolist(), strict=True
    )
    return [Hit(*image, *score) for vector_id, *score in scores for image in images[vector_id]][:k]
