"""Whether two photos show one picture, judged at a size where one changed digit shows."""

from typing import NamedTuple

import numpy as np

from featx.arrays import Floats, Pixels, unit_length
from featx.copies import alignment
from featx.copies.alignment import IDENTITY, common_size, fitted, overlaid, resized, size_of
from featx.copies.differences import grey_levels, inner, mismatch, smooth
from featx.copies.match import Match
from featx.copies.tones import in_same_tones, tone_changes, tone_samples
from featx.images.colour import in_srgb
from featx.images.decode import Photo
from featx.images.view import Size

_ALIASING = 1.6  # room for a photo that was shrunk without a filter
_LEAST_ROUGH_CORRELATION, _LEAST_CORRELATION, _LEAST_THUMBNAIL_DETAIL = 0.72, 0.8, 0.78
_LEAST_SHARES = 0.2, 0.5  # of the picture that is covered less, and of the other
_FIRST_ALIGNED_AT, _LAST_ALIGNED_AT = 72, 400


class Start(NamedTuple):
    """What the thumbnails suggest."""

    turn: Floats | None
    """An exact warp to try."""
    warp: Floats | None
    """A rough one to refine."""


def as_resaved(first: Photo, second: Photo) -> Match | None:
    """Resized, recompressed or moved to another colour space, and no more."""
    size = common_size(size_of(first.pixels), size_of(second.pixels), IDENTITY)
    one, other = resized(first.pixels, size), resized(second.pixels, size)
    everywhere = np.ones(size[::-1], bool)
    is_shrunk = max(first.pixels.size, second.pixels.size) > 2 * one.size
    slack = _ALIASING if is_shrunk and not (first.is_graphic or second.is_graphic) else 1
    worst = mismatch(one, other, everywhere) / slack
    if worst > 1 and first.profile != second.profile:
        worst = mismatch(in_srgb(one, first.profile), in_srgb(other, second.profile), everywhere)
    return Match(worst) if worst <= 1 else None


def as_edited(first: Photo, second: Photo, start: Start | None) -> Match | None:
    """Also mirrored, turned, cropped, grey or in other tones. Keypoints stand in for a start."""
    one, other = first.pixels, second.pixels
    if first.profile != second.profile:
        one, other = in_srgb(one, first.profile), in_srgb(other, second.profile)
    start = start or Start(None, alignment.by_keypoints(one, other))
    match = _under(one, other, turn) if (turn := start.turn) is not None else None
    if match or start.warp is None or (warp := _aligned(one, other, start.warp)) is None:
        return match
    return _under(one, other, warp)


def starts(firsts: Floats, seconds: Floats) -> list[Start | None]:
    """For pairs of grey thumbnails. None where one cannot be an edit of the other."""
    found: list[Start | None] = [None] * len(firsts)
    guesses, correlations = alignment.best_crops(firsts, seconds)
    for at in np.flatnonzero(correlations >= _LEAST_ROUGH_CORRELATION):
        pair = firsts[at], seconds[at]
        warp, correlation = alignment.refined(*pair, guesses[at], 8)
        if correlation < _LEAST_CORRELATION:
            continue
        warped, turn = _detail_correlation(*pair, warp), alignment.nearest_turn(warp)
        distance = np.abs(warp - turn).max()
        # A change of tone draws the alignment a little way off an exact turn.
        turned = _detail_correlation(*pair, turn) if distance < 0.1 else 0
        if max(warped, turned) >= _LEAST_THUMBNAIL_DETAIL:
            found[at] = Start(
                turn if turned >= warped - 0.02 else None, warp if distance > 0.004 else None
            )
    return found


def _detail_correlation(first: Floats, second: Floats, warp: Floats) -> float:
    """Of two grey thumbnails. Things of one shape correlate well, but not in their detail."""
    seen, covered = overlaid(first.astype(np.uint8), warp, size_of(second))
    if (within := inner(covered, 1)).mean() < _LEAST_SHARES[0]:
        return 0.0
    greys = seen.astype(np.float32), second
    details = np.array([(smooth(grey, 0.6) - smooth(grey, 1.2))[within] for grey in greys])
    # So that a faint edge counts nearly as much as a strong one.
    one, other = unit_length(np.tanh(details / (np.abs(details).mean(1, keepdims=True) + 0.1)))
    return float(one @ other)


def _aligned(first: Pixels, second: Pixels, warp: Floats) -> Floats | None:
    whole = common_size(size_of(first), size_of(second), warp)
    last = min(max(120, max(whole) / 2), _LAST_ALIGNED_AT)
    for size in dict.fromkeys(fitted(whole, side) for side in (_FIRST_ALIGNED_AT, last)):
        own = common_size(size, size_of(first), np.linalg.inv(warp))
        greys = grey_levels(resized(first, own)), grey_levels(resized(second, size))
        warp, correlation = alignment.refined(*greys, warp, 12)
        if correlation < _LEAST_CORRELATION or alignment.covered_share(warp) < _LEAST_SHARES[0]:
            return None
    return warp


def _under(first: Pixels, second: Pixels, warp: Floats) -> Match | None:
    shares = alignment.covered_share(np.linalg.inv(warp)), alignment.covered_share(warp)
    if np.less(sorted(shares), _LEAST_SHARES).any():
        return None
    size = common_size(size_of(first), size_of(second), warp)
    (one, covered), other = overlaid(first, warp, size), resized(second, size)
    before, after = tone_samples(one, other, covered)
    if not len(before):
        return None
    tried = (mismatch(*pair, covered) for pair in in_same_tones(one, other, before, after))
    if (worst := next((found for found in tried if found <= 1), None)) is None:
        return None
    edits = _moves(warp, shares, size_of(first), size_of(second)) + tone_changes(before, after)
    return Match(worst, edits, shares)


def _moves(warp: Floats, shares: tuple[float, float], first: Size, second: Size) -> tuple[str, ...]:
    in_pixels = warp[:2, :2] * np.reshape(first, (2, 1)) / second
    is_mirrored = np.linalg.det(in_pixels) < 0
    angle = np.degrees(np.arctan2(in_pixels[0, 1], in_pixels[1, 1]))
    is_tilted = abs((angle + 45) % 90 - 45) > 0.5
    names = {
        "mirrored": is_mirrored,
        "tilted": is_tilted,
        "turned": 45 < abs(angle) < (135 if is_mirrored else 181),
        "cropped": min(shares) < (0.8 if is_tilted else 0.99),
    }
    return tuple(name for name, holds in names.items() if holds)
