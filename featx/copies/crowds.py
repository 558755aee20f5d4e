"""Among forms on one template or frames from one camera, find each image's nearest in detail."""

from collections import Counter
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from featx.arrays import Floats, Ints
from featx.copies.comparable import Comparable
from featx.copies.keeping import merits_of
from featx.images.decode import photo
from featx.search.graph import neighbours
from featx.search.openmp import call_with_faiss
from featx.store.originals import remembered

_SIDE, _SKETCH_SIDE = 512, 20
_MOST_FORMATS = 2


def nearest_in_detail(images: Comparable, crowd: Ints) -> Ints:
    """Pairs of an image and one of its nearest, among those of `crowd` whose files can be read."""
    cases = [[original] for original in images.originals(crowd)]
    sketches = remembered("Sketching look-alikes", cases, _sketch)
    if not len(crowd := crowd[[sketch is not None for sketch in sketches]]):
        return np.empty((0, 2), np.int64)
    points = np.array(list(filter(None, sketches)), np.float32)
    points -= points.mean(0)
    found = neighbours(points, 3)[1]
    pairs = [np.c_[np.arange(len(points)), column] for column in found.T]
    # Copies that were all resaved alike are nearer to each other than to their originals.
    saved_as = [(one.pixels, one.fidelity) for one in merits_of(images, crowd, are_edited=False)]
    for common, _ in Counter(saved_as).most_common(_MOST_FORMATS):
        is_so = np.array([one == common for one in saved_as])
        if len(others := np.flatnonzero(~is_so)):
            nearest = call_with_faiss("faiss:knn", points[others], points[is_so], 1)[1][:, 0]
            pairs.append(np.c_[others, np.flatnonzero(is_so)[nearest]])
    return crowd[np.concatenate(pairs)]


def _sketch(_: int, file: Path) -> list[Any]:
    """A random projection of the fine detail, which keeps distances in a few hundred numbers."""
    import cv2

    grey = cv2.cvtColor(photo(file, 2 * _SIDE).pixels, cv2.COLOR_RGB2GRAY).astype(np.float32)
    square = cv2.resize(grey, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
    detail = cv2.subtract(cv2.GaussianBlur(square, (0, 0), 1), cv2.blur(square, (15, 15)))
    down, across = _mixers()
    return (down @ detail @ across.T).round().astype(int).ravel().tolist()


@cache
def _mixers() -> Floats:
    # RandomState's numbers never change between versions, and sketches are remembered.
    signs = np.random.RandomState(0).choice([-1, 1], (2, _SKETCH_SIDE, _SIDE))
    return (signs / np.sqrt(_SKETCH_SIDE)).astype(np.float32)
