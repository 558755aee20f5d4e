"""What the search for copies needs to know of a list of images."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featx.arrays import Floats, Ints, Rows, Selected, Stacked
from featx.images.view import LUMA, THUMBNAIL_SIZE
from featx.store import Original, Store


@dataclass(frozen=True)
class Comparable:
    paths: NDArray[Any]
    vector_ids: Ints
    vectors: Rows
    shape: tuple[int, ...]
    """Of one vector, before it was flattened."""
    thumbnails: Rows | None
    originals: Callable[[Ints], list[Original]]

    @classmethod
    def of(cls, store: Store, paths: NDArray[Any], vector_ids: Ints) -> "Comparable":
        vectors, thumbnails = store.vectors(vector_ids), store.thumbnails(vector_ids)
        shape = store.spec.shape
        return cls(
            paths, vector_ids, vectors, shape, thumbnails, lambda at: store.originals(paths[at])
        )

    def __len__(self) -> int:
        return len(self.paths)

    def __add__(self, other: "Comparable") -> "Comparable":
        """With another store's after them."""

        def originals(positions: Ints) -> list[Original]:
            is_own = positions < len(self)
            own = iter(self.originals(positions[is_own]))
            others = iter(other.originals(positions[~is_own] - len(self)))
            return [next(own if chosen else others) for chosen in is_own]

        return Comparable(
            np.concatenate([self.paths, other.paths]),
            np.concatenate([self.vector_ids, -other.vector_ids]),  # each store numbers its own
            Stacked(self.vectors, other.vectors),
            self.shape,
            self.thumbnails and other.thumbnails and Stacked(self.thumbnails, other.thumbnails),
            originals,
        )

    def only(self, positions: Ints) -> "Comparable":
        return Comparable(
            self.paths[positions],
            self.vector_ids[positions],
            Selected(self.vectors, positions),
            self.shape,
            self.thumbnails and Selected(self.thumbnails, positions),
            lambda at: self.originals(positions[at]),
        )

    def colours(self, positions: Ints | slice) -> Floats:
        """(images, 32, 32, 3)"""
        assert self.thumbnails
        shape = -1, THUMBNAIL_SIZE, THUMBNAIL_SIZE, 3
        return self.thumbnails[positions].reshape(shape).astype(np.float32)

    def greys(self, positions: Ints | slice) -> Floats:
        """(images, 32, 32)"""
        colours = self.colours(positions)
        return (colours.reshape(-1, 3) @ LUMA).reshape(colours.shape[:3])

    def by_chunks(self, measure: Callable[[Floats], Floats]) -> Floats:
        """A row for each image, from its grey thumbnail."""
        starts = range(0, len(self), 1024)
        return np.concatenate([measure(self.greys(slice(at, at + 1024))) for at in starts])
