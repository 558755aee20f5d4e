"""Lay one picture over another that may be mirrored, turned or cropped.

A warp is a 3×3 affine map from one picture to the other. Both span -1 to 1, whatever their size.
"""

from functools import cache
from itertools import product
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from featx.arrays import Floats, Mask, Pixels
from featx.images.view import THUMBNAIL_SIZE, Size

IDENTITY = np.eye(3)
TURNS = np.array(
    [
        np.diag([across, down, 1])[:, axes]
        for axes in ([0, 1, 2], [1, 0, 2])
        for down, across in product((1.0, -1.0), repeat=2)
    ]
)
"""Every quarter turn, plain and mirrored. The first is no change."""

_CUTS = (0, 0.08, 0.16, 0.26)
_SPANS = np.array([(2 * start - 1, 1 - 2 * end) for start, end in product(_CUTS, repeat=2)])
_CORNERS = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)], np.float32)
_GRID = 10
_KEYPOINTS_AT, _LEAST_KEYPOINTS = 280, 18
_STOP = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS


def best_crops(firsts: Floats, seconds: Floats) -> tuple[Floats, Floats]:
    """For pairs of grey thumbnails: rough warps from second to first, and their correlations."""
    forward, score = _best_crop_of(firsts, seconds)
    backward, other = _best_crop_of(seconds, firsts)
    warps = np.where((score >= other)[:, None, None], forward, np.linalg.inv(backward))
    return warps, np.maximum(score, other)


def _best_crop_of(wholes: Floats, parts: Floats) -> tuple[Floats, Floats]:
    count, spans, samplers = len(wholes), len(_SPANS), _samplers()
    crops = (samplers @ wholes @ samplers.T).reshape(count, spans, _GRID, spans, _GRID)
    crops = crops.swapaxes(2, 3).reshape(count, spans**2, _GRID**2)
    turned = _normalised(_turned(samplers[:_GRID] @ parts @ samplers[:_GRID].T))
    spreads = np.sqrt(np.maximum(np.vecdot(crops, crops) - crops.sum(2) ** 2 / _GRID**2, 1))
    correlations = (crops @ turned.swapaxes(1, 2) / spreads[..., None]).reshape(count, -1)
    down, across, turn = np.unravel_index(correlations.argmax(1), (spans, spans, len(TURNS)))
    warps = np.tile(IDENTITY, (count, 1, 1))
    for axis, (start, end) in enumerate([_SPANS[across].T, _SPANS[down].T]):
        warps[:, axis, axis], warps[:, axis, 2] = (end - start) / 2, (end + start) / 2
    return warps @ TURNS[turn], correlations.max(1)


@cache
def _samplers() -> Floats:
    """For each span, the rows that shrink that part of a thumbnail's axis to the grid."""
    pixels = (np.arange(THUMBNAIL_SIZE) + 0.5) * 2 / THUMBNAIL_SIZE - 1
    starts, cells = _SPANS[:, :1, None], np.diff(_SPANS)[..., None] / _GRID
    centres = starts + cells * (np.arange(_GRID)[:, None] + 0.5)
    weights = np.maximum(0, 1 - np.abs(pixels - centres) / cells).reshape(-1, THUMBNAIL_SIZE)
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


def _turned(squares: Floats) -> Floats:
    """(pictures, turns, ...): each as it lies after that warp."""
    sides = squares, squares.swapaxes(1, 2)
    steps = list(product((1, -1), repeat=2))
    return np.stack([side[:, ::down, ::across] for side in sides for down, across in steps], 1)


def _normalised(squares: Floats) -> Floats:
    rows = squares.reshape(*squares.shape[:-2], -1)
    rows = rows - rows.mean(-1, keepdims=True)
    return rows / np.sqrt(np.vecdot(rows, rows) + 1e-6)[..., None]


def by_keypoints(first: Pixels, second: Pixels) -> Floats | None:
    """A rough warp for any angle and any crop, if enough ORB keypoints agree on one."""
    detector = cv2.ORB.create(400, edgeThreshold=16, patchSize=21, fastThreshold=8)

    def described(picture: Pixels) -> tuple[Floats, Any]:
        grey = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)
        points, descriptors = (
            detector.detectAndCompute(grey, None) if min(grey.shape) > 40 else ((), None)
        )
        return np.array([point.pt for point in points], np.float32), descriptors

    first, second = (resized(one, fitted(size_of(one), _KEYPOINTS_AT)) for one in (first, second))
    targets, known = described(first)
    for mirror in TURNS[:2] if len(targets) >= _LEAST_KEYPOINTS else []:
        points, descriptors = described(overlaid(second, mirror, size_of(second))[0])
        if len(points) < _LEAST_KEYPOINTS:
            break
        matches = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True).match(descriptors, known)
        if len(matches) < _LEAST_KEYPOINTS:
            continue
        own, theirs = np.array([(match.queryIdx, match.trainIdx) for match in matches]).T
        found, agree = cv2.estimateAffinePartial2D(points[own], targets[theirs], maxIters=300)
        if found is not None and agree.sum() >= _LEAST_KEYPOINTS:
            return _from_pixels(found, first, second) @ mirror
    return None


