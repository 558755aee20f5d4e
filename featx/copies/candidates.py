"""Pairs of images that may be copies, from what the store holds. The likeliest come first."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from featx.arrays import Floats, Ints, Mapped, Mask, unit_length
from featx.copies.comparable import Comparable
from featx.copies.crowds import nearest_in_detail
from featx.search.graph import DIMENSIONS, neighbours, principal_components, whitened

_NEIGHBOURS = 12
_MOST_LOOK_ALIKES = _MOST_TRIED = 3
_MOST_CAST = 5
_PAIRS_AT_ONCE = 512


def look_alikes(images: Comparable) -> Ints:
    """Thumbnails that differ as resizing, compression or a colour space would make them."""
    distances, found = neighbours(images.by_chunks(_coarse), _NEIGHBOURS)
    pairs = _pairs(found, distances < 100 * 5**2)
    noise = _noise(images, pairs)
    pairs = pairs[np.argsort(noise, kind="stable")[: np.isfinite(noise).sum()]]
    is_crowded = np.bincount(pairs.ravel(), minlength=len(images)) > _MOST_LOOK_ALIKES
    if not is_crowded.any():
        return pairs
    # There the thumbnails cannot tell which is nearest, and each pair costs two files' decoding.
    within = _each_once(nearest_in_detail(images, np.flatnonzero(is_crowded)))
    return np.concatenate(
        [within[np.isfinite(_noise(images, within))], pairs[~is_crowded[pairs].all(1)]]
    )


def _noise(images: Comparable, pairs: Ints) -> Floats:
    return by_chunks(pairs, lambda a, b: _resaving_noise(images.greys(a), images.greys(b)))


def have_same_colours(images: Comparable, pairs: Ints) -> Mask:
    def cast(first: Ints, second: Ints) -> Floats:
        blocks = (images.colours(first) - images.colours(second)).reshape(-1, 4, 8, 4, 8, 3)
        return np.abs(blocks.sum(2).sum(3)).max((1, 2, 3)) / 64

    return by_chunks(pairs, cast) <= _MOST_CAST


def _resaving_noise(first: Floats, second: Floats) -> Floats:
    """Infinite where something else must have happened."""
    difference = _inner(first) - _inner(second)
    difference -= difference.mean((1, 2), keepdims=True)
    noise = _shrunk(difference, 2).std((1, 2))
    # Noise is spread evenly. An animal before a fixed camera changes one spot.
    is_even = np.abs(difference).max((1, 2)) <= np.minimum(30, 4 + 12 * noise)
    # Two stretches of open sea differ little, but by as much as either varies.
    is_slight = noise <= 0.25 * (_shrunk(_inner(first), 2).std((1, 2)) + 0.5)
    return np.where(is_even & is_slight, difference.std((1, 2)), np.inf)


def _coarse(greys: Floats) -> Floats:
    return _shrunk(_inner(greys), 3).reshape(len(greys), -1) - 128


def _inner(greys: Floats) -> Floats:
    """The last row and column of a large photo's thumbnail are not exact."""
    return greys[:, 1:-1, 1:-1]


def _shrunk(greys: Floats, block: int) -> Floats:
    means = np.eye(greys.shape[1] // block, dtype=np.float32).repeat(block, 1) / block
    return means @ greys @ means.T


def near_vectors(images: Comparable) -> Ints:
    """Without pixels, a copy is a vector far nearer than the other neighbours are."""
    if images.vectors.shape[1] < 32:  # with so few dimensions that happens by chance
        return np.empty((0, 2), np.int64)
    points = principal_components(Mapped(images.vectors, unit_length), 64)
    distances, found = neighbours(points, _NEIGHBOURS)
    return _pairs(found, distances <= 0.05 * distances[:, -1:])


def possible_edits(images: Comparable) -> tuple[Ints, Ints]:
    """All of them, and the few that are far nearer to each other than to any third image.

    Networks see through a crop or a mirror, and the thumbnails through a turn or greying.
    """
    content = Mapped(images.vectors, partial(_content, shape=images.shape))
    by_layout = neighbours(images.by_chunks(_layout), _NEIGHBOURS)
    by_content = neighbours(whitened(principal_components(content, DIMENSIONS)), _NEIGHBOURS)
    striking = _standing_out(by_content[0][:, :4], by_content[1][:, :4], 0.55)
    pairs = np.concatenate(
        [_standing_out(*by_layout, 0.45), _standing_out(*by_content, 0.72), striking]
    )
    pairs = _each_once(pairs)
    # Where the thumbnails show no edit, the search for plain copies has had its say.
    is_plain = np.isfinite(_noise(images, pairs))
    is_plain[is_plain] = have_same_colours(images, pairs[is_plain])
    return pairs[~is_plain], striking


def _standing_out(distances: Floats, found: Ints, share: float) -> Ints:
    """Neighbours at under that share of the squared distance to the last one."""
    # Where there are few images, or many copies, the last neighbour is no measure.
    last = np.maximum(distances[:, -1:], 0.1) if len(found) > 2 * _NEIGHBOURS else np.inf
    first = np.arange(found.shape[1]) <= _MOST_TRIED
    return _pairs(found, first & (distances <= share * last))


def _content(vectors: Floats, shape: tuple[int, ...]) -> Floats:
    """What is in the picture, wherever it is."""
    pooled = vectors.reshape(len(vectors), shape[0], -1).mean(2)
    return unit_length(np.copysign(np.sqrt(np.abs(pooled)), pooled))


def _layout(greys: Floats) -> Floats:
    """The strength of each slow wave, which no quarter turn or mirror changes."""
    waves, side = np.arange(9), greys.shape[1]
    basis = np.cos(np.pi * np.outer(waves, np.arange(side) + 0.5) / side).astype(np.float32)
    strengths = np.abs(basis @ greys @ basis.T) * np.hypot(*np.meshgrid(waves, waves))
    turned, half = strengths.swapaxes(1, 2), np.triu(np.ones((9, 9), bool))
    both = [np.maximum(strengths, turned)[:, half], np.minimum(strengths, turned)[:, half]]
    return unit_length(np.hstack(both).astype(np.float32))


def _pairs(found: Ints, close: Mask) -> Ints:
    """Nearest neighbours come before second nearest."""
    starts = np.broadcast_to(np.arange(len(found)), found.T.shape)
    return _each_once(np.c_[starts[close.T], found.T[close.T]])


def _each_once(pairs: Ints) -> Ints:
    """In the same order, each with its lower position first."""
    pairs = np.sort(pairs[pairs[:, 0] != pairs[:, 1]], axis=1)
    return pairs[np.sort(np.unique(pairs @ [2**31, 1], return_index=True)[1])]


def cosines(images: Comparable, pairs: Ints) -> Floats:
    vectors = Mapped(images.vectors, unit_length)
    return by_chunks(pairs, lambda a, b: np.vecdot(vectors[a], vectors[b]).clip(-1, 1))


def by_chunks(pairs: Ints, measure: Callable[[Ints, Ints], NDArray[Any]]) -> Floats:
    values = np.empty(len(pairs), np.float32)
    for start in range(0, len(pairs), _PAIRS_AT_ONCE):
        values[start : start + _PAIRS_AT_ONCE] = measure(*pairs[start : start + _PAIRS_AT_ONCE].T)
    return values
