"""Each image's nearest others, and vectors smoothed along those links."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from featx.arrays import Floats, Ints, Mapped, Rows, gather, leading_directions, sample, unit_length
from featx.search.openmp import call_with_faiss

DIMENSIONS = 128
_NEIGHBOURS, _STEPS, _PULL_BACK = 10, 8, 0.1
_MAX_UNBLOCKED_POINTS, _BRUTE_FORCE_UP_TO = 2000, 30_000


def neighbours(points: Floats, k: int) -> tuple[Floats, Ints]:
    """For short vectors: squared distances to, and positions of, each one's `k` nearest."""
    return call_with_faiss(f"{__name__}:_search_neighbours", points, k)


def _search_neighbours(points: Floats, k: int) -> tuple[Floats, Ints]:
    import faiss

    from featx.search.blocked_search import search_exhaustively, search_inverted_lists

    count, k = len(points), min(k, len(points))
    points = np.ascontiguousarray(points, np.float32)
    found: Ints
    distances: Floats
    if count <= _MAX_UNBLOCKED_POINTS:
        distances, found = faiss.knn(points, points, k)
    elif count <= _BRUTE_FORCE_UP_TO:
        distances, found = search_exhaustively(points, points, k)
    else:
        distances, found = search_inverted_lists(points, k)
    missing = found < 0
    return np.where(missing, 0, distances), np.where(missing, np.arange(count)[:, None], found)


class Projection(NamedTuple):
    """Principal components, found on a sample."""

    centre: Floats
    basis: Floats

    @classmethod
    def of(cls, rows: Rows, count: int, positions: Ints | None = None) -> "Projection":
        positions = np.arange(rows.shape[0]) if positions is None else positions
        few = gather(rows, positions[sample(len(positions), min(4096, 2**26 // rows.shape[1]))])
        centre = few.mean(0)
        few -= centre
        return cls(centre, leading_directions(few, count))

    def apply(self, rows: Rows, positions: Ints | None = None) -> Floats:
        return gather(Mapped(rows, lambda block: (block - self.centre) @ self.basis), positions)


def principal_components(rows: Rows, count: int) -> Floats:
    return Projection.of(rows, count).apply(rows)


def whitened(components: Floats) -> Floats:
    """Unit vectors in which the strongest directions count for less. Full whitening adds noise."""
    points = components[:, :DIMENSIONS]
    spread = points.std(0)
    return unit_length(points / np.sqrt(spread + 1e-3 * spread.max() + 1e-12))


def smooth(points: Floats) -> Floats:
    """Pull each unit vector towards its neighbours, so that classes form clumps."""
    count = len(points)
    # In a small store, many neighbours would reach into other classes.
    _, found = neighbours(points, 1 + min(_NEIGHBOURS, count // 20))
    ends = np.repeat(np.arange(count), found.shape[1]), found.ravel()
    links = sparse.csr_array((np.ones(found.size, np.float32), ends), (count, count))
    # Links that only one end returns mostly lead to hubs, which lie near everything.
    links = links.multiply(links.T) + 0.1 * links
    moved = points
    for _ in range(_STEPS):
        moved = unit_length(unit_length(links @ moved) + _PULL_BACK * points)
    return moved.astype(np.float32)