def refined(first: Floats, second: Floats, warp: Floats, steps: int) -> tuple[Floats, float]:
    """The nearby warp under which two grey pictures correlate best, and that correlation."""
    start = _in_pixels(warp, size_of(first), size_of(second)).astype(np.float32)
    try:
        correlation, found = cv2.findTransformECC(  # type: ignore[call-overload]
            second, first, start, cv2.MOTION_AFFINE, (_STOP, steps, 1e-4), None, 3
        )
    except cv2.error:  # how it says that they have nothing in common
        return warp, 0.0
    return _from_pixels(found, first, second), correlation


def overlaid(first: Pixels, warp: Floats, size: Size) -> tuple[Pixels, Mask]:
    """`first` in the frame of a second picture of this size, and which part of that it covers."""
    if is_turn(warp):
        shrunk = resized(first, size if warp[0, 0] else size[::-1])
        shrunk = shrunk if warp[0, 0] else shrunk.swapaxes(0, 1)
        across, down = warp[:2, :2].sum(0).round().astype(int)
        return np.ascontiguousarray(shrunk[::down, ::across]), np.ones(size[::-1], bool)
    matrix = _in_pixels(warp, size_of(first), size)
    if (step := np.linalg.norm(matrix[:2, :2], axis=1)).max() > 1.3:  # sampling would alias
        first = resized(first, _at_least_one(size_of(first) / np.maximum(step, 1)))
        matrix = _in_pixels(warp, size_of(first), size)
    flags = cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR
    seen = cv2.warpAffine(first, matrix, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
    covered = cv2.warpAffine(np.full(first.shape[:2], 255, np.uint8), matrix, size, flags=flags)
    return np.asarray(seen, np.uint8), covered == 255


def resized(picture: Pixels, size: Size) -> Pixels:
    if size == size_of(picture):
        return picture
    return np.asarray(cv2.resize(picture, size, interpolation=cv2.INTER_AREA), np.uint8)


def fitted(size: Size, longest_side: float) -> Size:
    return _at_least_one(np.multiply(size, min(1, longest_side / max(size))))


def common_size(first: Size, second: Size, warp: Floats) -> Size:
    """`second`, but along neither axis with more pixels than `first` has there."""
    return _at_least_one(np.minimum(second, np.linalg.norm(warp[:2, :2].T * first, axis=1)))


def covered_share(warp: Floats) -> float:
    """How much of the second picture lies within the first."""
    if abs(np.linalg.det(warp)) < 1e-3:
        return 0.0
    corners = (np.linalg.inv(warp) @ np.vstack([_CORNERS.T, np.ones(4)]))[:2].T
    area, _ = cv2.intersectConvexConvex(_CORNERS, corners.astype(np.float32).copy() * 1.00001)
    return min(1.0, area / 4)


def nearest_turn(warp: Floats) -> Floats:
    return TURNS[np.abs(TURNS - warp).sum((1, 2)).argmin()]


def is_turn(warp: Floats) -> bool:
    return np.array_equal(warp, nearest_turn(warp))


def size_of(picture: Pixels | Floats) -> Size:
    return picture.shape[1], picture.shape[0]


def _at_least_one(size: Floats) -> Size:
    return max(1, round(size[0])), max(1, round(size[1]))


def _in_pixels(warp: Floats, first: Size, second: Size) -> Floats:
    """As OpenCV takes it."""
    return (_to_pixels(first) @ warp @ np.linalg.inv(_to_pixels(second)))[:2]


def _from_pixels(matrix: Any, first: NDArray[Any], second: NDArray[Any]) -> Floats:
    whole = np.vstack([matrix, IDENTITY[2]])
    return np.linalg.inv(_to_pixels(size_of(first))) @ whole @ _to_pixels(size_of(second))


def _to_pixels(size: Size) -> Floats:
    width, height = size
    return np.array([[width / 2, 0, (width - 1) / 2], [0, height / 2, (height - 1) / 2], [0, 0, 1]])
