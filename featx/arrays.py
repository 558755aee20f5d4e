"""Array types, and the few operations that every stage needs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Pixels: TypeAlias = NDArray[np.uint8]
Mask: TypeAlias = NDArray[np.bool_]

_BLOCK_VALUES = 2**21


class Rows(Protocol):
    """A matrix that may be too large for memory. A NumPy array is one; so is a store's view."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, positions: Any, /) -> Any: ...


def blocks(rows: Rows, positions: Ints | None = None) -> Iterator[tuple[Ints, Floats]]:
    """Positions and their rows, about 8 MB at a time."""
    in_order = positions is None
    positions = np.arange(rows.shape[0]) if positions is None else positions
    step = min(max(1, _BLOCK_VALUES // rows.shape[1]), 8192)
    for start in range(0, len(positions), step):
        block = positions[start : start + step]
        chosen = slice(start, start + step) if in_order else block  # a slice copies nothing
        yield block, rows[chosen]


def lengths(vectors: Floats) -> Floats:
    """Row lengths, with 1 for a zero row so that dividing by them gives no NaN."""
    norms = np.sqrt(np.vecdot(vectors, vectors))
    norms[norms == 0] = 1
    return norms


def unit_length(vectors: Floats) -> Floats:
    return vectors / lengths(vectors)[:, None]


def sample(count: int, most: int, seed: int = 0) -> Ints:
    """Up to `most` distinct positions below `count`, in order."""
    return np.sort(np.random.default_rng(seed).choice(count, min(count, most), replace=False))


def leading_directions(vectors: Floats, count: int) -> Floats:
    """An orthonormal basis, (dimensions, at most count), that keeps most of the rows' length.

    This is a randomised SVD. scikit-learn has one, but importing it would take longer than the
    small searches that need this.
    """
    width = min(count + count // 8 + 8, *vectors.shape)
    mixed = np.random.default_rng(0).standard_normal((width, len(vectors)), np.float32) @ vectors
    for _ in range(2):
        mixed = _orthonormal_rows(_orthonormal_rows(mixed) @ vectors.T) @ vectors
    return np.ascontiguousarray(_orthonormal_rows(mixed)[:count].T)


def _orthonormal_rows(matrix: Floats) -> Floats:
    """The right singular vectors, strongest first, without those of zero weight."""
    precise = matrix.astype(np.float64)
    energy, turn = np.linalg.eigh(precise @ precise.T)
    kept = np.flatnonzero(energy > energy[-1] * 1e-11)[::-1]
    if not len(kept):
        return np.eye(1, matrix.shape[1], dtype=np.float32)
    return ((turn[:, kept] / np.sqrt(energy[kept])).T @ precise).astype(np.float32)


@dataclass(frozen=True)
class Mapped:
    """Rows that pass through a function as they are read."""

    rows: Rows
    function: Callable[[Any], Floats]

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return self.rows.shape[0], self[:1].shape[1]

    def __getitem__(self, positions: Any) -> Floats:
        return self.function(self.rows[positions])


@dataclass(frozen=True)
class Selected:
    """Some of a matrix's rows, without a copy of them all."""

    rows: Rows
    positions: Ints

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.positions), self.rows.shape[1]

    def __getitem__(self, positions: Any) -> Floats:
        return self.rows[self.positions[positions]]


def gather(rows: Rows, positions: Ints | None = None) -> Floats:
    """The rows as one float32 array. Above 1 GB it lives in a scratch file."""
    shape = rows.shape[0] if positions is None else len(positions), rows.shape[1]
    if shape[0] * shape[1] > 2**28:
        import tempfile

        with tempfile.TemporaryFile() as scratch:
            gathered: Floats = np.asarray(np.memmap(scratch, np.float32, shape=shape))
    else:
        gathered = np.empty(shape, np.float32)
    start = 0
    for _, block in blocks(rows, positions):
        gathered[start : start + len(block)] = block
        start += len(block)
    return gathered


def rank_within(groups: Ints) -> Ints:
    """For each item, how many of its group come before it."""
    order = np.argsort(groups, kind="stable")
    ranks = np.empty(len(groups), np.int64)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return ranks


@dataclass(frozen=True)
class Stacked:
    """One matrix's rows, and then another's."""

    first: Rows
    second: Rows

    @property
    def shape(self) -> tuple[int, ...]:
        return self.first.shape[0] + self.second.shape[0], self.first.shape[1]

    def __getitem__(self, positions: Any) -> Any:
        count = self.first.shape[0]
        if isinstance(positions, slice):
            positions = np.arange(*positions.indices(self.shape[0]))
        is_second = positions >= count
        rows = np.vstack(
            [self.first[positions[~is_second]], self.second[positions[is_second] - count]]
        )
        return rows[np.argsort(np.argsort(is_second, kind="stable"))]
