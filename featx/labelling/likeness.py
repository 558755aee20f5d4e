"""Whether two 32×32 thumbnails show one picture, before and after an edit."""

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from featx.arrays import Floats, Ints, Mask, Pixels, Rows, blocks, unit_length
from featx.images.view import LUMA, THUMBNAIL_SIZE
from featx.labelling.records import Appearance

# Set on photos from Caltech-101. benchmarks/labels.py tests them on others.
_MOST_NOISE = 0.06
_MOST_UNEXPLAINED = 0.18
_LEAST_CORRELATION = 0.3
_LEAST_DETAIL_CORRELATION = 0.89
_SPARED_SHARE = 0.06  # room for a caption or a retouched spot
_ALIGNMENT_STEPS = 12
_MOST_WARP = 0.35
_INNER = np.pad(np.ones((THUMBNAIL_SIZE - 2,) * 2, bool), 1)  # resizing is least exact at the edge
_ROUNDING_ERROR = 2
_LOOK_ALIKE_CORRELATION = 0.9


class Likeness(IntEnum):
    DIFFERENT = 0
    SIMILAR = 1
    """Cropped, straightened or marked. So is the next frame from a fixed camera."""
    SAME = 2
    """Turned, mirrored, resized, recompressed or given other tones, and no more."""
    EQUAL = 3
    """The same, to within rounding."""


class _Comparison(NamedTuple):
    likeness: Likeness
    worst: float = np.inf
    """The largest difference in grey levels that the edit does not explain."""


def recognise(
    before: Appearance, after: Appearance, neighbours: Callable[[], Pixels] | None = None
) -> Likeness:
    """Among frames from one camera or forms on one template, looking alike proves nothing.

    So `after` must be clearly nearer to `before` than any look-alike among its `neighbours` is.
    """
    if np.array_equal(before.thumbnail, after.thumbnail):
        return Likeness.EQUAL
    if before.capture_time and after.capture_time and before.capture_time != after.capture_time:
        return Likeness.DIFFERENT
    edit = _compare(before.thumbnail, after.thumbnail)
    if edit.likeness == Likeness.SAME and edit.worst <= _ROUNDING_ERROR:
        return Likeness.EQUAL
    if edit.likeness and neighbours and len(others := neighbours()):
        correlations = _directions(_coarse(others)) @ _directions(_coarse(before.thumbnail))[0]
        for other in others[correlations > _LOOK_ALIKE_CORRELATION]:
            rival = _compare(before.thumbnail, other)
            if rival.likeness == Likeness.SIMILAR and rival.worst <= 2 * edit.worst:
                return Likeness.DIFFERENT
    return edit.likeness


def _compare(before: Pixels, after: Pixels) -> _Comparison:
    old, new = _square(before), _square(after)
    turned = _turns(old[None])[:, 0]
    correlations = _directions(turned @ LUMA) @ _directions((new @ LUMA)[None])[0]
    if correlations.max() < _LEAST_CORRELATION:
        return _Comparison(Likeness.DIFFERENT)
    # A crop can make a symmetrical picture look more like its mirror image.
    tried = dict.fromkeys([int(correlations.argmax()), 0])
    return min((_compare_upright(turned[turn], new) for turn in tried), key=_closest_first)


