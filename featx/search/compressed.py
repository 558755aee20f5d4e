"""Candidates from short copies of the vectors, tuned until few true neighbours are missed.

FAISS scans a 2-bit code of every short vector and re-scores the best with 8-bit ones. Graphs and
inverted lists need so wide a search for this recall that they are no faster.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import faiss
import numpy as np
from numpy.typing import NDArray

from featx.arrays import Floats, Ints, blocks, leading_directions, lengths, sample, unit_length
from featx.console import note, progress
from featx.search.exact import Nearest
from featx.search.index import Index
from featx.search.index_file import IndexInfo
from featx.store import Store

TARGET_RECALL = 0.99
# Aiming higher leaves room for queries other than those that were tried.
_TUNED_RECALL = 0.995
_DIMENSIONS = 512
_QUERIES = 400
_CANDIDATES = (16, 24, 32, 48, 64, 80, 96, 128, 192, 256, 384, 512, 768, 1024, 2048, 4096, 8192)
_ADD_AT_ONCE = 50_000


class Effort(NamedTuple):
    """How many candidates a kind of query needs, and the recall at 10 that they give."""

    candidates: int
    recall: float


_UNTUNED = Effort(0, 0)


@dataclass
class Compressed:
    projection: Floats
    """(short, dimensions). Uncentred, so that it keeps most of each cosine."""
    centre: Floats
    codes: Any
    vector_ids: Ints
    """The id behind each code. Removed vectors stay until a rebuild."""
    by_images: Effort = _UNTUNED
    by_words: Effort | None = None
    """Their vectors lie far from every image's, and need more candidates."""

    @classmethod
    def trained_on(cls, store: Store, vector_ids: Ints) -> "Compressed":
        rows = store.vectors(vector_ids)
        few = unit_length(rows[sample(len(vector_ids), min(4096, 2**26 // rows.shape[1]))])
        # Rounded now as the file will round it.
        projection = leading_directions(few, _DIMENSIONS - 1).T.astype(np.float16)
        projection = np.ascontiguousarray(projection, np.float32)
        width = -(-(len(projection) + 1) // 4) * 4
        codes: Any = faiss.index_factory(width, f"RR{width},PQ{width // 2}x4fs,Refine(SQ8)")
        codes.k_factor = 3
        quantiser: Any = faiss.downcast_index(faiss.downcast_index(codes.base_index).index)  # type: ignore[attr-defined]
        quantiser.pq.cp.niter, quantiser.pq.cp.max_points_per_centroid = 8, 128
        index = cls(projection, few.mean(0) @ projection.T, codes, vector_ids[:0])
        # Other vectors than the projection's own, which it fits too well.
        others = blocks(rows, sample(len(vector_ids), 4096, seed=1))
        codes.train(np.concatenate([index._shorten(block, stored=True) for _, block in others]))
        return index

    @classmethod
    def from_arrays(cls, arrays: dict[str, NDArray[Any]], info: IndexInfo) -> "Compressed":
        return cls(
            arrays["projection"].astype(np.float32),
            arrays["centre"],
            faiss.deserialize_index(arrays["codes"]),
            arrays["contents"],
            Effort(info.candidates, info.recall),
            Effort(info.text_candidates, info.text_recall) if info.text_candidates else None,
        )

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        return {
            "projection": self.projection.astype(np.float16),
            "centre": self.centre,
            "codes": faiss.serialize_index(self.codes),
            "contents": self.vector_ids,
        }

    def search(self, queries: Floats, count: int) -> Ints:
        """(queries, count) vector ids, padded with -1."""
        threads = faiss.omp_get_max_threads()
        # For one query, waking threads takes several times as long as the search.
        faiss.omp_set_num_threads(threads if len(queries) > 1 else 1)
        try:
            found = self.codes.search(self._shorten(queries, stored=False), count)[1]
        finally:
            faiss.omp_set_num_threads(threads)
        return np.where(found < 0, -1, self.vector_ids[found])

    def extend_and_tune(self, store: Store, vector_ids: Ints, texts: Floats | None) -> None:
        """Add the vectors that are new, and find true neighbours to tune on in the same pass."""
        rows = store.vectors(vector_ids)
        added = old = int(np.searchsorted(vector_ids, self.vector_ids.max(initial=0), "right"))
        # New vectors may be unlike the old, so they get their own share of the queries.
        newer = old + sample(len(vector_ids) - old, _QUERIES // 2, seed=2)
        asked = np.union1d(newer, sample(len(vector_ids), _QUERIES - len(newer), seed=3))
        queries = rows[asked]
        asked, queries = asked[queries.any(1)], queries[queries.any(1)]
        nearest = Nearest(queries if texts is None else np.vstack([queries, texts]), 11)
        waiting: list[Floats] = []
        with progress("Indexing", len(vector_ids), "vectors") as bar:
            for positions, block in blocks(rows):
                nearest.consider(vector_ids[positions], block)
                waiting.append(self._shorten(block[max(0, old - positions[0]) :], stored=True))
                # Few, large additions: FAISS's threads and NumPy's slow each other by turns.
                end = positions[-1] + 1
                if end - added > _ADD_AT_ONCE or end == len(vector_ids) > added:
                    self.codes.add(np.concatenate(waiting))
                    waiting, added = [], end
                bar.update(len(positions))
        self.vector_ids = np.concatenate([self.vector_ids, vector_ids[old:]])
        truth, text_truth = np.split(nearest.result(), [len(queries)])
        # A stored vector finds itself for free, so that hit does not count.
        others = np.argsort(truth == vector_ids[asked, None], axis=1, kind="stable")[:, :10]
        self.by_images = self._tuned(queries, np.take_along_axis(truth, others, 1)) or _UNTUNED
        self.by_words = None if texts is None else self._tuned(texts, text_truth[:, :10])

    def _tuned(self, queries: Floats, truth: Ints) -> Effort | None:
        """The fewest candidates that reach the aim on half the queries, checked on the rest."""
        # Beyond a hundredth of a large store, brute force would be little slower.
        most = max(1024, len(self.vector_ids) // 100) if len(queries) > 1 else 0
        for candidates in (count for count in _CANDIDATES if count <= most):
            found = (self.search(queries, candidates)[:, :, None] == truth[:, None, :]).any(1)
            if found[::2].mean() >= _TUNED_RECALL and found[1::2].mean() >= TARGET_RECALL:
                return Effort(candidates, round(float(found[1::2].mean()), 4))
        return None

    def _shorten(self, vectors: Floats, *, stored: bool) -> Floats:
        projected = vectors @ self.projection.T / lengths(vectors)[:, None]
        short = np.zeros((len(vectors), self.codes.d), np.float32)
        short[:, : len(self.centre)] = projected - self.centre
        if stored:
            # What the projection lost. With it, the nearest by distance is the best by cosine.
            short[:, -1] = np.sqrt(np.maximum(0, 1 - np.einsum("ij,ij->i", projected, projected)))
        return short


def build_index(
    store: Store, vector_ids: Ints, info: IndexInfo, old: Index | None, texts: Floats | None
) -> Index:
    """Index `vector_ids`, extending `old` if possible. The result is exact if recall is too low.

    `info` describes the exact index, and `texts` holds the text queries to tune on.
    """
    compressed = _extended(store, vector_ids, old, texts) or _built(store, vector_ids, texts)
    if not compressed:
        return Index(info, {})
    (candidates, recall), by_words = compressed.by_images, compressed.by_words or Effort(0, 1)
    info = replace(info, kind="compressed", recall=recall, candidates=candidates)
    info = replace(info, text_recall=by_words.recall, text_candidates=by_words.candidates)
    return Index(info, compressed.to_arrays())


def _extended(
    store: Store, vector_ids: Ints, old: Index | None, texts: Floats | None
) -> Compressed | None:
    """The old index with the new vectors added, unless it is a fifth dead or loses its recall."""
    index = Compressed.from_arrays(old.arrays, old.info) if old and old.arrays else None
    if not index or np.isin(index.vector_ids, vector_ids).mean() < 0.8:
        return None
    index.extend_and_tune(store, vector_ids, texts)
    return index if index.by_images.recall >= TARGET_RECALL else None


def _built(store: Store, vector_ids: Ints, texts: Floats | None) -> Compressed | None:
    index = Compressed.trained_on(store, vector_ids)
    index.extend_and_tune(store, vector_ids, texts)
    if index.by_images.recall >= TARGET_RECALL:
        return index
    note(f"These vectors do not compress at a recall of {TARGET_RECALL}, so search stays exact.")
    return None
