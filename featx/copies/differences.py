"""How far two aligned pictures differ, against what resizing and compression would cause."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from featx.arrays import Floats, Mask, Pixels
from featx.copies.alignment import resized, size_of
from featx.images.view import LUMA

# In grey levels. All were set on the dev-* samples, and on drawn forms.
_COARSE_ERROR, _FINE_ERROR, _MOST_ERROR, _MOST_COLOUR_ERROR, _MOST_SHIFT = 5, 13, 18, 45, 5
STRONG_EDGE = 30
_ERRORS_PER_NOISE = 4
_EDGE_SHARES_PER_USUAL, _EDGE_SHARES = 8, (0.19, 0.45)
_LEAST_DETAIL_CORRELATION = 0.8
# A coarse look finds faint, wide changes and those of colour, and spares most pairs the fine one.
_COARSE_SIDE, _COARSE_STEP = 320, 3


def mismatch(first: Pixels, second: Pixels, covered: Mask) -> float:
    """Up to 1 for copies."""
    size = size_of(first)
    step = max(1, min(max(_COARSE_STEP, max(size) // _COARSE_SIDE), min(size) // 32))
    # Whole blocks, which are several times quicker to average.
    coarse = size[0] // step, size[1] // step
    one, other, cover = (
        resized(whole[: coarse[1] * step, : coarse[0] * step], coarse)
        for whole in (first, second, covered.view(np.uint8) * np.uint8(255))
    )
    within = inner(cover == 255, 1)
    if not within.any():
        return np.inf
    greys = grey_levels(one), grey_levels(other)
    worst = _worst_error(*greys, within, _COARSE_ERROR)
    if worst > 1 or not _details_agree(*greys, within):
        return np.inf
    if (worst := max(worst, _colour_error(one, other, within))) > 1:
        return np.inf
    if coarse == size or not (within := inner(covered, 3)).any():
        return worst
    return max(worst, _worst_error(grey_levels(first), grey_levels(second), within, _FINE_ERROR))


def _colour_error(first: Pixels, second: Pixels, within: Mask) -> float:
    """A cast over the whole picture, or a spot of another colour."""
    errors, mask = first.astype(np.float32) - second, within.view(np.uint8)
    if np.abs(cv2.mean(errors, mask)).max() > _MOST_SHIFT:
        return np.inf
    tints = cv2.transform(errors, np.eye(3) - LUMA)
    return cv2.norm(smooth(tints, 1.5), cv2.NORM_INF, mask) / _MOST_COLOUR_ERROR


def _worst_error(first: Floats, second: Floats, within: Mask, least: float) -> float:
    """Compression's noise is spread evenly, and resizing's follows the edges. A change is local."""
    one, other = smooth(first, 0.9), smooth(second, 0.9)
    mean, errors = (one + other) / 2, one - other
    # One filter is sharper than another, and shifts the picture by part of a pixel.
    slopes = [cv2.Laplacian(mean, -1), cv2.Sobel(mean, -1, 1, 0), cv2.Sobel(mean, -1, 0, 1)]
    some = np.flatnonzero(within)[:: max(1, within.size // 20_000) | 1]
    terms = np.stack([*(slope.take(some) for slope in slopes), np.ones(len(some))])
    *amounts, offset = np.linalg.solve(terms @ terms.T + np.eye(4), terms @ errors.take(some))
    for slope, amount in zip(slopes, amounts, strict=True):
        cv2.scaleAdd(slope, -amount, errors, errors)
    errors = np.abs(errors - np.float32(offset))
    noise = min(_MOST_ERROR, least + _ERRORS_PER_NOISE * float(errors.take(some).mean()))
    edges = edge_strengths(mean, 5)
    # A crude filter spoils every edge alike.
    strong = some[edges.take(some) > STRONG_EDGE]
    usual = np.median(errors.take(strong) / edges.take(strong)) if len(strong) else 0
    share = float(np.clip(_EDGE_SHARES_PER_USUAL * usual, *_EDGE_SHARES))
    return float((errors / (noise + share * edges)).max(where=within, initial=0))


def _details_agree(first: Floats, second: Floats, within: Mask) -> bool:
    """Two stretches of open sea differ little, but by as much as either varies."""
    one, other = ((smooth(grey, 0.7) - smooth(grey, 2))[within] for grey in (first, second))
    if np.abs(first - second).max() < 0.5:
        return True
    return bool(2 * one @ other >= _LEAST_DETAIL_CORRELATION * (one @ one + other @ other) > 0)


def inner(covered: Mask, margin: int) -> Mask:
    """Resizing is least exact at the edge."""
    margin = min(margin, (min(covered.shape) - 1) // 2)
    kernel = np.ones((2 * margin + 1,) * 2, np.uint8)
    return cv2.erode(covered.view(np.uint8), kernel, borderValue=(0,)) > 0


def edge_strengths(grey: NDArray[Any], width: int) -> NDArray[Any]:
    return cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((width, width), np.uint8))


def grey_levels(picture: Pixels) -> Floats:
    return np.asarray(cv2.cvtColor(picture.astype(np.float32), cv2.COLOR_RGB2GRAY), np.float32)


def smooth(picture: NDArray[Any], radius: float) -> Floats:
    return np.asarray(cv2.GaussianBlur(picture, (0, 0), radius), np.float32)