def most_alike(wanted: Pixels, candidates: Rows) -> tuple[Ints, Floats]:
    """For each wanted thumbnail, the candidate most like any turn of it, and their correlation."""
    offered = np.concatenate([_directions(_coarse(block)) for _, block in blocks(candidates)])
    step = max(1, 2**21 // len(offered))
    best, scores = [], []
    for start in range(0, len(wanted), step):
        turned = _turns(_coarse(wanted[start : start + step]))
        correlations = np.max([_directions(turn) @ offered.T for turn in turned], axis=0)
        best.append(correlations.argmax(1))
        scores.append(correlations.max(1))
    return np.concatenate(best), np.concatenate(scores)


def _closest_first(comparison: _Comparison) -> tuple[int, float]:
    return -comparison.likeness, comparison.worst


def _compare_upright(old: Floats, new: Floats) -> _Comparison:
    errors = _unexplained(old[_INNER], new[_INNER])
    noise, worst = _root_mean_square(errors), float(errors.max())
    # Compression's noise is spread evenly. An animal before a fixed camera changes one spot.
    if noise <= _MOST_NOISE * _contrast(new[_INNER]) and worst <= 1.1 + 5 * noise:
        return _Comparison(Likeness.SAME, worst)
    if _mostly_agree(old, new, _INNER):
        return _Comparison(Likeness.SIMILAR, worst)
    old, new = _blurred(old), _blurred(new)
    for warped, shared in (_aligned(old, new, zoom) for zoom in (1, 0.85)):
        if _mostly_agree(warped, new, shared):
            worst = float(_unexplained(warped[shared], new[shared]).max())
            return _Comparison(Likeness.SIMILAR, worst)
    return _Comparison(Likeness.DIFFERENT)


def _mostly_agree(old: Floats, new: Floats, within: Mask) -> bool:
    errors = _unexplained(old[within], new[within])
    most = np.argsort(errors)[: round(len(errors) * (1 - _SPARED_SHARE))]
    before, after = old[within][most], new[within][most]
    if _root_mean_square(_unexplained(before, after)) > _MOST_UNEXPLAINED * _contrast(after):
        return False
    # Two things of one shape and colour still differ in their detail.
    details = _directions(np.stack([_detail(image)[within][most] for image in (old, new)]))
    return bool(details[0] @ details[1] >= _LEAST_DETAIL_CORRELATION)


def _detail(image: Floats) -> Floats:
    """Fine structure, in which a faint edge counts nearly as much as a strong one."""
    detail = (image - _blurred(image, 1)) @ LUMA
    return np.tanh(detail / (np.abs(detail).mean() + 1e-3))


def _unexplained(old: Floats, new: Floats) -> Floats:
    """Each pixel's error after the best change of tone curve, saturation and colour cast."""
    tones, grey = old.astype(np.float64) / 255, np.repeat(old @ LUMA / 255, 3).reshape(-1, 3)
    terms = np.stack([tones, tones**2, tones**3, grey], axis=2)
    terms, target = (terms - terms.mean(0)).reshape(-1, 4), (new - new.mean(0)).ravel()
    errors = target - terms @ np.linalg.lstsq(terms, target, rcond=1e-6)[0]
    return np.sqrt((errors.reshape(-1, 3) ** 2).mean(1))


def _root_mean_square(values: Floats) -> float:
    return float(np.sqrt(np.mean(values**2)))


def _contrast(pixels: Floats) -> float:
    return _root_mean_square(pixels - pixels.mean(0))


def _aligned(old: Floats, new: Floats, zoom: float) -> tuple[Floats, Mask]:
    """`old` under the affine map that Lucas-Kanade steps find, and where it covers `new`."""
    from scipy.ndimage import map_coordinates

    half = (THUMBNAIL_SIZE - 1) / 2
    grid = np.vstack(
        [np.indices(new.shape[:2]).reshape(2, -1) / half - 1, np.ones(THUMBNAIL_SIZE**2)]
    )
    target, grey = (new @ LUMA).ravel(), old @ LUMA
    layers = [grey, *(slope * half for slope in np.gradient(grey))]
    warp = zoom * np.eye(2, 3)
    for _ in range(_ALIGNMENT_STEPS):
        places = (warp @ grid + 1) * half
        seen, down, across = (
            map_coordinates(one, places, order=1, mode="nearest") for one in layers
        )
        terms = np.vstack([seen, grid[2], down * grid, across * grid]).T
        gain, _, *step = np.linalg.lstsq(terms, target, rcond=1e-6)[0]
        warp += np.reshape(step, (2, 3)) / max(gain, 0.3)
        warp = warp.clip(np.eye(2, 3) - _MOST_WARP, np.eye(2, 3) + _MOST_WARP)
    places = (warp @ grid + 1) * half
    channels = [
        map_coordinates(one, places, order=1, mode="nearest") for one in np.moveaxis(old, 2, 0)
    ]
    shared = (np.abs(warp @ grid) < 0.95).all(0).reshape(_INNER.shape) & _INNER
    return np.stack(channels, 1).reshape(old.shape), shared


def _blurred(image: Floats, radius: float = 0.6) -> Floats:
    """By default just so much that resampling does not pass for a difference."""
    from scipy.ndimage import gaussian_filter

    return gaussian_filter(image, (radius, radius, 0), mode="nearest")


def _square(thumbnail: Pixels) -> Floats:
    return thumbnail.reshape(THUMBNAIL_SIZE, THUMBNAIL_SIZE, 3).astype(np.float32)


def _coarse(thumbnails: Pixels | Floats) -> Floats:
    block = THUMBNAIL_SIZE // 8
    return thumbnails.reshape(-1, 8, block, 8, block, 3).mean((2, 4), dtype=np.float32) @ LUMA


def _turns(images: Floats) -> Floats:
    """(8, images, ...): every quarter turn, plain and mirrored. The first is no change."""
    sides = images, images[:, :, ::-1]
    return np.stack([np.rot90(side, turn, (1, 2)) for side in sides for turn in range(4)])


def _directions(greys: Floats) -> Floats:
    rows = greys.reshape(len(greys), -1)
    return unit_length(rows - rows.mean(1, keepdims=True))
