"""Undo a change of brightness, contrast or colour to grey between two aligned pictures."""

from collections.abc import Iterator

import cv2
import numpy as np

from featx.arrays import Floats, Mask, Pixels
from featx.copies.differences import STRONG_EDGE, edge_strengths
from featx.images.view import LUMA

_MOST_GREY_CHROMA = 0.6
_POWERS = np.vander(np.linspace(-1, 1, 256), 3)
_GREYS = np.array([LUMA, [1 / 3] * 3, [0.2126, 0.7152, 0.0722]], np.float32)


def in_same_tones(
    first: Pixels, second: Pixels, before: Pixels, after: Pixels
) -> Iterator[tuple[Pixels, Pixels]]:
    """The ways to try, given the pictures' `tone_samples`."""
    if _have_same_tones(before, after):
        yield first, second
        return
    yield _retoned(first, before, after), second
    # An edit loses tones or colour, so only the original can be made to look like the copy.
    if _may_be_original(after, before):
        yield first, _retoned(second, after, before)


def tone_changes(before: Pixels, after: Pixels) -> tuple[str, ...]:
    if _is_grey(before) != _is_grey(after):
        return ("greyed",)
    return () if _have_same_tones(before, after) else ("brightened or darkened",)


def _may_be_original(own: Pixels, other: Pixels) -> bool:
    return (
        _is_grey(other)
        or (other >= 250).mean() > (own >= 250).mean()
        or other.std() < own.std() * 0.9
    )


def tone_samples(first: Pixels, second: Pixels, covered: Mask) -> tuple[Pixels, Pixels]:
    """Some pixels of both, but not those on the sharpest edges, which mix two tones."""
    step = max(1, int(np.sqrt(covered.size / 1500)))
    grid = np.s_[::step, ::step]
    edges = edge_strengths(cv2.cvtColor(first, cv2.COLOR_RGB2GRAY), 3)[grid]
    chosen = covered[grid] & (edges <= max(STRONG_EDGE, np.percentile(edges, 70)))
    return first[grid][chosen], second[grid][chosen]


def _have_same_tones(first: Pixels, second: Pixels) -> bool:
    """Noise cancels out within each band of grey, and a change of tone does not."""
    bands = first[:, 1] // 32
    change = np.eye(8, dtype=np.float32)[bands].T @ (second.astype(np.float32) - first)
    shifts = change / (np.bincount(bands, minlength=8)[:, None] + 5)
    return _is_grey(first) == _is_grey(second) and bool(np.abs(shifts).max() <= 3)


def _is_grey(samples: Pixels) -> bool:
    return bool(np.abs(np.diff(samples.astype(np.int16))).mean() <= _MOST_GREY_CHROMA)


def _retoned(picture: Pixels, own: Pixels, wanted: Pixels) -> Pixels:
    """Through one gentle curve. Any more freedom would hide a stamp or a change of colour."""
    if _is_grey(wanted) and not _is_grey(own):
        likeness = [np.cov(own @ weights, wanted[:, 0]) for weights in _GREYS]
        weights = _GREYS[np.argmax([one[0, 1] / np.sqrt(one[0, 0] + 1e-6) for one in likeness])]
        mixer = np.tile(weights, (3, 1))
        picture = np.asarray(cv2.transform(picture, mixer), np.uint8)
        own = (own @ mixer.T).round().astype(np.uint8)
    table = _tone_curve(own.ravel(), wanted.ravel()).round().astype(np.uint8)
    return np.asarray(cv2.LUT(picture, table), np.uint8)


def _tone_curve(before: Pixels, after: Pixels) -> Floats:
    """A parabola. Where `after` is clipped, going further is no error."""
    wanted = after.astype(float)
    counts = (wanted > 4) & (wanted < 250)
    for _ in range(3):
        seen = np.bincount(before, counts, 256)
        change = np.bincount(before, counts * (wanted - before), 256)
        pull = np.diag(np.array([1, 1, 0]) * seen.sum() / 1e4 + 1e-3)
        terms = np.linalg.solve(_POWERS.T * seen @ _POWERS + pull, change @ _POWERS)
        curve = (np.arange(256) + _POWERS @ terms).clip(0, 255)
        missed = ~counts & (np.abs(curve[before] - wanted) > 2)
        if not missed.any():
            break
        counts |= missed
    return curve
